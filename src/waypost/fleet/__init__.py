"""Getting due runs to drivers."""

from waypost.errors import InvalidInput
from waypost.log.store import Store
from waypost.runtime.dispatch import Dispatcher


def open_dispatcher(url: str, store: Store) -> Dispatcher:
    """The dispatcher that `--dispatcher` names. Nothing is touched until it is opened."""
    if url == "local":
        return Dispatcher()
    raise InvalidInput(
        "The dispatcher must be local, pgqueuer or temporal://host:7233/namespace.", code="invalid_dispatcher"
    )
