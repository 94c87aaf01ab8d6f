import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from agent_framework import WorkflowCheckpoint
from agent_framework.exceptions import WorkflowCheckpointException

from support.buckets import MemoryBucket
from waypost.adapters.maf import WaypostCheckpointStorage
from waypost.stores.memory import MemoryStore
from waypost.stores.objects import ObjectStore

NAME = "Refunds / é"


@dataclass
class Basket:
    items: int


def checkpoint(name=NAME, **fields):
    return WorkflowCheckpoint(workflow_name=name, graph_signature_hash="0", **fields)


def test_a_workflow_pauses_in_azurite_and_finishes_in_a_new_process(azure_url):
    def run(*answer):
        command = [sys.executable, "-P", Path(__file__).parent / "support/maf_refund.py", azure_url, *answer]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    assert run() == ["triaged", "waiting for Refund(order=7)"]
    assert run("approved") == ["order 7: approved"]


async def test_checkpoints_keep_the_order_of_saving_whatever_the_clock_says(store_url):
    state = {"pair": (1, 2), "limit": float("inf"), "text": "\x00\ud800"}
    first, second = [
        checkpoint(timestamp=f"{year}-01-01T00:00:00+00:00", state=state) for year in (2030, 2001)
    ]
    async with WaypostCheckpointStorage(store_url) as storage:
        assert await storage.get_latest(workflow_name=NAME) is None
        for saved in first, second, checkpoint("other"):
            assert await storage.save(saved) == saved.checkpoint_id
    async with WaypostCheckpointStorage(store_url) as storage:
        assert await storage.load(first.checkpoint_id) == first
        assert await storage.get_latest(workflow_name=NAME) == second
        assert await storage.list_checkpoints(workflow_name=NAME) == [first, second]
        assert [await storage.delete(second.checkpoint_id) for _ in range(2)] == [True, False]
        assert await storage.get_latest(workflow_name=NAME) == first
        assert await storage.list_checkpoint_ids(workflow_name=NAME) == [first.checkpoint_id]
        for missing in second.checkpoint_id, "../x":
            with pytest.raises(WorkflowCheckpointException, match="no checkpoint"):
                await storage.load(missing)


async def test_saving_an_id_again_replaces_it():
    storage = WaypostCheckpointStorage("memory://")
    for count in 1, 2:
        await storage.save(saved := checkpoint(checkpoint_id="mine", iteration_count=count))
    assert await storage.list_checkpoints(workflow_name=NAME) == [saved]


async def test_only_allowed_types_are_saved_or_loaded():
    store, saved = MemoryStore(), checkpoint(state={"basket": Basket(2)})
    strict = WaypostCheckpointStorage(store)
    with pytest.raises(WorkflowCheckpointException, match="Basket"):
        await strict.save(saved)
    assert await strict.list_checkpoint_ids(workflow_name=NAME) == []
    allowing = WaypostCheckpointStorage(store, allowed_checkpoint_types=[f"{__name__}:Basket"])
    assert await allowing.load(await allowing.save(saved)) == saved
    with pytest.raises(WorkflowCheckpointException, match="Basket"):
        await strict.load(saved.checkpoint_id)


async def test_the_latest_is_found_without_reading_the_others():
    bucket = MemoryBucket()
    storage = WaypostCheckpointStorage(ObjectStore(bucket))
    for count in range(1000):
        await storage.save(checkpoint(iteration_count=count))
    bucket.requests.clear()
    assert (await storage.get_latest(workflow_name=NAME)).iteration_count == 999
    assert bucket.requests.total() <= 13
