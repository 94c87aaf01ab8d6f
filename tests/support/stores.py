"""Small things that the tests of several stores need."""

from contextlib import asynccontextmanager
from itertools import product

from waypost.log.store import Listing, Query, Store
from waypost.stores import open_store

# Every shape of query, over runs that have status `completed` and workflow `ab`, and were created from 1 on.
QUERIES = [Query(due_by=10**9, after=after, limit=10) for after in (None, (5, "r5"))] + [
    Query(status=status, workflow=workflow, asks=asks, after=after, limit=10)
    for status, workflow, asks, after in product(
        (None, "completed", "failed"), (None, "ab", "cd"), (False, True), (None, (2500, "r2500"))
    )
]


def listing(run, position=0, **fields):
    return Listing(run, "aa", position, "ab", "completed", 1, None, False, b"{}")._replace(**fields)


@asynccontextmanager
async def opened(store_or_url):
    store = store_or_url if isinstance(store_or_url, Store) else open_store(store_or_url)
    try:
        await store.open()
        yield store
    finally:
        await store.close()
