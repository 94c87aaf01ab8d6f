"""Gives each job a store, the servers that it needs and a process of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from benchmarks.engines import INSTRUCTIONS
from benchmarks.job import Job, expect, kilobyte
from support.openai_server import OpenAIServer, call
from support.services import Postgres

ROOT = Path(__file__).resolve().parents[1]
PEERS_PYTHON = ROOT / "benchmarks/.venv-peers/bin/python"

# Nothing else is passed on, so no key, proxy or tracing setting of the caller's reaches an engine.
ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ} | {
    "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
    "LANGSMITH_TRACING": "false",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "ENABLE_INSTRUMENTATION": "false",
    "OTEL_SDK_DISABLED": "true",
}


def _reply(request):
    """The model asks for as many pages as the user's message says, and then counts the right ones."""
    messages = request["messages"]
    pages = [message["content"] for message in messages if message["role"] == "tool"]
    if len(pages) < int(messages[1]["content"]):
        return call(request["tools"][0]["function"]["name"], page=len(pages))
    right = sum(text == kilobyte(page) for page, text in enumerate(pages))
    return f"{right} results, {'streamed' if request.get('stream') else 'whole'}"


class Lab(ExitStack):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self._filled: dict[Job, str] = {}
        self._folder = self.enter_context(tempfile.TemporaryDirectory(prefix="waypost-benchmarks-"))
        self._model = self.enter_context(OpenAIServer({INSTRUCTIONS: [_reply]}))

    @cached_property
    def postgres(self) -> Postgres:
        server = self.enter_context(Postgres())
        expect([server.sql(f"SHOW {name}") for name in ("fsync", "synchronous_commit")], ["on", "on"])
        return server

    def fill(self, jobs: Iterable[Job]) -> None:
        """Nothing is timed meanwhile, so two stores are filled at once."""
        stores = {job: self._new_store(job) for job in dict.fromkeys(jobs) if job.fill}

        def fill(job: Job) -> None:
            with suppress(subprocess.SubprocessError):  # It has said why, and `measure` will refuse the job.
                self.execute(self._placed(replace(job, work=job.fill), stores[job]))
                self._filled[job] = stores[job]

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fill, sorted(stores, key=lambda job: -job.n)))
        self.settle()

    def measure(self, job: Job, profile: bool = False) -> dict[str, float]:
        self._model.requests.clear()
        if job.fill and job not in self._filled:
            raise RuntimeError("Its store could not be filled.")
        placed = self._placed(job, self._filled.get(job) or self._new_store(job))
        figures = self._traced(placed) if job.count_fsyncs else self.execute(placed, profile)
        if job.store == "files":
            self.settle()
        return figures

    def execute(self, job: Job, profile: bool = False, under: tuple[str, ...] = ()) -> dict[str, float]:
        python = sys.executable if job.engine == "waypost" else PEERS_PYTHON
        command = [*under, python, "-m", "benchmarks.probe", json.dumps(asdict(job))]
        command += ["--profile"] if profile else []
        done = subprocess.run(
            command, env=ENVIRONMENT, cwd=self._folder, stdout=subprocess.PIPE, timeout=1800
        )
        if done.returncode:
            raise subprocess.CalledProcessError(done.returncode, job.work)
        return json.loads(done.stdout.splitlines()[-1])

    def _new_store(self, job: Job) -> str:
        if job.store == "postgres":
            return self.postgres.new_url()
        folder = tempfile.mkdtemp(dir=self._folder)
        return folder if job.store == "files" else f"{folder}/store.db"

    def _placed(self, job: Job, place: str) -> Job:
        pid = self.postgres.process.pid if job.store == "postgres" else 0
        return replace(job, place=place, model_url=self._model.url, postgres_pid=pid, seconds=self._seconds)

    def settle(self) -> None:
        """Writes that one job left unflushed must not be charged to the next one's fsyncs."""
        subprocess.run(["sync", "--file-system", self._folder], check=True)

    def _traced(self, job: Job) -> dict[str, float]:
        """Counts the fsyncs of every thread, between the first timed run's start and the last one's end."""
        if not shutil.which("strace"):
            raise FileNotFoundError("Counting fsyncs needs strace.")
        trace = Path(self._folder, "trace")
        options = "--follow-forks --seccomp-bpf -ttt --trace=fsync,fdatasync"
        figures = self.execute(job, under=("strace", *options.split(), f"--output={trace}"))
        times = [float(line.split()[1]) for line in trace.read_text().splitlines() if "sync(" in line]
        return {"fsyncs": sum(figures["began"] <= at <= figures["ended"] for at in times) / figures["steps"]}
