"""A store that passes every call on to another, for tests to interfere with."""

from waypost import Store
from waypost.stores import open_store


class Relay(Store):
    """Override `call`, which is given the name of the store's method and its arguments."""

    def __init__(self, url):
        self.store = open_store(url)
        self.read_cost = self.store.read_cost

    async def call(self, method, *arguments):
        return await getattr(self.store, method)(*arguments)

    async def append(self, log, origin, position, body, listing=None):
        return await self.call("append", log, origin, position, body, listing)

    async def read(self, log, start=0, limit=None):
        return await self.call("read", log, start, limit)

    async def put(self, name, body):
        await self.call("put", name, body)

    async def get(self, name):
        return await self.call("get", name)

    async def names(self, kind):
        return await self.call("names", kind)

    async def delete(self, log, origin):
        await self.call("delete", log, origin)

    async def listed(self, query):
        return await self.call("listed", query)

    async def open(self):
        await self.store.open()

    async def close(self):
        await self.store.close()
