"""The code that the example workflows name: give it as `--app examples/app.py:app`.

Where a real application would pay or send something, these print a line on standard error.
"""

import sys

from waypost import Context, Registry

app = Registry()

MOST_WORDS = 8
ORDERS = {
    7: {"item": "kettle", "price": 40, "status": "was delivered on Monday"},
    8: {"item": "coffee grinder", "price": 120, "status": "will arrive on Friday"},
}


def act(ctx: Context, action: str) -> str:
    """A call that a crash cuts off runs again with the same key, by which a service can drop the repeat."""
    print(f"[{ctx.idempotency_key[:8]}] {action}", file=sys.stderr)
    return action


# validator_loop.yaml


@app.function
def check_slogan(ctx: Context) -> dict[str, str]:
    words = len(ctx.input.split())
    if words > MOST_WORDS:
        return {"problem": f"That has {words} words. Write a new slogan of at most {MOST_WORDS} words."}
    return {}


# support.yaml. The model is told what a tool raises.


def find_order(order: int) -> dict:
    if order not in ORDERS:
        raise LookupError(f"There is no order {order}.")
    return ORDERS[order]


@app.tool
def track_order(order: int) -> str:
    """Find where an order is, and when it will arrive."""
    return "The {item} {status}.".format(**find_order(order))


@app.tool
def refund(ctx: Context, order: int, amount: float) -> str:
    """Refund an amount of money, in dollars, for an order."""
    price = find_order(order)["price"]
    if not 0 < amount <= price:
        raise ValueError(f"A refund for order {order} must be above $0 and at most ${price}.")
    return act(ctx, f"Refunded ${amount:.2f} for order {order}.")


# research.yaml


@app.function
def publish(ctx: Context) -> str:
    act(ctx, f"Published a report on: {ctx.values['input']}")
    return ctx.input


# onboarding.yaml


@app.function
def send_email(ctx: Context) -> str:
    return act(ctx, f"Email to {ctx.values['input']}: {ctx.input}")


@app.function
def send_reminder(ctx: Context) -> str:
    return act(ctx, f"Email to {ctx.values['input']}: Please confirm your address.")


@app.function
def close_account(ctx: Context) -> str:
    return act(ctx, f"Closed the account of {ctx.values['input']}.")
