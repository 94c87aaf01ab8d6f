"""A workflow written with the builder: an agent reads an expense claim, and a large one needs a signature.

python examples/expenses.py "Hotel in Lyon, 240 dollars"
"""

import os
import sys

from pydantic import BaseModel, Field

from waypost import Agent, Context, SyncEngine, Workflow, when


class Claim(BaseModel):
    purpose: str = Field(max_length=60)
    dollars: float = Field(gt=0)


def pay(ctx: Context) -> str:
    return f"Paid ${ctx.values['read.dollars']:.2f} for: {ctx.values['read.purpose']}"


def decline(ctx: Context) -> str:
    return f"Declined: {ctx.values['input']}"


workflow = (
    Workflow.builder("Expenses")
    .agent(
        "read",
        Agent("Extract the purpose and the amount of the expense."),
        output_type=Claim,
        approval={"when": when.greater_than("dollars", 100), "message": "Pay ${{dollars}} for: {{purpose}}?"},
    )
    .function("pay", pay)
    .function("decline", decline)
    .edge("read", "pay")
    .edge("read", "decline", when.rejected())
    .build()
)

if __name__ == "__main__":
    with SyncEngine(model=os.environ.get("WAYPOST_MODEL", "local")) as engine:
        run = engine.run(workflow, " ".join(sys.argv[1:]) or "Taxi to the airport, 35 dollars")
        for request in run.requests:
            agreed = input(f"{request.prompt} [y/n] ").strip().lower() in ("y", "yes")
            run = engine.answer(run.id, request.id, decision="approve" if agreed else "reject")
    if run.error:
        sys.exit(run.error.message)
    print(run.output)
