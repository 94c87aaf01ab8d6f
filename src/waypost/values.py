"""A run's data is JSON. Values take that form when produced, so live and resumed runs see the same thing."""

import dataclasses
import json
import math
from base64 import b64encode
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

from waypost.errors import InvalidInput

Json: TypeAlias = Any
Object: TypeAlias = dict[str, Any]

MAX_VALUE_BYTES = 16 * 2**20
MAX_DEPTH = 64

_TEXT = frozenset({str})
_LEAVES = frozenset({str, int, bool, type(None)})

_dumps = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode
_loads = json.JSONDecoder().raw_decode


def encode(value: Json) -> bytes:
    """Compact UTF-8. A lone surrogate, which UTF-8 cannot hold, comes out as its JSON escape."""
    return _dumps(value).encode("utf-8", "backslashreplace")


def decode(body: bytes) -> Json:
    """The inverse of `encode`."""
    return _loads(body.decode())[0]


def as_text(value: Json) -> str:
    """How a value reads in a prompt: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def canonical(value: Json) -> str:
    """Equal for equal values. Unlike `==`, it tells `true` from `1`."""
    return json.dumps(value, sort_keys=True)


def copy(value: Json) -> Json:
    """A copy that user code may change without changing the run."""
    if type(value) is dict:
        return {key: copy(item) for key, item in value.items()}
    if type(value) is list:
        return [copy(item) for item in value]
    return value


def normalise(value: object, what: str = "value") -> Json:
    """The JSON form of a Python value, or `InvalidInput` with the path of what has none."""
    kind = type(value)
    if value is None or kind is bool or (kind is int and -(2**63) < value < 2**63):  # type: ignore[operator]
        return value
    if kind is str and value.isascii() and len(value) < MAX_VALUE_BYTES // 6:  # type: ignore[attr-defined,arg-type]
        return value
    try:
        body = encode(value if _is_plain(value, 0) else _plain(value, what, 0))
    except ValueError as error:
        raise InvalidInput(f"{what} cannot be stored as JSON: {error}", code="not_json") from None
    if len(body) > MAX_VALUE_BYTES:
        raise InvalidInput(f"{what} is {len(body) / 2**20:.1f} MB; the limit is 16 MB.", code="too_large")
    return decode(body)


def _is_plain(value: Any, depth: int) -> bool:
    """Whether it is JSON already, which is much quicker to see than to make it so."""
    kind = type(value)
    if kind is float:
        return math.isfinite(value)
    if kind is dict and _TEXT.issuperset(map(type, value)):
        value = value.values()
    elif kind is not list:
        return kind in _LEAVES
    return depth < MAX_DEPTH and (
        _LEAVES.issuperset(map(type, value)) or all(_is_plain(item, depth + 1) for item in value)
    )


def _plain(value: Any, path: str, depth: int) -> Json:
    if isinstance(value, Enum):
        return _plain(value.value, path, depth)
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidInput(f"{path} is {value}, which JSON cannot hold.", code="not_json")
        return value
    if depth >= MAX_DEPTH:
        raise InvalidInput(f"{path[:200]} is nested more than {MAX_DEPTH} deep.", code="too_large")
    if isinstance(value, Mapping):
        keys = [as_text(_plain(key, path, depth + 1)) for key in value]
        if len(set(keys)) < len(keys):
            raise InvalidInput(f"{path} has two keys that are the same as text.", code="not_json")
        return {
            key: _plain(item, f"{path}.{key}", depth + 1)
            for key, item in zip(keys, value.values(), strict=True)
        }
    if isinstance(value, (list, tuple, set, frozenset)):
        items = [_plain(item, f"{path}[{i}]", depth + 1) for i, item in enumerate(value)]
        return items if isinstance(value, (list, tuple)) else sorted(items, key=_set_order)
    if isinstance(value, (bytes, bytearray)):
        return b64encode(value).decode()
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, (UUID, Decimal, PurePath)):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, path, depth)
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return _plain(value.model_dump(by_alias=True), path, depth)
    raise InvalidInput(f"{path} is a {type(value).__name__}, which has no JSON form.", code="not_json")


def _set_order(item: Json) -> tuple[int, Any]:
    if isinstance(item, (int, float)):
        return 0, item
    return (1, item) if isinstance(item, str) else (2, canonical(item))
