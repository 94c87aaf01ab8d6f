import io
import json
import os
import sys
from pathlib import Path

import pytest

from support.command import Command, Result
from support.openai_server import OpenAIServer
from waypost.cli import main

APP = f"{Path(__file__).with_name('sample_app.py')}:app"


class InProcess:
    """Calls `main`, where a new process would prove nothing more."""

    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def __call__(self, *args, code=0, input=b""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input)))
        result = Result(main(list(args)), *self._capsys.readouterr())
        assert result.code == code, result
        return result

    def write(self, content, name="workflow.json"):
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return name

    def start(self, definition, *args, id="r", text="hi", code=0):
        return self("run", self.write(definition), text, "--id", id, *args, code=code)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in [name for name in os.environ if name.startswith(("WAYPOST_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WAYPOST_APP", APP)
    return InProcess(capsys, monkeypatch)


@pytest.fixture
def waypost(tmp_path, cli):
    """New processes, on the same folder and store as `cli`."""
    with Command(tmp_path, WAYPOST_APP=APP) as command:
        yield command


@pytest.fixture
def model(waypost, monkeypatch):
    with OpenAIServer() as server:
        env = {**server.env, "WAYPOST_MODEL": "openai:gpt-4o-mini"}
        waypost.env.update(env)
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def effects(tmp_path):
    """What the app's tools and functions have done so far."""
    path = tmp_path / "effects"
    return lambda: path.read_text().splitlines() if path.exists() else []
