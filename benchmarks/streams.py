"""What 200 open event streams and 200 long polls cost a server, and its other callers.

    python benchmarks/streams.py [STORE_URL]

The server is a process of its own with no worker, so its runs stay queued and all its reads are for watchers.
A read is a call to the store: one query on SQLite and Postgres, perhaps many requests on others.
"""

import asyncio
import json
import os
import socket
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from statistics import quantiles

from waypost import Engine, Workflow

WATCHERS = 200
SAMPLES = 500
QUIET_SECONDS = 3
WORKFLOW = {"Name": "Watched", "Agents": {"ask": {"Ask": {"Prompt": "?"}}}}


async def be_the_server(url: str, port: str) -> None:
    """Answers each line on standard input with the number of reads so far."""
    from waypost.server.serving import serve
    from waypost.stores import open_store

    store, calls = open_store(url), Counter()

    def counted(method):
        def call(*arguments):
            calls["reads"] += 1
            return method(*arguments)

        return call

    for name in ("read", "get", "listed", "changed"):
        setattr(store, name, counted(getattr(store, name)))
    async with Engine(store) as engine:
        serving = asyncio.create_task(serve(engine, [], port=int(port), worker=False, grace=0))
        while await asyncio.to_thread(sys.stdin.readline):
            print(calls["reads"], flush=True)
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving


class Replica:
    """Plain sockets, so that the time measured is the server's."""

    def __init__(self, process: asyncio.subprocess.Process, port: int) -> None:
        self.process, self.port = process, port

    async def reads(self) -> int:
        self.process.stdin.write(b"\n")
        return int(await self.process.stdout.readline())

    async def send(self, path: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
        return reader, writer

    async def ready(self) -> None:
        while self.process.returncode is None:
            with suppress(ConnectionError):
                return await expect(await self.send("/readyz"), b'"ok"')
            await asyncio.sleep(0.05)
        raise RuntimeError("The server did not start.")


async def expect(connection: tuple[asyncio.StreamReader, asyncio.StreamWriter], text: bytes) -> None:
    reader, writer = connection
    reply = await reader.read()
    writer.close()
    if text not in reply:
        raise RuntimeError(f"Expected {text!r} in {reply[-300:]!r}")


async def latency(replica: Replica, run: str) -> dict:
    times = []
    for _ in range(SAMPLES):
        began = time.perf_counter()
        await expect(await replica.send(f"/v1/runs/{run}"), b'"queued"')
        times.append(1000 * (time.perf_counter() - began))
        await asyncio.sleep(0.002)  # Spreads the samples over several polls of the store.
    cuts = quantiles(times, n=100)
    return {"median_ms": round(cuts[49], 2), "p99_ms": round(cuts[98], 2)}


async def watched(replica: Replica, engine: Engine, other: str, distinct: int) -> dict:
    workflow = Workflow.from_dict(WORKFLOW)
    runs = [(await engine.start(workflow)).id for _ in range(distinct)]
    targets = [runs[number % distinct] for number in range(WATCHERS)]
    polls = [await replica.send(f"/v1/runs/{run}?wait=60") for run in targets]
    streams = [await replica.send(f"/v1/runs/{run}/events") for run in targets]
    for reader, _ in streams:
        await reader.readuntil(b"run_started")
    await asyncio.sleep(1)

    before = await replica.reads()
    await asyncio.sleep(QUIET_SECONDS)
    figures = {"reads_per_second": round((await replica.reads() - before) / QUIET_SECONDS, 1)}
    figures |= await latency(replica, other)

    before = await replica.reads()
    await asyncio.gather(*map(engine.cancel, runs))
    began = time.perf_counter()
    await asyncio.gather(*(expect(connection, b'"cancelled"') for connection in polls + streams))
    told = round(1000 * (time.perf_counter() - began))
    return figures | {"ms_to_tell_all": told, "reads_to_tell_all": await replica.reads() - before}


async def _measure(url: str) -> dict:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    pipe, env = asyncio.subprocess.PIPE, {**os.environ, "WAYPOST_TOKENS": ""}
    command = sys.executable, __file__, "--serve", url, str(port)
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, env=env)
    try:
        async with Engine(url) as engine, asyncio.timeout(600):
            await (replica := Replica(process, port)).ready()
            other = (await engine.start(Workflow.from_dict(WORKFLOW))).id
            return {
                "nothing_open": await latency(replica, other),
                "one_run": await watched(replica, engine, other, 1),
                "distinct_runs": await watched(replica, engine, other, WATCHERS),
            }
    finally:
        process.stdin.close()
        await process.wait()


def measure(store: str | None = None) -> dict:
    """With nothing open, with all watching one run, and with a run for each: the time of `GET /v1/runs/{id}`
    on a new connection; the store's reads; and what it takes to tell all of a cancel by another process."""
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_measure(store or f"sqlite:///{folder}/runs.db"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        asyncio.run(be_the_server(*sys.argv[2:]))
    else:
        print(json.dumps(measure(*sys.argv[1:2]), indent=2))
