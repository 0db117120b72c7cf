"""Changing the mixture between two runs of Lightning, which loads a loader's state itself."""

from functools import partial

import pytest

import shardwright as sw
from support.caches import make_cache, numbered

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")

pytestmark = [pytest.mark.xdist_group("training"), pytest.mark.filterwarnings("ignore")]


class Recorder(lightning.LightningModule):
    def __init__(self, seen, checkpoint, fail_at):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen, self.checkpoint, self.fail_at = seen, checkpoint, fail_at

    def training_step(self, batch):
        if self.global_step == self.fail_at:
            self.trainer.save_checkpoint(self.checkpoint)
            raise InterruptedError
        self.seen += batch["id"].tolist()
        return self.weight * 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def test_remix_loses_no_row_even_from_a_checkpoint_within_a_step(tmp_path):
    path = make_cache(tmp_path / "cache", {"a": numbered([99]), "b": numbered([99], first=1000)})
    sources = [sw.open_dataset(path, split, columns=["id"]).repeat() for split in "ab"]
    seen, checkpoint = [], tmp_path / "last.ckpt"

    def fit(weights, steps, fail_at=None):
        loader = sw.interleave(sources, weights).to_dataloader(4)
        loader.load_state_dict = partial(loader.load_state_dict, remix=True)
        trainer = lightning.Trainer(accelerator="cpu", max_steps=steps, barebones=True)
        trainer.fit(Recorder(seen, checkpoint, fail_at), loader, ckpt_path=checkpoint if seen else None)
        trainer.save_checkpoint(checkpoint)

    fit([9, 1], 4)
    with pytest.raises(InterruptedError):
        fit([1, 3], 9, fail_at=7)
    with pytest.raises(sw.ShardwrightError, match="within a step"):
        fit([1, 1], 9)
    fit([1, 3], 9)
    fit([1, 1], 12)
    first = [row for row in seen if row < 1000]
    assert first == list(range(len(first)))
    assert [row - 1000 for row in seen if row >= 1000] == list(range(48 - len(first)))
