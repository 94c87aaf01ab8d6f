"""Lengths of time as people write them. Inside Waypost they are seconds, exact to the microsecond."""

import re
from datetime import timedelta

from waypost.errors import InvalidInput

_DAY = 86_400
_LONGEST = 36_500 * _DAY
_SECONDS = {"w": 7 * _DAY, "d": _DAY, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


def _units(*names: str) -> str:
    return "".join(rf"(?:(?P<{name}>\d+(?:\.\d+)?) ?{name} ?)?" for name in names)


_FORMS = [
    r"(?:(?P<d>\d+)\.)?(?P<h>\d+):(?P<m>[0-5]?\d):(?P<s>[0-5]?\d(?:\.\d+)?)",
    rf"p{_units('w', 'd')}(?:t{_units('h', 'm', 's')})?",
    _units(*_SECONDS),
    r"(?P<s>\d+(?:\.\d+)?)",
]


def parse_duration(value: object) -> float:
    """Seconds from a number, a `timedelta`, or text such as `00:00:30`, `PT30S` or `1h30m`."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str) and len(value) < 64:
        found = next(filter(None, (re.fullmatch(form, value.strip().lower()) for form in _FORMS)), None)
        if found and found.lastgroup:
            value = sum(float(count) * _SECONDS[unit] for unit, count in found.groupdict("0").items())
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise InvalidInput(
            f"{value!r:.80} is not a duration. Write it as 30s, 5m, 2h, 3d, 00:00:30, PT30S, or seconds."
        )
    if not 0 <= value <= _LONGEST:
        raise InvalidInput("A duration lies between 0 and 100 years.")
    return round(float(value), 6)


def format_duration(seconds: float) -> str:
    """`[d.]hh:mm:ss[.f]`"""
    span = timedelta(seconds=seconds)
    days = f"{span.days}." if span.days else ""
    fraction = f".{span.microseconds:06}".rstrip("0") if span.microseconds else ""
    return f"{days}{span.seconds // 3600:02}:{span.seconds // 60 % 60:02}:{span.seconds % 60:02}{fraction}"
