"""Worker processes that are killed, frozen and stopped."""

import asyncio
import signal

import pytest

from support.fleet import LEASE, chain, fleet_on, until

only_local = pytest.mark.parametrize("dispatcher", ["local"])


async def test_a_killed_workers_run_is_delivered_again(fleet, engine_delivers):
    doomed = fleet.spawn()
    await fleet.start(chain("first", "hold", "last"), "r")
    await fleet.written("hold")
    doomed.kill()
    fleet.work()
    before, after = await fleet.written("hold", 2)
    fleet.go()
    await fleet.reach("completed", "r")
    assert before["key"] == after["key"]
    assert len(fleet.ledger("first")) == len(fleet.ledger("last")) == 1


async def test_a_call_that_blocks_for_five_leases_runs_once(database, temporal_url, tmp_path):
    async def beside_an_idle_worker(run, dispatcher):
        async with fleet_on(urls[run], dispatcher, tmp_path) as fleet:
            fleet.work()
            fleet.work()
            await fleet.start(chain("hold", "last"), run)
            await fleet.written("hold", len(urls))
            await asyncio.sleep(5 * LEASE)
            fleet.go()
            await fleet.reach("completed", run)
            return len(fleet.ledger("hold", run))

    dispatchers = {"local": "local", "pgqueuer": "pgqueuer", "temporal": temporal_url}
    urls = {run: database.new_url() for run in dispatchers}
    assert await asyncio.gather(*map(beside_an_idle_worker, dispatchers, dispatchers.values())) == [1, 1, 1]


@only_local
async def test_a_thawed_owner_commits_nothing_and_starts_nothing(fleet):
    frozen = fleet.spawn("--concurrency", "1")
    await fleet.start(chain("hold", "last"), "r")
    await fleet.written("hold")
    frozen.send_signal(signal.SIGSTOP)
    fleet.work(1)
    _, taken = await fleet.written("hold", 2)

    fleet.go(frozen.pid)
    frozen.send_signal(signal.SIGCONT)
    await fleet.written("held")
    await fleet.start(chain("first"), "next")  # Only the thawed worker can have room, once it has let go.
    assert (await fleet.reach("completed", "next")).output == frozen.pid
    assert not fleet.ledger("last")

    fleet.go()
    run = await fleet.reach("completed", "r")
    assert [run.outputs[node]["answer"] for node in ("n0", "n1")] == [taken["pid"]] * 2
    assert len(fleet.ledger("last")) == 1


async def test_fifty_runs_outlive_their_worker_and_a_restart_during_their_recovery(fleet, database):
    runs = [f"r{i}" for i in range(50)]
    doomed = fleet.spawn("--concurrency", "50")
    await fleet.start(chain("first", "hold", "last"), *runs)
    await fleet.written("hold", 50)
    doomed.kill()
    fleet.work(25)
    await fleet.written("hold", 51)
    await asyncio.to_thread(database.stop)
    fleet.go()
    await fleet.written("held")
    await asyncio.to_thread(database.start)
    await fleet.reach("completed", *runs)
    assert sorted(entry["run"] for entry in fleet.ledger("first")) == sorted(runs)
    assert {entry["run"] for entry in fleet.ledger("last")} == set(runs)


@pytest.mark.parametrize("dispatcher", ["pgqueuer"])
async def test_a_run_that_kills_every_worker_fails_alone(fleet):
    def supervise():
        workers[:] = [w if w.poll() is None else fleet.spawn(lease=0.5) for w in workers]

    async def has_failed():
        supervise()
        return (await fleet.client.get("guilty")).status == "failed"

    workers = [fleet.spawn(lease=0.5)]
    await fleet.start(chain("hold"), "bystander")
    await fleet.written("hold")
    await fleet.start(chain("die"), "guilty")
    await fleet.written("die", 1)
    await until(lambda: supervise() or len(fleet.ledger("die")) >= 3)
    fleet.go()
    await until(has_failed)
    assert (await fleet.client.get("guilty")).error.code == "crash_loop"
    assert len(fleet.ledger("die")) == 5

    await fleet.start(chain("last"), "after")
    await fleet.reach("completed", "bystander", "after")
    assert workers[0].poll() is None


async def test_sigterm_records_calls_that_finish_in_time_and_frees_every_run(fleet, engine_delivers):
    with (log := fleet.folder / "log").open("w") as stderr:
        leaving = fleet.spawn("--grace", "2s", "--concurrency", "2", lease=600, stderr=stderr)
    await fleet.start(chain("hold", "last"), "quick", "slow")
    await fleet.written("hold", 2)
    leaving.terminate()
    await until(lambda: "Draining" in log.read_text())
    fleet.go("quick")
    await fleet.start(chain("last"), "new")
    await until(lambda: leaving.poll() is not None)

    assert leaving.returncode == 0
    assert not fleet.ledger("last")
    assert [(await fleet.client.get(run)).status for run in ("quick", "slow", "new")] == ["queued"] * 3
    fleet.go()
    fleet.work()
    await fleet.reach("completed", "quick", "slow", "new")
    assert [len(fleet.ledger("hold", run)) for run in ("quick", "slow")] == [1, 2]
