"""Lightning's epochs and checkpoints, on one process."""

import pytest

import shardwright as sw
from support.caches import make_cache, numbered

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")

pytestmark = [pytest.mark.xdist_group("training"), pytest.mark.filterwarnings("ignore")]

WAYS = {
    "to_dataloader": lambda ds, size=4: ds.to_dataloader(size),
    "Loader": lambda ds, size=4: sw.Loader(ds, size, format="torch"),
}
both_ways = pytest.mark.parametrize("make", WAYS.values(), ids=WAYS)


class Module(lightning.LightningModule):
    def __init__(self, estimate=False):
        super().__init__()
        self.weight, self.estimate = torch.nn.Parameter(torch.zeros(())), estimate
        self.batches, self.validated = [], []

    def training_step(self, batch):
        self.batches.append(batch["id"].tolist())
        return self.weight * 1

    def validation_step(self, batch):
        self.validated += batch["id"].tolist()

    def predict_step(self, batch):
        return batch["id"].tolist()

    def configure_optimizers(self):
        if self.estimate:
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0)


def trainer_of(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu", enable_checkpointing="callbacks" in options, **quiet, **options
    )


def fit(loader, checkpoint=None, module=None, validation=None, **options):
    trainer_of(**options).fit(module := module or Module(), loader, validation, ckpt_path=checkpoint)
    return module.batches


def saver(folder, **when):
    return lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)


def epochs_of(ds, count, limit=None):
    loader = sw.Loader(ds, 4)
    return [batch["id"] for _ in range(count) for batch in list(loader)[:limit]]


@pytest.fixture
def ds(tmp_path):
    """6 batches, of which the last is short."""
    return sw.open_dataset(make_cache(tmp_path / "cache", numbered([22]))).select_columns("id").shuffle()


@both_ways
@pytest.mark.parametrize("end", [{"max_epochs": 3}, {"max_steps": 18}], ids=str)
@pytest.mark.parametrize("when", [{"every_n_train_steps": 2}, {"save_on_train_epoch_end": True}], ids=str)
def test_every_checkpoint_resumes_with_the_unbroken_runs_batches(ds, tmp_path, make, end, when):
    whole = epochs_of(ds, 3)
    assert fit(make(ds), callbacks=saver(tmp_path, **when), **end) == whole
    for step in (2, 6, 8, 12) if "every_n_train_steps" in when else (6, 12):
        assert fit(make(ds), tmp_path / f"step={step}.ckpt", **end) == whole[step:], step


@both_ways
def test_checkpoints_around_validation_resume_exactly(ds, tmp_path, make):
    options = {"max_epochs": 2, "val_check_interval": 3, "num_sanity_val_steps": 1}
    whole, module = epochs_of(ds, 2), Module()
    assert fit(make(ds), None, module, make(ds.take(8)), callbacks=saver(tmp_path), **options) == whole
    assert module.validated == ds[:4]["id"] + ds[:8]["id"] * 4
    for step in 3, 6, 9:
        assert (
            fit(make(ds), tmp_path / f"step={step}.ckpt", None, make(ds.take(8)), **options) == whole[step:]
        )


@both_ways
@pytest.mark.parametrize("endless", [False, True])
def test_run_that_max_steps_ended_goes_on_where_it_stood(ds, tmp_path, make, endless):
    ds = ds.repeat() if endless else ds
    whole, checkpoint, seen = fit(make(ds), max_steps=16), None, []
    for steps in 4, 6, 9, 16:
        (trainer := trainer_of(max_steps=steps)).fit(module := Module(), make(ds), ckpt_path=checkpoint)
        trainer.save_checkpoint(checkpoint := tmp_path / f"{steps}.ckpt")
        seen += module.batches
    assert seen == whole


@both_ways
def test_estimating_the_steps_does_not_lose_the_state(ds, tmp_path, make):
    whole = fit(make(ds), max_epochs=2, callbacks=saver(tmp_path, every_n_train_steps=2))
    for step in 2, 6, 8:
        assert (
            fit(make(ds), tmp_path / f"step={step}.ckpt", Module(estimate=True), max_epochs=2) == whole[step:]
        )


@both_ways
def test_limited_epochs_do_not_repeat_the_same_rows(ds, tmp_path, make):
    options, whole = {"max_epochs": 3, "limit_train_batches": 2}, epochs_of(ds, 3, limit=2)
    assert fit(make(ds), callbacks=saver(tmp_path, every_n_train_steps=1), **options) == whole
    for step in 1, 2, 3:
        assert fit(make(ds), tmp_path / f"step={step}.ckpt", **options) == whole[step:]


@both_ways
def test_loader_made_anew_for_each_epoch_is_reshuffled(ds, make):
    module = Module()
    module.train_dataloader = lambda: make(ds)
    assert fit(None, None, module, max_epochs=3, reload_dataloaders_every_n_epochs=1) == epochs_of(ds, 3)


@both_ways
def test_own_epoch_and_own_state_are_not_overruled(ds, make):
    (loader := make(ds)).set_epoch(2)
    assert fit(loader, max_epochs=1) == epochs_of(ds, 3)[12:]
    next(iter(saved := make(ds)))
    (loader := make(ds)).load_state_dict(saved.state_dict())
    assert fit(loader, max_epochs=2) == epochs_of(ds, 2)[1:]


@pytest.mark.parametrize("step", [0, 2])
def test_batch_that_an_exception_cut_short_is_trained_on_after_resuming(ds, tmp_path, step):
    def interrupt(batch, number):
        if number == step:
            raise InterruptedError

    module, rescue = Module(), lightning.pytorch.callbacks.OnExceptionCheckpoint(tmp_path)
    module.on_train_batch_start = interrupt
    with pytest.raises(InterruptedError):
        fit(ds.to_dataloader(4), None, module, max_epochs=2, callbacks=rescue, default_root_dir=tmp_path)
    resumed = fit(ds.to_dataloader(4), tmp_path / "on_exception.ckpt", max_epochs=2)
    assert module.batches + resumed == epochs_of(ds, 2)


def test_loader_that_has_trained_before_follows_the_checkpoint(ds, tmp_path):
    whole = fit(loader := ds.to_dataloader(4), max_epochs=3, callbacks=saver(tmp_path))
    assert fit(loader, tmp_path / "step=6.ckpt", max_epochs=3) == whole[6:]


def test_resuming_with_larger_steps_that_would_cut_the_epoch_is_refused(ds, tmp_path):
    fit(ds.to_dataloader(4), max_steps=2, callbacks=saver(tmp_path, every_n_train_steps=2))
    with pytest.raises(sw.ShardwrightError, match="same number of rows"):
        fit(ds.to_dataloader(8), tmp_path / "step=2.ckpt", max_epochs=1)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}])
def test_rows_of_to_torch_are_reshuffled_each_epoch(ds, workers):
    assert fit(torch.utils.data.DataLoader(ds.to_torch(), 4, **workers), max_epochs=3) == epochs_of(ds, 3)


def test_predict_can_copy_the_dataloader(ds):
    assert trainer_of().predict(Module(), ds.to_dataloader(4)) == epochs_of(ds, 1)
