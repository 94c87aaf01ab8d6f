import os
import subprocess
from collections import Counter
from pathlib import Path

from simulation.__main__ import report
from simulation.weather import FAULTS
from simulation.world import World
from waypost.core.fold import TRANSITIONS

SIMULATE = Path(__file__).parents[2] / "scripts" / "simulate"
EXERCISED = {
    "": "database, bucket, takeover, poison, snapshot, compared snapshot, compared run, repeated call, "
    "nested loop, racing answer, interrupted command, deleted run, deleted session, reused id, transcript",
    "call: ": "function, step, model, look, pay, fire",
    "request: ": "tool, approval, input, signal, uncertain, budget",
    "command: ": "run, answer, signal, cancel, resume, fork, delete, delete_session, prune, follow, look",
    "ended: ": "completed, cancelled, exception, rejected, timeout, crash_loop",
    "told: ": "already_answered, session_busy, store_unavailable, not_found",
}
UNREACHED_RECORDS = {"edited"}
"""Forks here change no output."""


def test_seeds_pass_and_exercise_every_fault_and_feature():
    counts = Counter()
    for seed in range(400):
        world = World(seed).run()
        assert world.failure is None, report(world)
        counts.update(world.counts)
    wanted = [
        *FAULTS,
        *(f"record: {kind}" for kind in TRANSITIONS if kind not in UNREACHED_RECORDS),
        *(prefix + name for prefix, names in EXERCISED.items() for name in names.split(", ")),
    ]
    assert [what for what in wanted if not counts[what]] == []


def test_a_seed_gives_the_same_trace_in_any_process():
    def simulate(first, seeds, hash_seed):
        command = [SIMULATE, "--from", str(first), "--seeds", str(seeds), "--trace"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    traces = simulate(0, 20, "1")
    assert traces.endswith(simulate(5, 15, "2"))
    for seed in (3, 11):
        story = list(World(seed).run().story())
        assert len(story) > 10
        assert "\n".join(story) in traces
