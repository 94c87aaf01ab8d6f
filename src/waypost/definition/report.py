"""Problems and warnings, gathered with their places so that all are told at once."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from waypost.errors import suggest


class Place(NamedTuple):
    file: str
    path: str = ""
    """Within the file, as it is spelled there."""
    trail: tuple[str | int, ...] = ()
    """From the root workflow, whatever the spelling and whichever the files."""

    def at(self, key: str | int, step: str | None = None) -> "Place":
        path = f"{self.path}[{key}]" if isinstance(key, int) else f"{self.path}.{key[:200]}"
        return Place(self.file, path, (*self.trail, step or key))

    def tell(self, message: str) -> str:
        return ": ".join(filter(None, (self.file, self.path.removeprefix("."), message)))


@dataclass
class Report:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _compared: int = 0

    def problem(self, place: Place, message: str) -> None:
        self.problems.append(place.tell(message))

    def warn(self, place: Place, message: str) -> None:
        self.warnings.append(place.tell(message))

    def suggest(self, name: str, known: Collection[str]) -> str:
        """Hints stop after a while: thousands of wrong names among thousands would take minutes."""
        self._compared += len(known)
        return suggest(name, list(known)) if self._compared < 30_000 else ""
