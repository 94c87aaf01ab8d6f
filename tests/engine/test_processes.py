"""Real processes that share only a store, and real `kill -9`."""

import asyncio
import multiprocessing
import os
import signal
from collections import Counter
from itertools import count

import pytest

from support import processes
from support.definitions import edge, file
from waypost import Engine

SPAWN = multiprocessing.get_context("forkserver")
SPAWN.set_forkserver_preload(["support.processes"])


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    """The server that forks the processes takes its path from the environment."""
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(os.path.dirname(processes.__file__)))


def together(job, *argument_lists):
    """Exit codes, and what each job returned."""
    results, barrier = SPAWN.SimpleQueue(), SPAWN.Barrier(len(argument_lists))
    running = [SPAWN.Process(target=processes.main, args=(job, barrier, results, *a)) for a in argument_lists]
    for process in running:
        process.start()
    for process in running:
        process.join()
    codes = [process.exitcode for process in running]
    return codes, [results.get() for code in codes if code == 0]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_fault_2_a_kill_at_any_write_repeats_only_calls_in_flight(tmp_path, moment):
    unbroken = await processes.finish(tmp_path / "unbroken.db", tmp_path / "unbroken", processes.BUSY)
    expected = Counter(line.split()[0] for line in lines(tmp_path / "unbroken"))
    for write in count():
        store, ledger = tmp_path / f"{write}.db", tmp_path / str(write)
        (code,), _ = together(processes.die_at_write, (store, ledger, write, moment))
        if code == 0:
            break
        assert code == -signal.SIGKILL
        before = lines(ledger)
        assert await processes.finish(store, ledger, processes.BUSY) == unbroken
        calls = Counter(lines(ledger))
        # Calls are made one at a time, so the only one in flight is the last.
        assert [call for call, times in calls.items() if times > 1] in ([], before[-1:])
        assert Counter(call.split()[0] for call in calls) == expected, "a repeated call had another key"
        assert moment == "before" or len(calls) == len(lines(ledger)), "a recorded call was repeated"
    assert write > 12


async def test_fault_14_a_loops_limit_counts_across_a_kill(tmp_path):
    loop = file({"n": {"Function": "die_once"}}, edge("n", "n"), Settings={"MaxIterations": 5})
    arguments = tmp_path / "runs.db", tmp_path / "ledger", loop
    assert together(processes.finish, arguments)[0] == [-signal.SIGKILL]
    await processes.finish(*arguments)
    assert list(Counter(lines(tmp_path / "ledger")).values()) == [1, 2, 1, 1, 1]


@pytest.mark.parametrize("url", ["sqlite_url", "folder_url"])
async def test_fault_8_eight_processes_answer_at_once(request, url, tmp_path):
    store, ledger = request.getfixturevalue(url), tmp_path / "ledger"
    nodes = {"q": {"Ask": {"Prompt": "?"}}, "then": {"Function": "note"}}
    async with Engine(store, registry=processes.app(ledger)) as engine:
        run = await engine.run(processes.Workflow.from_dict(file(nodes, edge("q", "then"))), id="r")
        answers = [(store, ledger, run.requests[0].id, side) for side in ["yes", "no"] * 4]
        _, results = await asyncio.to_thread(together, processes.answer, *answers)
        run = await engine.get("r")
    winner = run.outputs["q"]["answer"]
    assert Counter(results) == {winner: 4, "already_answered": 4}
    assert (run.status, len(lines(ledger))) == ("completed", 1)


async def test_fault_27_eight_processes_open_one_new_sqlite_file(sqlite_url):
    assert together(processes.fifty_runs, *[(sqlite_url,)] * 8) == ([0] * 8, [50] * 8)
    async with Engine(sqlite_url) as engine:
        assert len(await engine.runs(status="completed")) == 400
