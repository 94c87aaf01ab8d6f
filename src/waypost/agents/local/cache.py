"""Download and convert a model once. A converted folder appears by one rename, so it is whole or absent."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import constants, hf_hub_download

from waypost.agents.local.network import Network
from waypost.errors import SetupError

FORMAT = 1  # Raise this whenever convert.py writes something else, so that older conversions are not used.


def open_network(source: Path | str) -> Network:
    """The network of a folder or of a name on Hugging Face. Once it is converted, nothing is fetched."""
    with _explained(f"Cannot convert the model {source}", "Check its files, and the free disk space."):
        folder = Path(constants.HF_ASSETS_CACHE, "waypost", _key(source))
        if not folder.exists():
            with _turn(folder):
                if not folder.exists():
                    _build(source, folder)
    with _explained(f"Cannot load the model {source}", f"Delete {folder} to have it converted again."):
        return Network(folder)


def _key(source: Path | str) -> str:
    identity = [FORMAT, str(source)]
    if isinstance(source, Path):
        files = sorted([*source.glob("*.json"), *source.glob("*.safetensors")])
        identity += [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return f"{Path(source).name}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]}"


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Hold the right to build `folder`. The system frees the lock of a process that dies."""
    lock = FileLock(f"{folder}.lock")
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        _tell("Waiting for another process that is preparing the model.")
        held = lock.acquire()
    with held:
        yield


def _build(source: Path | str, folder: Path) -> None:
    from waypost.agents.local.convert import convert  # Spares every later run the import of onnx.

    original = source if isinstance(source, Path) else _download(source)
    _tell(f"Converting {source} into {folder}. This happens once.")
    partial = Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    convert(original, partial)
    for path in partial.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    partial.rename(folder)


def _download(name: str) -> Path:
    from waypost.agents.local.convert import read_config

    _tell(f"Downloading {name} from Hugging Face.")
    advice = "Check the name and the connection, or give a folder that holds it, as local:FOLDER."
    with _explained(f"Cannot download the model {name}", advice):
        snapshot = Path(hf_hub_download(name, "config.json")).parent
        read_config(snapshot)  # Refuse another family before its weights are fetched.
        hf_hub_download(name, "tokenizer.json")
        return Path(hf_hub_download(name, "model.safetensors")).parent


@contextmanager
def _explained(failure: str, advice: str) -> Iterator[None]:
    """The hub's client, onnxruntime and the readers of a damaged file share no narrower kind of error."""
    try:
        yield
    except SetupError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise SetupError(f"{failure} ({type(error).__name__}: {cause}). {advice}") from error


def _tell(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
