"""A bucket in memory, for running the object store's own logic under chosen faults and orders."""

from collections import Counter


class MemoryBucket:
    """One process's view of `objects`. `before(verb)` is awaited ahead of each request, and may raise."""

    def __init__(self, objects=None, before=None):
        self.objects = {} if objects is None else objects
        self.before = before
        self.requests = Counter()
        self.bytes_read = self.keys_listed = 0

    async def _request(self, verb):
        self.requests[verb] += 1
        if self.before:
            await self.before(verb)

    async def create(self, key, body):
        await self._request("create")
        absent = key not in self.objects
        self.objects.setdefault(key, body)
        return absent

    async def put(self, key, body):
        await self._request("put")
        self.objects[key] = body

    async def get(self, key, first=None):
        await self._request("get")
        if key not in self.objects:
            return None
        self.bytes_read += len(self.objects[key][:first])
        return self.objects[key][:first]

    async def keys(self, folder, after="", limit=None):
        await self._request("keys")
        found = sorted(key for key in self.objects if key.startswith(f"{folder}/") and key > after)[:limit]
        self.keys_listed += len(found)
        return found

    async def delete(self, keys):
        for key in reversed(keys):  # A batch is not atomic, and keeps no order.
            await self._request("delete")
            self.objects.pop(key, None)
