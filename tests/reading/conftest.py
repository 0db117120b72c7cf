import pytest


@pytest.fixture(autouse=True)
def alone(monkeypatch, tmp_path_factory):
    """Each test is rank 0 of 1, on a node that has fetched nothing."""
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    monkeypatch.setenv("SHARDWRIGHT_BLOCK_CACHE", str(folder := tmp_path_factory.mktemp("blocks")))
    return folder
