"""The embedded model: a small chat model on this machine's CPU, for trying Waypost out."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from waypost.errors import SetupError, needs_extra

if TYPE_CHECKING:
    from pydantic_ai.models import Model

__all__ = ["check", "load"]

_PUBLISHER = "HuggingFaceTB"
_DEFAULT = "SmolLM2-360M-Instruct"
_PACKAGES = ("filelock", "huggingface_hub", "llguidance", "numpy", "onnx", "onnxruntime")
_HUB_NAME = re.compile(r"(?!.*(--|\.\.))(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(?<![.-])", re.ASCII)


def check(name: str | None) -> None:
    """Raise `SetupError` if the model cannot be loaded, as far as is known without network or imports."""
    with needs_extra("local", "The embedded model"):
        if missing := [package for package in _PACKAGES if find_spec(package) is None]:
            raise ImportError(f"Not installed: {', '.join(missing)}")
    _source(name)


def load(name: str | None) -> "Model":
    """Load the model, which the first call on a machine downloads and converts. This blocks."""
    check(name)
    # Both libraries read these once, when they are imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with needs_extra("local", "The embedded model"):
        from waypost.agents.local.cache import open_network
        from waypost.agents.local.model import LocalModel
    source = _source(name)
    return LocalModel(str(source), open_network(source))


def _source(name: str | None) -> Path | str:
    """The folder, or else the full name on Hugging Face, that `name` stands for."""
    if not name:
        return f"{_PUBLISHER}/{_DEFAULT}"
    if os.path.isdir(path := os.path.expanduser(name)):
        folder = Path(path).resolve()
        for pattern in ("config.json", "tokenizer.json", "*.safetensors"):
            if not any(folder.glob(pattern)):
                raise SetupError(f"The folder {name!r} does not hold a model: it has no {pattern}.")
        return folder
    if not _HUB_NAME.fullmatch(name):
        raise SetupError(
            f"{name[:200]!r} is neither a folder nor the name of a model on Hugging Face."
            " Use local, local:SmolLM2-135M-Instruct or local:FOLDER."
        )
    return name if "/" in name else f"{_PUBLISHER}/{name}"
