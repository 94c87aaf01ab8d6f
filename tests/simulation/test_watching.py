"""What watchers cost a store, counted on virtual time."""

import asyncio

from simulation.loops import on_virtual_time
from support.buckets import MemoryBucket
from waypost import Engine, Workflow
from waypost.stores.objects import ObjectStore

ASK = Workflow.from_dict({"Name": "Ask", "Agents": {"ask": {"Ask": {"Prompt": "Well?"}}}})


async def watched(runs):
    """Another process, the watchers' bucket with its counts cleared, and a watcher for each of `runs`."""
    bucket = MemoryBucket()
    here, elsewhere = Engine(ObjectStore(bucket)), Engine(ObjectStore(MemoryBucket(bucket.objects)))
    for run in set(runs):
        await elsewhere.start(ASK, id=run)
    watchers = [asyncio.create_task(here.get(run, wait=60)) for run in runs]
    await asyncio.sleep(0.1)
    bucket.requests.clear()
    return elsewhere, bucket, watchers


@on_virtual_time
async def test_watchers_of_one_run_share_a_read():
    elsewhere, bucket, watchers = await watched(["r"] * 50)
    await elsewhere.cancel("r")
    assert {run.status for run in await asyncio.gather(*watchers)} == {"cancelled"}
    assert bucket.requests.total() < 10


@on_virtual_time
async def test_many_watched_runs_take_turns_on_an_object_store():
    runs = [f"r{number}" for number in range(100)]
    elsewhere, bucket, watchers = await watched(runs)
    await asyncio.sleep(2)
    assert bucket.requests.total() == 2 * len(runs)
    for run in runs:
        await elsewhere.cancel(run)
    ended = await asyncio.wait_for(asyncio.gather(*watchers), 2.5)
    assert {run.status for run in ended} == {"cancelled"}
