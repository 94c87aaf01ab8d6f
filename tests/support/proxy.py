"""A loopback TCP proxy that injects faults, chosen from a seed.

    with Proxy(server.port, seed=1) as proxy:
        ...                 # point the client at proxy.port
        proxy.drop = 0.1    # rates may change at any time
        proxy.heal()

It has a thread of its own, so blocking code and other processes can use it too.
"""

import asyncio
import random
import re
import socket
import threading
from collections import Counter
from contextlib import suppress

from support.services import HOST

_REQUEST = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) (\S+) HTTP/1\.[01]\r\n")
_ERROR = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Proxy:
    """Each rate is the chance of a fault in one exchange: what a client sends, and the reply to it.

    `drop`: the server acts, and the connection is cut in place of its reply.
    `stall`: the request, or else its reply, is held for `stall_seconds` and then goes on.
    `fail`: an HTTP request gets a 500, half of the time after the server has acted on it.

    `faults` counts those injected, `exchanges` all exchanges, and `requests` lists HTTP's `(method, target)`.
    """

    def __init__(self, target_port, *, seed=0, drop=0.0, stall=0.0, fail=0.0, stall_seconds=1.0):
        self.target_port, self.random = target_port, random.Random(seed)
        self.drop, self.stall, self.fail, self.stall_seconds = drop, stall, fail, stall_seconds
        self.faults, self.exchanges, self.requests = Counter(), 0, []

    def heal(self):
        self.drop = self.stall = self.fail = 0.0

    def __enter__(self):
        listener = socket.create_server((HOST, 0), backlog=512)
        self.port, started = listener.getsockname()[1], threading.Event()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(listener, started)], daemon=True
        )
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def _serve(self, listener, started):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connect, sock=listener)
        started.set()
        await self._stopping.wait()
        server.close()

    async def _connect(self, from_client, to_client):
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        writers = [to_client]
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(HOST, self.target_port)
            writers.append(to_server)
            fate = []  # Holds the fault, or None, of the exchange whose reply has not begun.
            await asyncio.gather(
                self._requests(from_client, to_server, to_client, fate),
                self._replies(from_server, to_client, fate),
            )
        for writer in writers:
            writer.close()

    async def _requests(self, from_client, to_server, to_client, fate):
        while data := await from_client.read(2**16):
            if not fate:
                fate.append(self._choose(data))
                if fate == ["stall request"]:
                    await asyncio.sleep(self.stall_seconds)
            if fate == ["fail request"]:
                to_client.write(_ERROR)
                break
            to_server.write(data)
            await to_server.drain()
        to_server.close()

    async def _replies(self, from_server, to_client, fate):
        while data := await from_server.read(2**16):
            fault = fate.pop() if fate else None
            if fault == "fail reply":
                to_client.write(_ERROR)
            if fault in ("fail reply", "drop reply"):
                break
            if fault == "stall reply":
                await asyncio.sleep(self.stall_seconds)
            to_client.write(data)
            await to_client.drain()
        to_client.close()

    def _choose(self, data):
        self.exchanges += 1
        if request := _REQUEST.match(data):
            self.requests.append((request[1].decode(), request[2].decode()))
        draw, side = self.random.random(), self.random.choice(["request", "reply"])
        for kind, rate in ("drop", self.drop), ("stall", self.stall), ("fail", self.fail if request else 0):
            if draw < rate:
                self.faults[kind] += 1
                return f"{kind} {'reply' if kind == 'drop' else side}"
            draw -= rate
        return None
