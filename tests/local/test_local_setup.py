"""Names, downloads and the cache. A load with a cache of its own needs a process of its own."""

import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from waypost.agents import local
from waypost.errors import SetupError

LOAD = """
import sys
from waypost.agents import local
from waypost.errors import SetupError
try:
    print(local.load(sys.argv[1]).model_name)
except SetupError as error:
    print("SetupError:", error)
"""


@pytest.fixture
def start_load(tmp_path):
    def start(name, **environment):
        return subprocess.Popen(
            [sys.executable, "-c", LOAD, name],
            env={**os.environ, "HF_ASSETS_CACHE": str(tmp_path / "cache"), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


@pytest.fixture
def empty_hub():
    """The address of a hub that has no models, and the paths that it was asked for."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@pytest.fixture
def folder(model, tmp_path, monkeypatch):
    """The real model's first layer, as a user's folder, with a cache of its own."""
    from huggingface_hub import constants, hf_hub_download

    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "my modèl"
    folder.mkdir()
    for name in ("tokenizer.json", "model.safetensors"):
        (folder / name).symlink_to(hf_hub_download(model.model_name, name))
    config = json.loads(Path(hf_hub_download(model.model_name, "config.json")).read_text())
    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 1}))
    return folder


def test_checking_imports_nothing_heavy():
    script = """
import sys
from waypost.agents import local
for name in (None, "SmolLM2-1.7B-Instruct", "someone/their_model"):
    local.check(name)
print({"numpy", "onnxruntime", "huggingface_hub", "pydantic_ai"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("name", ["./missing", "/missing", "~/missing", "a/b/c", "a b", "a/..", "x" * 5000])
def test_what_cannot_be_a_model_is_refused(name):
    with pytest.raises(SetupError, match="neither a folder nor"):
        local.check(name)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(SetupError, match=r"has no config\.json"):
        local.check(str(tmp_path))


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(SetupError, match=r'pip install "\.\[local\]"'):
        local.check(None)


def test_an_unknown_name_is_one_error(start_load, empty_hub):
    address, requests = empty_hub
    output, _ = start_load("Missing", HF_ENDPOINT=address).communicate()
    assert output.startswith("SetupError: Cannot download the model HuggingFaceTB/Missing")
    assert output.count("\n") == 1
    assert {*requests} == {"/HuggingFaceTB/Missing/resolve/main/config.json"}  # And no telemetry.


def test_a_converted_model_needs_no_network_and_no_download(model, start_load, empty_hub, tmp_path):
    from huggingface_hub.constants import HF_ASSETS_CACHE

    address, requests = empty_hub
    caches = {"HF_ASSETS_CACHE": HF_ASSETS_CACHE, "HF_HUB_CACHE": str(tmp_path)}
    output = start_load(model.model_name, HF_ENDPOINT=address, **caches).communicate()
    assert output == (f"{model.model_name}\n", "")
    assert requests == []


def test_after_a_killed_first_run_two_at_once_convert_once(folder, start_load, tmp_path):
    with start_load(str(folder)) as first:
        while not list(tmp_path.glob("cache/waypost/*.partial/weights.bin")):
            assert first.poll() is None, first.communicate()
            time.sleep(0.005)
        first.kill()

    both = [start_load(str(folder)) for _ in range(2)]
    outputs, progress = zip(*(process.communicate() for process in both), strict=True)
    assert outputs == (f"{folder}\n",) * 2
    assert "".join(progress).count("Converting") == 1
    assert not list(tmp_path.glob("cache/waypost/*.partial"))


def test_a_damaged_cache_names_what_to_delete(folder, tmp_path):
    local.load(str(folder))
    (graph,) = tmp_path.glob("cache/waypost/*/model.onnx")
    graph.write_bytes(b"damaged")
    with pytest.raises(SetupError, match="Delete") as raised:
        local.load(str(folder))
    assert str(graph.parent) in raised.value.message

    os.utime(folder / "config.json", (0, 0))  # A folder that has changed is converted anew.
    assert local.load(str(folder)).model_name == str(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", lambda _: b'{"model_type": "gpt2"}', "not of the SmolLM2 family"),
        ("config.json", lambda _: b"{", "Cannot convert"),
        ("tokenizer.json", lambda _: b'{"added_tokens": []}', "no ChatML markers"),
        ("model.safetensors", lambda start: start, "cut short"),
        ("model.safetensors", lambda _: b"version 1\noid sha256:0\n", "Git LFS pointer"),
    ],
)
def test_an_unusable_file_is_explained(folder, name, change, message):
    with (folder / name).open("rb") as file:
        content = change(file.read(100_000))
    (folder / name).unlink()
    (folder / name).write_bytes(content)
    with pytest.raises(SetupError, match=message):
        local.load(str(folder))
