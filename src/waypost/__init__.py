"""Durable multi-agent workflows. Names are imported on first use, so that `import waypost` is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "definition.builder": ["Agent"],
    "definition.when": ["when"],
    "definition.registry": ["Registry"],
    "definition.workflow": ["Workflow"],
    "engine.blocking": ["SyncEngine"],
    "engine.engine": ["Engine"],
    "engine.checkpoint_store": ["CheckpointStore"],
    "errors": [
        "Conflict", "DefinitionError", "InvalidInput", "NotFound", "SetupError", "StoreError",
        "TransientError", "WaypostError",
    ],
    "log.store": ["Listing", "Query", "Store"],
    "log.views": ["Checkpoint", "Event", "Page", "Request", "Run", "RunSummary", "Session", "Visit"],
    "runtime.context": ["Context"],
}  # fmt: skip
_MODULES = {name: module for module, names in _HOMES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'waypost' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"waypost.{_MODULES[name]}"), name)
        return value
