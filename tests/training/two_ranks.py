"""Trains with each framework on two CPU processes, and writes what each rank saw to `<rank>.json`.

test_two_ranks.py starts this once. It forks after the imports, which cost more than the training.
"""

import json
import multiprocessing
import os
import sys
import traceback
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import shardwright as sw

BATCH, EPOCHS = 2, 3
# With 8 steps an epoch: within the first, at its end, and within the second.
STOPS = (3, 8, 11)


def llama(steps):
    """A model that notes each batch in `steps`. Nothing here changes its weights, so losses compare."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=100, initializer_range=0.5, **sizes))

    def note(module, args, inputs, output):
        tokens = inputs.get("num_items_in_batch", (inputs["labels"] != -100).sum())
        rows = (inputs["input_ids"][:, 0] - 50).tolist()
        steps.append(
            {"rows": rows, "labels": inputs["labels"].tolist(), "loss": (output.loss * tokens).item()}
        )

    if steps is not None:
        model.register_forward_hook(note, with_kwargs=True)
    return model


def unpacked_losses(ds):
    """Each row's summed loss, with each of its documents put through the model alone."""
    model, losses = llama(None), []
    for row in ds:
        ids, masks = (
            torch.tensor(row[name]).split(row["seq_lengths"]) for name in ("input_ids", "assistant_masks")
        )
        losses.append(0.0)
        for document, mask in zip(ids, masks, strict=True):
            logits = model(document[None]).logits[0, :-1]
            each = torch.nn.functional.cross_entropy(logits, document[1:], reduction="none")
            losses[-1] += (each * mask[1:]).sum().item()
    return losses


def with_trainer(rows, collator, folder, stop=None, **options):
    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        per_device_train_batch_size=BATCH,
        num_train_epochs=EPOCHS,
        learning_rate=0,
        save_steps=1000 if stop else 1,
        disable_tqdm=True,
        **options,
    )
    trainer = Trainer(llama(steps := []), arguments, train_dataset=rows, data_collator=collator)
    trainer.train(resume_from_checkpoint=stop and f"{folder}/checkpoint-{stop}")
    return steps


def with_accelerate(ds, folder, stop=None):
    accelerator, model = Accelerator(cpu=True), llama(steps := [])
    optimizer = torch.optim.SGD(model.parameters(), 0)
    model, optimizer, loader = accelerator.prepare(model, optimizer, ds.to_dataloader(BATCH, num_workers=1))
    accelerator.register_for_checkpointing(loader)
    if stop:
        accelerator.load_state(f"{folder}/{stop}")
    for _ in range(loader.state_dict()["epoch"], EPOCHS):
        for batch in loader:
            accelerator.backward(model(**batch, use_cache=False).loss)
            optimizer.step()
            if not stop and len(steps) in STOPS:
                accelerator.save_state(f"{folder}/{len(steps)}")
    accelerator.wait_for_everyone()
    return steps


class Module(lightning.LightningModule):
    def __init__(self, steps):
        super().__init__()
        self.model = llama(steps)

    def training_step(self, batch):
        return self.model(**batch, use_cache=False).loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def with_lightning(loader, folder, stop=None):
    saver = ModelCheckpoint(folder, "{step}", every_n_train_steps=1000 if stop else 1, save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=EPOCHS, callbacks=saver, **quiet)
    trainer.fit(Module(steps := []), loader, ckpt_path=stop and f"{folder}/step={stop}.ckpt")
    return steps


def prepared_rows(rows, dispatch, **options):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    try:
        loader = accelerator.prepare(DataLoader(rows, batch_size=BATCH, **options))
        return {"len": len(loader), "rows": [row for batch in loader for row in batch["id"].tolist()]}
    except sw.ShardwrightError as error:
        return {"error": str(error)}


def split_batches(numbers):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(split_batches=True))
    try:
        accelerator.prepare(numbers.to_dataloader(BATCH))
    except sw.ShardwrightError as error:
        return str(error)
    return ""


def uneven_epoch(numbers):
    """13 rows, so that rank 1 has none of its own in the last step."""
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    loader, rows, synced = accelerator.prepare(numbers.take(13).to_dataloader(BATCH)), [], []
    for batch in loader:
        with accelerator.accumulate():
            synced.append(accelerator.sync_gradients)
        rows += accelerator.gather_for_metrics(batch["id"].tolist())
    return {"rows": rows, "synced": synced}


def skipped_batches(numbers):
    loader = Accelerator(cpu=True).prepare(numbers.shuffle().to_dataloader(BATCH))
    whole = [[batch["id"].tolist() for batch in loader] for _ in range(2)]
    loader.set_epoch(0)
    resumed = [[batch["id"].tolist() for batch in each] for each in (skip_first_batches(loader, 3), loader)]
    return {"whole": whole, "resumed": resumed}


def run(rank, folder):
    torch.set_num_threads(1)
    ds, numbers = sw.open_dataset(f"{folder}/chats"), sw.open_dataset(f"{folder}/numbers")
    # What Lightning's launcher gives the script when it runs it again. The first process has nothing.
    if rank:
        os.environ.update(LOCAL_RANK="1", NODE_RANK="0", WORLD_SIZE="2")
    early = {
        "lightning": [ds.shuffle().to_dataloader(BATCH) for _ in range(1 + len(STOPS))],
        "lightning_loader": [sw.Loader(ds.shuffle(), BATCH, format="torch") for _ in range(1 + len(STOPS))],
    }
    seen = {"early_lengths": [len(loaders[0]) for loaders in early.values()]}
    # The ranks meet through a file, since torch's TCP store listens on every interface.
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
    for name, loaders in early.items():
        seen[name] = [
            with_lightning(loader, f"{folder}/{name}", stop)
            for loader, stop in zip(loaders, (None, *STOPS), strict=True)
        ]

    os.environ.update(RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    seen["accelerate"] = [
        with_accelerate(ds.shuffle(), f"{folder}/accelerate", stop) for stop in (None, *STOPS)
    ]
    seen["to_torch"] = {
        "dispatched": prepared_rows(numbers.to_torch(), None),
        "sharded": prepared_rows(numbers.to_torch(), False),
        "in_workers": prepared_rows(numbers.to_torch(), None, num_workers=1),
        "own_ranks": prepared_rows(numbers.to_torch(rank, 2), None),
    }
    seen["split_batches"] = split_batches(numbers)
    seen["uneven"], seen["skipped"] = uneven_epoch(numbers), skipped_batches(numbers)
    seen["trainer"] = [
        with_trainer(ds.for_model(), ds.collator(), f"{folder}/trainer", stop) for stop in (None, *STOPS)
    ]
    streamed = {"remove_unused_columns": False, "save_strategy": "no"}
    seen["trainer_to_torch"] = [with_trainer(ds.shuffle().to_torch(), ds.collator(), folder, **streamed)]
    seen["unpacked_losses"] = unpacked_losses(ds)
    Path(folder, f"{rank}.json").write_text(json.dumps(seen))


def run_or_exit(rank, folder):
    try:
        run(rank, folder)
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # At once, which frees the other rank from its wait.


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_or_exit, args=(rank, sys.argv[1])) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    os._exit(any(process.exitcode for process in ranks))
