"""Which files are spread, and the load that the shards of each one share. See `shard.portions`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from shardwright.cache.layout import digest, record_path
from shardwright.coordinator.dispatch import piece_key
from shardwright.coordinator.inventory import Inventory
from shardwright.coordinator.plan import Plan
from shardwright.coordinator.units import Unit
from shardwright.shard.feeds import SourceFeed
from shardwright.shard.portions import LoadFeed, Portion, portion_of, portion_record
from shardwright.shard.records import Record
from shardwright.shard.stages import Stage
from shardwright.sources.cutting import cut_into_portions
from shardwright.sources.piece import Piece

LOAD_STAGE = Stage({}, is_first=True, is_last=True, key="load for portions")


def spread(plan: Plan, pieces: Sequence[Piece], inventory: Inventory) -> list[Piece]:
    """These pieces, with portions in place of the files that are spread.

    A file keeps the form in which its slow steps have finished work, whatever was added beside it since.
    """
    if not plan.slow_steps:
        return list(pieces)
    stage = plan.stages[0]
    stage_keys = [stage.key, stage.released_key, *stage.checkpoint_keys().values()]
    # Otherwise what is stored of a whole file is from a job that had only quick steps.
    may_stay_whole = any(step.is_slow for step in stage.steps.values()) or any(
        name in plan.ledger.settings for name in plan.slow_steps if plan.ledger
    )

    def has_work(piece: Piece) -> bool:
        return any(inventory.has(digest(key, piece_key(plan, piece))) for key in stage_keys)

    def cut(piece: Piece) -> list[Piece]:
        portions = cut_into_portions(piece.file, plan.job.source, plan.job.run.shard_size)
        if not portions or has_work(portions[0]):
            return portions
        stays_whole = not plan.is_worth_spreading(piece.file) or (may_stay_whole and has_work(piece))
        return [] if stays_whole else portions

    return [new for piece in pieces for new in (piece.count == 1 and cut(piece)) or [piece]]


@dataclass(eq=False)
class FileLoad:
    """The stored rows of a spread file. They are made when one of its `units` has to be built."""

    key: str
    feed: LoadFeed
    units: list[Unit]
    inventory: Inventory = field(repr=False)
    record: Record | None = None

    def portion(self, unit: Unit) -> Portion:
        assert self.record is not None
        return portion_of(self.record, _feed(unit))

    def take(self, record: Record) -> None:
        self.record = record
        if record.file_rejected:
            self.units[0].record = record
            return
        self.inventory.obsolete.add(record_path(self.key))
        self.inventory.obsolete.update(part.path for out in record.outputs.values() for part in out.parts)
        self.forget_other_rows(record.loaded_lines)
        for unit in self.units:
            if unit.record is None:
                # As if it had looked at its types, so that they settle before any step runs.
                read = portion_record(record, _feed(unit))
                unit.record = Record(
                    unit.key,
                    read.typings,
                    source_checksum=read.source_checksum,
                    rows_read=read.rows_read,
                    complete=False,
                )

    def forget_other_rows(self, loaded_lines: str) -> None:
        """Portions of a load that set other rows aside would lose or double rows among these."""
        for unit in self.units:
            if any(record.loaded_lines != loaded_lines for record in _stored_work(unit)):
                unit.record, unit.checkpoints = None, {}


def find_loads(plan: Plan, units: Sequence[Unit], inventory: Inventory) -> list[FileLoad]:
    """For the units of a first stage, which have their finished work. Some may lose it."""
    portions = [unit for unit in units if _feed(unit).piece.is_portion]
    starts = [number for number, unit in enumerate(portions) if _feed(unit).piece.index == 0]
    loads = []
    for start in starts:
        piece = _feed(portions[start]).piece
        # Only a run that skips bad rows stores their text.
        key = digest(LOAD_STAGE.key, piece_key(plan, piece.whole), plan.job.run.on_bad_row)
        feed = LoadFeed(piece.whole, plan.portable_source, has_steps=True)
        loads.append(FileLoad(key, feed, portions[start : start + piece.count], inventory))
    for load, record in zip(loads, inventory.find([load.key for load in loads]), strict=True):
        for unit in load.units:
            unit.load_key = load.key
        if record:
            load.take(record)
        elif stored := [record for unit in load.units for record in _stored_work(unit)]:
            load.forget_other_rows(stored[0].loaded_lines)
    return loads


def _feed(unit: Unit) -> SourceFeed:
    assert isinstance(unit.feed, SourceFeed)
    return unit.feed


def _stored_work(unit: Unit) -> list[Record]:
    return [record for record in [unit.record, *unit.checkpoints.values()] if record and record.complete]
