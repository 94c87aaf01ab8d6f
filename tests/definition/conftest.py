import json

import pytest

from waypost import Workflow


@pytest.fixture
def save(tmp_path):
    def save(content, name="workflow.json"):
        if isinstance(content, dict):
            content = json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def load(save):
    return lambda *args: Workflow.load(save(*args))
