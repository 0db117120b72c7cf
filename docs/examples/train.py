"""Train a tiny language model on a cache of tokens, and resume on any number of ranks.

torchrun --nproc-per-node=2 train.py cache/tokens runs/demo    # kill it at any time
torchrun --nproc-per-node=3 train.py cache/tokens runs/demo    # goes on with the next row
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy

import shardwright as sw

SAVE_EVERY = 10


def save(path, **state):
    """One file for the model and the loader, replaced whole, so that the two always agree."""
    if dist.get_rank() == 0:
        torch.save(state, draft := path.with_suffix(".draft"))
        draft.replace(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache")
    parser.add_argument("run", type=Path, help="a folder for the checkpoint")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--vocab-size", type=int, default=50257)
    parser.add_argument("--log-column", help="log this column of every row that a rank trains on")
    parser.add_argument("--init-method", default="env://", help="how the ranks find each other")
    args = parser.parse_args()
    args.run.mkdir(parents=True, exist_ok=True)
    checkpoint = args.run / "checkpoint.pt"

    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", args.init_method, rank=rank, world_size=world_size)
    loader = sw.Loader(
        sw.open_dataset(args.cache).shuffle(seed=0), batch_size=4, format="torch", pad_ranks=False
    )
    layers = torch.nn.Embedding(args.vocab_size, 16), torch.nn.Linear(16, args.vocab_size)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        step = saved["step"]

    for _ in range(loader.state_dict()["epoch"], args.epochs):
        for batch in loader:
            # Labels are not shifted: the token at each position predicts the label at the next.
            logits, labels = model(batch["input_ids"][:, :-1]), batch["labels"][:, 1:]
            # Summed and then divided, since a rank's last batch may be empty.
            loss = cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")
            optimizer.zero_grad()
            (loss / (labels != -100).sum().clamp(min=1)).backward()
            step += 1
            if args.log_column:
                with open(args.run / f"rank-{rank}.jsonl", "a") as log:
                    print(json.dumps({"step": step, "rows": batch[args.log_column].tolist()}), file=log)
            optimizer.step()
            if step % SAVE_EVERY == 0:
                dist.barrier()
                save(checkpoint, model=model.state_dict(), loader=loader.state_dict(), step=step)
        save(checkpoint, model=model.state_dict(), loader=loader.state_dict(), step=step)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
