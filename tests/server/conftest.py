import asyncio
import json
from contextlib import AsyncExitStack

import httpx
import pytest

from support.openai_server import OpenAIServer
from support.serving import Server
from waypost import Engine, Workflow
from waypost.server import Caller, create_app


class Api(httpx.AsyncClient):
    """An app in this process. Replies come whole, so an open event stream needs a real server."""

    def __init__(self, app, engine):
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        super().__init__(transport=transport, base_url="http://localhost", trust_env=False)
        self.app, self.engine = app, engine

    def post(self, path, body=None, *, headers=None, **options):
        if body is not None:
            options["content"] = json.dumps(body)
        return super().post(path, headers={"Content-Type": "application/json", **(headers or {})}, **options)

    async def start(self, workflow, **body):
        """A run that has ended or is waiting."""
        reply = await self.post("/v1/runs?wait=60", {"workflow": workflow, **body})
        assert reply.status_code == 201, reply.text
        return reply.json()

    async def read(self, path, **params):
        reply = await self.get(path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()


@pytest.fixture
async def open_api():
    """Makes an app from definitions, with a worker beside it. Other options go to the engine."""
    async with AsyncExitStack() as stack:

        async def open_api(
            *definitions, authenticate=lambda _: Caller("ada", ["admin"]), worker=True, **options
        ):
            engine = await stack.enter_async_context(Engine(**options))
            app = create_app(engine, map(Workflow.from_dict, definitions), authenticate=authenticate)
            if worker:
                task = asyncio.create_task(engine.work(grace=0))
                stack.push_async_callback(asyncio.wait, [task])
                stack.callback(task.cancel)
            return await stack.enter_async_context(Api(app, engine))

        yield open_api


@pytest.fixture
def model():
    with OpenAIServer() as server:
        yield server


@pytest.fixture
def launch(tmp_path, sqlite_url, model):
    """Starts `waypost serve` on definitions, and on `app`, the text of a module. It does not wait."""
    servers = []

    def launch(*definitions, app=None, flags=(), store=sqlite_url, env=None):
        own = {**model.env, "WAYPOST_MODEL": "openai:gpt-4o-mini"}
        files = [tmp_path / f"{len(servers)}-{number}.json" for number in range(len(definitions))]
        for file, definition in zip(files, definitions, strict=True):
            file.write_text(json.dumps(definition))
        if app:
            (module := tmp_path / f"app_{len(servers)}.py").write_text(app)
            own["WAYPOST_APP"] = f"{module}:app"
        servers.append(Server(*files, *flags, store=store, env=own | (env or {}), cwd=tmp_path))
        return servers[-1]

    yield launch
    for server in servers:
        server.close()
    assert [server.log for server in servers if "Traceback" in server.log] == []
