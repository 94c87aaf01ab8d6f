import asyncio
import dataclasses
from datetime import date

import pytest

from support.buckets import MemoryBucket
from waypost import CheckpointStore
from waypost.errors import Conflict, InvalidInput, NotFound, SetupError, StoreError
from waypost.stores.memory import MemoryStore
from waypost.stores.objects import ObjectStore


def ids(checkpoints):
    return [checkpoint.id for checkpoint in checkpoints]


async def test_a_tree_of_checkpoints_is_read_and_deleted_elsewhere(store_url):
    awkward = {"text": "\x00 \ud800 é", "big": 2**200, "deleted": True, "format": 9}
    async with CheckpointStore(store_url) as writer:
        assert (await writer.latest("job"), await writer.index("job")) == (None, [])
        root = await writer.create("job", awkward)
        left = await writer.create("job", None, parent=root.id)
        right = await writer.create("job", [date(2020, 1, 2)], parent=root.id)
        other = await writer.create("other", 0)
    async with CheckpointStore(store_url) as reader:
        assert (await reader.retrieve("job", root.id)).value == awkward
        assert await reader.latest("job") == right and right.value == ["2020-01-02"]
        assert await reader.index("job") == [dataclasses.replace(c, value=None) for c in (root, left, right)]
        assert ids(await reader.index("job", parent=root.id)) == [left.id, right.id]
        assert await reader.index("job", parent=left.id) == []

        assert [await reader.delete("job", right.id) for _ in range(2)] == [True, False]
        assert await reader.latest("job") == left
        assert ids(await reader.index("job")) == [root.id, left.id]
        assert [await reader.delete("job") for _ in range(2)] == [True, False]
        for gone in root, right, other:
            with pytest.raises(NotFound):
                await reader.retrieve("job", gone.id)
        assert (await reader.latest("job"), await reader.latest("other")) == (None, other)


async def test_concurrent_creators_each_get_one_place(store_url):
    async def create(name):
        async with CheckpointStore(store_url) as store:
            return [await store.create("job", [name, number]) for number in range(3)]

    made = await asyncio.gather(*map(create, "abcd"))
    async with CheckpointStore(store_url) as store:
        order = ids(await store.index("job"))
        assert len(order) == 12 and (await store.latest("job")).id == order[-1]
    for own in made:
        assert [id for id in order if id in ids(own)] == ids(own)


async def test_latest_and_retrieve_read_one_value_however_many_there_are():
    bucket = MemoryBucket()
    store = CheckpointStore(ObjectStore(bucket))
    made = [await store.create("job", f"{number:05}" * 2000) for number in range(200)]
    for read, wanted, requests in (store.latest("job"), -1, 13), (store.retrieve("job", made[7].id), 7, 1):
        bucket.requests.clear()
        bucket.bytes_read = 0
        assert await read == made[wanted]
        assert bucket.requests.total() <= requests and bucket.bytes_read < 15_000


async def test_latest_looks_past_deleted_checkpoints_whose_values_are_gone():
    bucket = MemoryBucket()
    store = CheckpointStore(ObjectStore(bucket))
    first = await store.create("job", "kept")
    for checkpoint in [await store.create("job", "private") for _ in range(20)]:
        await store.delete("job", checkpoint.id)
    assert await store.latest("job") == first
    assert not any(b"private" in body for body in bucket.objects.values())
    await store.delete("job")
    assert list(bucket.objects) == ["waypost.json"]


async def test_an_id_used_again_is_replaced_and_becomes_the_latest():
    store = CheckpointStore("memory://")
    for value, id in enumerate(["a", "A", "a"]):
        await store.create("job", value, id=id)
    assert ids(await store.index("job")) == ["A", "a"]
    assert (await store.latest("job")).value == 2


async def test_bad_input_is_refused_and_changes_nothing():
    store = CheckpointStore("memory://")
    for call, code in [
        (store.create("../x", 1), "invalid_id"),
        (store.create("job", 1, id=""), "invalid_id"),
        (store.create("job", float("nan")), "not_json"),
        (store.create("job", 1, parent="unknown"), "not_found"),
        (store.delete("job", ""), "invalid_id"),
    ]:
        with pytest.raises(InvalidInput) as caught:
            await call
        assert caught.value.code == code
    assert await store.index("job") == []


class Faulty(MemoryStore):
    fault = None

    async def append(self, log, origin, *rest):
        if self.fault == "deleted":
            await self.delete(log, origin)
        if self.fault == "down":
            raise StoreError("down")
        written = await super().append(log, origin, *rest)
        if self.fault == "lost reply":
            self.fault = None
            raise StoreError("lost")
        return written


async def test_an_append_that_fails_is_recognised_or_reported():
    store = CheckpointStore(faulty := Faulty())
    faulty.fault = "lost reply"
    kept = await store.create("job", 1)
    faulty.fault = "down"
    with pytest.raises(StoreError):
        await store.create("job", 2)
    assert ids(await store.index("job")) == [kept.id]
    faulty.fault = "deleted"
    with pytest.raises(Conflict):
        await store.create("job", 3)


async def test_a_newer_format_is_refused_by_name():
    store = MemoryStore()
    await store.append("checkpoints/job", "0a", 0, b'{"format":2}')
    with pytest.raises(SetupError, match="format 2"):
        await CheckpointStore(store).latest("job")
