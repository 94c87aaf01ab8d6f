import pytest

from waypost.stores import open_store
from waypost.testing import StoreConformance


class TestSQLite(StoreConformance):
    @pytest.fixture
    def store(self, sqlite_url):
        return open_store(sqlite_url)
