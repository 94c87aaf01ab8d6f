"""For your own tests: a model that follows a script, and a suite that checks a store."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from waypost.testing.conformance import StoreConformance
    from waypost.testing.scripted import ScriptedModel

__all__ = ["ScriptedModel", "StoreConformance"]

_MODULES = {"ScriptedModel": "scripted", "StoreConformance": "conformance"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
