import pytest

from support.world import World
from waypost.log import clock


@pytest.fixture
async def w(sqlite_url):
    yield (world := World(sqlite_url))
    await world.close()


@pytest.fixture
def later(monkeypatch):
    """Moves the wall clock by so many seconds."""

    def move(seconds):
        now = clock.now
        monkeypatch.setattr(clock, "now", lambda: now() + seconds)

    return move
