import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from obstore.store import AzureStore, S3Store

from support.proxy import Proxy
from waypost.stores.credentials import azure_settings, s3_settings

SERVERS = {"postgres": "postgres", "azure": "azurite", "s3": "moto"}


@pytest.fixture
def proxied(request, monkeypatch):
    """Given a kind of store: a proxy in front of its server, and the URL of an empty store behind that."""
    proxies = []

    def proxied(kind):
        server, url = request.getfixturevalue(SERVERS[kind]), request.getfixturevalue(f"{kind}_url")
        proxies.append(proxy := Proxy(server.port, seed=1).__enter__())
        for name, value in server.env_at(proxy.port).items():
            monkeypatch.setenv(name, value)
        return proxy, url.replace(f":{server.port}/", f":{proxy.port}/")

    yield proxied
    for proxy in proxies:
        proxy.__exit__()


@pytest.fixture
def objects():
    """The size of each object in a cloud store's container, by key, found without Waypost's store."""

    def objects(url):
        scheme, container = urlsplit(url)[:2]
        kind, settings = (AzureStore, azure_settings) if scheme == "az" else (S3Store, s3_settings)
        client = kind(container, config=settings(), client_options={"allow_http": True})
        return {each["path"]: each["size"] for each in client.list().collect()}

    return objects


@pytest.fixture
def space(request, objects):
    """The bytes that a store's contents take, not counting room that its database will use again."""

    def space(url):
        if url.startswith("sqlite"):
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
                pages = "pragma_page_count, pragma_freelist_count, pragma_page_size"
                query = f"SELECT (page_count - freelist_count) * page_size FROM {pages}"
                return database.execute(query).fetchone()[0]
        if url.startswith("file"):
            return sum(each.stat().st_size for each in Path(urlsplit(url).path).rglob("*") if each.is_file())
        if url.startswith("postgres"):
            postgres = request.getfixturevalue("postgres")
            return len(postgres.run(postgres.tool("pg_dump"), "--data-only", url))
        return sum(objects(url).values())

    return space
