import pytest

import shardwright as sw
from support.caches import ids_of, make_cache, numbered
from support.hub_repo import hub_repo


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    make_cache(tmp_path, numbered([600, 600], text_bytes=1000), block_bytes=20_000)
    with hub_repo(tmp_path) as repo:
        yield repo


def test_cache_on_the_hub_is_fetched_once_and_not_listed_for_each_block(hub, tmp_path):
    ds = sw.open_dataset(hub.url, storage_options=hub.options)
    assert ds[0]["id"] == 0
    assert ids_of(ds.shuffle()) == ids_of(sw.open_dataset(tmp_path).shuffle())
    assert hub.sent.total() < 1.05 * sum(part.stat().st_size for part in (tmp_path / "data").iterdir())
    assert max(count for path, count in hub.requests.items() if path.startswith("/api/")) == 1
