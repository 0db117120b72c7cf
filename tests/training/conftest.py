import pytest


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """Each test is the only process of its training job."""
    for name in "RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE":
        monkeypatch.delenv(name, raising=False)
