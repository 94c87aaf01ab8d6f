"""The fault-injecting proxy does what the tests that use it rely on."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.proxy import Proxy
from support.services import HOST


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.served += 1
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def server():
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.served = 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def get(proxy):
    connection = http.client.HTTPConnection(HOST, proxy.port, timeout=60)
    try:
        connection.request("GET", "/a")
        return connection.getresponse().status
    except ConnectionError:
        return "cut"
    finally:
        connection.close()


def test_a_seed_fixes_the_faults_and_some_failures_land(server):
    def outcomes(seed):
        with Proxy(server.server_port, seed=seed, drop=0.2, fail=0.4, stall=0.1, stall_seconds=0.01) as proxy:
            found = [get(proxy) for _ in range(40)]
            assert (found.count("cut"), found.count(500)) == (proxy.faults["drop"], proxy.faults["fail"])
            assert proxy.requests == [("GET", "/a")] * 40
            return found

    first = outcomes(1)
    assert set(first) == {204, 500, "cut"}
    assert 40 - first.count(500) < server.served < 40
    assert outcomes(1) == first != outcomes(2)
