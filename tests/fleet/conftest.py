import pytest

from support import fleet_app, services
from support.fleet import fleet_on
from waypost.fleet.sweep import Sweep


class Restartable(services.Postgres):
    """Only the server crashes, never the machine, and recovery would flush every file of every database."""

    def command(self):
        return [*super().command(), "-c", "fsync=off"]


@pytest.fixture(scope="session")
def database():
    with Restartable() as server:
        yield server


@pytest.fixture
def postgres_url(database):
    """One database for all: making and removing one for each test takes longer than most tests."""
    database.sql("DROP SCHEMA IF EXISTS waypost CASCADE")
    return database.url("postgres")


@pytest.fixture(params=["local", "pgqueuer", "temporal"])
def dispatcher(request):
    return request.getfixturevalue("temporal_url") if request.param == "temporal" else request.param


@pytest.fixture
async def fleet(postgres_url, dispatcher, tmp_path):
    async with fleet_on(postgres_url, dispatcher, tmp_path) as fleet:
        yield fleet


@pytest.fixture
def no_sweep(monkeypatch):
    """Whatever this process's workers then do, their dispatcher brought."""
    monkeypatch.setattr(Sweep, "once", fleet_app.no_sweep)


@pytest.fixture
def engine_delivers(fleet, request):
    """The sweep is off, unless the dispatcher is the local one, which relies on it."""
    if fleet.dispatcher != "local":
        request.getfixturevalue("no_sweep")
