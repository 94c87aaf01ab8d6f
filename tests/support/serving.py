"""A real server process, and a client for it.

    with Server("refund.yaml", store=sqlite_url, env=model.env | {"WAYPOST_MODEL": "openai:m"}) as server:
        run = server.post("/v1/runs?wait=20", {"workflow": "Refund", "input": "x"}).json()

Arguments go to `waypost serve`. `Server(...)` returns at once, so several can start side by side; `with`, or
`ready()`, waits. The process sees none of the developer's WAYPOST_, OPENAI_ or OTEL_ variables.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

WAYPOST = str(Path(sys.executable).with_name("waypost"))


def until(condition, seconds=60):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return result


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


class Client(httpx.Client):
    def __init__(self, url=""):
        super().__init__(base_url=url, timeout=90, trust_env=False, verify=False)

    def post(self, path, body=None, *, headers=None, **options):
        """httpx's own `json=` cannot send a lone surrogate."""
        if body is not None:
            options["content"] = json.dumps(body)
        return super().post(path, headers={"Content-Type": "application/json", **(headers or {})}, **options)

    def events(self, run, after=None, headers=None):
        """A run's events as they come. Closing the generator drops the connection."""
        headers = {**(headers or {}), **({"Last-Event-ID": after} if after else {})}
        with self.stream("GET", f"/v1/runs/{run}/events", headers=headers) as response:
            assert response.status_code == 200, response.read()
            for line in response.iter_lines():
                if line.startswith("data:"):
                    yield json.loads(line[5:])


class Server(Client):
    def __init__(self, *arguments, store=None, env=None, cwd=None, command=(WAYPOST, "serve", "--port", "0")):
        super().__init__()
        own = {k: v for k, v in os.environ.items() if not k.startswith(("WAYPOST_", "OPENAI_", "OTEL_"))}
        handle, name = tempfile.mkstemp(prefix="waypost-serve-", suffix=".log")
        self._log, self._last_log, self.url = Path(name), None, None
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            env={**own, "WAYPOST_STORE": store or "memory://", **(env or {})},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=handle,
            stderr=handle,
        )
        os.close(handle)

    @property
    def log(self):
        """All that it has written, to either stream."""
        return self._log.read_text() if self._last_log is None else self._last_log

    def ready(self):
        def announced():
            assert self.process.poll() is None, f"The server exited:\n{self.log}"
            return re.search(r"Serving on (http://[^\s\"]+)", self.log)

        self.base_url = self.url = until(announced)[1]
        assert self.get("/readyz").status_code == 200
        return self

    def kill(self):
        """`kill -9`."""
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self._last_log = self.log
        self._log.unlink(missing_ok=True)
        super().close()

    def __enter__(self):
        try:
            return self.ready()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()
