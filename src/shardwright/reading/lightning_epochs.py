"""Where a loader's pass begins when Lightning trains on it.

Lightning never calls `set_epoch`, may leave a pass early, and counts an epoch's batches itself. Its
number for the epoch is one too high after some checkpoints, so a loaded state counts for more.
"""

from __future__ import annotations

from typing import Any

from shardwright.reading.arguments import ArgumentError
from shardwright.reading.framework_compat import lightning_batches_done
from shardwright.reading.rank_batches import RankBatches

# Without a length Lightning reads a batch ahead, and a checkpoint's state would count that as trained on.
ENDLESS_STEPS = 2**31 - 1


def resumed_start(trainer: Any, loaded: RankBatches, epoch_steps: int) -> int | None:
    """The position from which a checkpoint's state goes on, or None if its epoch is over."""
    done, limit = lightning_batches_done(trainer), trainer.num_training_batches
    taken = -(-loaded.start // loaded.step_rows)
    if not done and (not loaded.steps or limit <= taken):
        return None
    if taken == done + 1 and loaded.start in (taken * loaded.step_rows, loaded.order.end):
        return done * loaded.step_rows  # It was saved within a step, which Lightning does again.
    if limit == epoch_steps != ENDLESS_STEPS and done + loaded.steps > limit:
        raise ArgumentError(
            f"Lightning would end this epoch after {max(0, limit - done)} more batches, and its rows need "
            f"{loaded.steps}. Resume with the same number of rows in a step (devices times batch_size), or "
            "from a checkpoint at an epoch's end."
        )
    return loaded.start
