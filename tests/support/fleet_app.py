"""Functions that write what they do to a ledger, for workers in any process.

A run's input is the folder of its ledger. With NO_SWEEP set, a worker has only its dispatcher.
"""

import json
import os
import signal
import time
from pathlib import Path

from waypost import Registry
from waypost.fleet.sweep import Sweep

app = Registry()


async def no_sweep(self):
    pass


if os.environ.get("NO_SWEEP"):
    Sweep.once = no_sweep


def _write(ctx, what):
    entry = {"what": what, "run": ctx.run_id, "pid": os.getpid(), "key": ctx.idempotency_key}
    with Path(ctx.values["input"], "ledger").open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")
    return os.getpid()


@app.function
async def first(ctx):
    return _write(ctx, "first")


@app.function
async def last(ctx):
    return _write(ctx, "last")


@app.function
def hold(ctx):
    """Blocks until there is a file named `go`, `go-RUN` or `go-PID`."""
    _write(ctx, "hold")
    gates = [Path(ctx.values["input"], name) for name in ("go", f"go-{ctx.run_id}", f"go-{os.getpid()}")]
    while not any(gate.exists() for gate in gates):
        time.sleep(0.05)
    return _write(ctx, "held")


@app.function
def die(ctx):
    _write(ctx, "die")
    os.kill(os.getpid(), signal.SIGKILL)
