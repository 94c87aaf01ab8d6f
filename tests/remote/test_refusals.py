"""A store that cannot be used is named, without its secret, from Python and from the command line."""

import asyncio
import base64
import re
import socket
import traceback

import pytest

from support.command import Command
from support.services import HOST
from waypost import Engine, SetupError, StoreError, Workflow

WRONG = base64.b64encode(b"not the secret of the tests").decode()
WORKFLOW = {"Name": "W", "Agents": {"ask": {"Ask": {"Prompt": "Well?"}}}}


@pytest.fixture
def closed_port():
    """Bound, so that nothing else takes it, and not listening."""
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield held.getsockname()[1]


@pytest.fixture
def refused(tmp_path, monkeypatch, postgres, azurite, moto):
    async def refused(url, env, kind, cause):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        with Command(tmp_path, WAYPOST_STORE=url) as waypost:
            process = waypost.spawn("run", waypost.write(WORKFLOW))
            async with asyncio.timeout(30), Engine(url) as engine:
                with pytest.raises(kind, match=cause) as raised:
                    await engine.run(Workflow.from_dict(WORKFLOW))
            result = process.finish(code=2)
        assert re.search(cause, " ".join(result.stderr.split()))
        shown = "".join(traceback.format_exception(raised.value)) + result.stdout + result.stderr
        for secret in (WRONG, postgres.password, azurite.key, moto.env["AWS_SECRET_ACCESS_KEY"]):
            assert secret not in shown

    return refused


async def test_a_wrong_password(refused, postgres, postgres_url):
    await refused(postgres_url.replace(postgres.password, WRONG), {}, SetupError, "password")


async def test_a_wrong_account_key(refused, azurite, azure_url):
    env = {name: value.replace(azurite.key, WRONG) for name, value in azurite.env.items()}
    await refused(azure_url, env, SetupError, "credentials")


@pytest.mark.parametrize("kind", ["postgres", "azure", "s3"])
async def test_a_missing_database_or_container(request, refused, kind):
    url = re.sub(r"/test[-_]\w+", "/absent", request.getfixturevalue(f"{kind}_url"))
    await refused(url, {}, SetupError, "absent.* does not exist")


@pytest.mark.parametrize(("kind", "name"), [("postgres", "postgres"), ("azure", "azurite"), ("s3", "moto")])
async def test_an_unreachable_server(request, refused, closed_port, kind, name):
    server, url = request.getfixturevalue(name), request.getfixturevalue(f"{kind}_url")
    url = url.replace(f":{server.port}/", f":{closed_port}/")
    await refused(url, server.env_at(closed_port), StoreError, f"{HOST}:{closed_port}")
