import pytest

from waypost.stores.memory import MemoryStore
from waypost.testing import StoreConformance


class TestMemory(StoreConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()
