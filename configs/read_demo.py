"""Read what demo.yaml built, as the first of two training ranks would."""

from pathlib import Path

import shardwright as sw

reviews = sw.open_dataset(Path(__file__).parent / "cache/demo", split="train").shuffle(seed=0)
loader = sw.Loader(reviews, batch_size=4, rank=0, world_size=2)
print(f"\n{len(reviews)} rows make {len(loader)} batches for each of 2 ranks:")
for batch in loader:
    print(" ", batch["id"], batch["text"][0])
