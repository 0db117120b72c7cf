"""Run a stage until every shard has been built on the types that all of them settle on.

Types are inferred after the source and after each map. They settle in that order, since what a
map returns may depend on the types that it is given. Clean data needs one round: each shard's own
types turn out to be the final ones.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NoReturn

import msgspec
import pyarrow as pa

from shardwright.columns.convert import can_widen
from shardwright.columns.shape import Shape, schema_of
from shardwright.columns.type_names import decode_schema, encode_schema
from shardwright.coordinator.dispatch import Dispatcher, ShardFailure
from shardwright.coordinator.reject_limits import RejectLimits
from shardwright.coordinator.rounds import Round, Rounds
from shardwright.coordinator.spreading import LOAD_STAGE, FileLoad
from shardwright.coordinator.units import Shard, Unit
from shardwright.errors import ShardwrightError, StepError, TooManyBadRows, printable
from shardwright.job.units import counted
from shardwright.shard.checkpoints import Resume, ShardCheckpoints
from shardwright.shard.generated_feed import GeneratedFeed
from shardwright.shard.inference import SchemaOf, schema_digest
from shardwright.shard.records import Record, Typing, Unsettled
from shardwright.shard.shard_task import ShardTask
from shardwright.shard.side_tasks import WidenTask
from shardwright.shard.stages import Stage
from shardwright.shard.task import Outcome, Task
from shardwright.sources.reader import check_settled, source_schema
from shardwright.steps.user.map import Map

# In a merged shape, a line is the unit's number times this, plus the line within the unit.
UNIT_STRIDE = 1 << 40
_ROUNDS_PER_INFERENCE = 4
_MANY_UNITS = 200
# With less than this left to look at, the error itself follows soon enough.
_QUICK_LOOK_BYTES = 1 << 30


class Settling:
    def __init__(
        self,
        stage: Stage,
        units: Sequence[Unit],
        shards: Sequence[Shard],
        dispatcher: Dispatcher,
        loads: Sequence[FileLoad],
    ) -> None:
        self._stage, self._units, self._dispatcher = stage, units, dispatcher
        self._loads = {unit: load for load in loads for unit in load.units}
        self._limits = RejectLimits(stage, units, shards, dispatcher)
        source = dispatcher.plan.job.source
        self._schema_of: list[SchemaOf] = [schema_of] * stage.inferences
        if stage.is_first:
            self._schema_of[0] = partial(source_schema, source=source)
        # Of the inferences that are settled.
        self.shapes: list[Shape] = []
        self._digests: list[str] = []
        # Failures that stand unless the types before them change.
        self._faults: dict[Unit, Unsettled] = {}
        self._inspect_only: int | None = None
        self._assumed: list[Shape] = []
        self._assumed_digests: list[str] = []
        self._assumed_is_stale = False
        self._merge_due = 0.0

    def rounds(self) -> Rounds:
        """Leaves a complete record in every unit."""
        inferences = self._stage.inferences
        for _ in range(_ROUNDS_PER_INFERENCE * (inferences + 1)):
            if self._stage.is_first:
                self._drop_bad_files()
            if self._widened_again():
                self._faults.clear()
            # Also before the types settle, which is of no use if no file could be read.
            self._limits.recount(self._agrees)
            while len(self.shapes) < inferences and not self._lacking():
                self._settle_next()
            self._limits.recount(self._agrees)
            self._inspect_only = self._limits.check(len(self.shapes))
            if not (todo := self._lacking()):
                return
            yield self._round(todo)
        raise StepError("a map gives other columns each time it is run on the same rows")

    def _agrees(self, record: Record, inferences: int | None = None) -> bool:
        pairs = zip(record.typings[:inferences], self._digests, strict=False)
        return all(typing.assumed in ("", digest) for typing, digest in pairs)

    def _lacking(self) -> list[Unit]:
        """The units that have not reached the next inference, or the end, on the settled types."""
        settled = len(self.shapes)

        def has_reached(record: Record | None) -> bool:
            return bool(
                record and (record.complete or len(record.typings) > settled) and self._agrees(record)
            )

        return [unit for unit in self._units if not has_reached(unit.record)]

    def _merged(self, index: int) -> Shape:
        merged, last = Shape(), None
        for number, unit in enumerate(self._units):
            record = unit.record
            if record and len(record.typings) > index and self._agrees(record, index):
                seen = record.typings[index].seen
                if seen != last:
                    merged.widen(seen, number * UNIT_STRIDE)
                last = seen
        return merged

    def _settle_next(self) -> None:
        index = len(self.shapes)
        shape = self._merged(index)
        if self._stage.is_first and index == 0:
            check_settled(shape, self._dispatcher.plan.job.source)
        self.shapes.append(shape)
        self._digests.append(schema_digest(self._schema_of[index](shape)))
        for unit in self._units:
            if unit in self._faults:
                self._raise_if_final(unit)

    def _widened_again(self) -> bool:
        """A map that is not deterministic may return new types when it is run again."""
        for index, shape in enumerate(self.shapes):
            shape.widen(self._merged(index))
            digest = schema_digest(self._schema_of[index](shape))
            if digest != self._digests[index]:
                self._digests[index:] = [digest]
                del self.shapes[index + 1 :]
                return True
        return False

    def _raise_if_final(self, unit: Unit) -> None:
        fault = self._faults[unit]
        if len(fault.record.typings) <= len(self.shapes) and self._agrees(fault.record):
            self._fail(unit, fault.fault)

    def _fail(self, unit: Unit, error: ShardwrightError) -> NoReturn:
        if isinstance(error, TooManyBadRows):
            raise self._limits.past_limit_in(unit.shard, error)
        raise ShardFailure(unit.shard, error)

    def _drop_bad_files(self) -> None:
        """A file is set aside whole, so the rows do not depend on how it was cut."""
        first_bad: dict[object, Unit] = {}
        for unit in reversed(self._units):
            if unit.record and unit.record.file_rejected and unit.shard.piece:
                first_bad[unit.shard.piece.file] = unit
        for unit in self._units if first_bad else ():
            if unit.shard.piece and first_bad.get(unit.shard.piece.file, unit) is not unit:
                unit.record = Record(unit.key)
                self._faults.pop(unit, None)

    def _round(self, todo: Sequence[Unit]) -> Round:
        monitor = self._dispatcher.monitor
        if redone := sum(bool(unit.record and unit.record.complete) for unit in todo):
            monitor.info(f"the types of other shards widen the schema: updating {counted(redone, 'shard')}")
        self._assumed, self._merge_due = [], 0.0
        # The portions of these files wait for the next round.
        loads = dict.fromkeys(self._loads[unit] for unit in todo if self._lacks_load(unit))
        todo = [unit for unit in todo if self._loads.get(unit) not in loads]
        running: dict[int, Unit | FileLoad] = {}

        def tasks() -> Iterator[Task]:
            task: Task
            for load in loads:
                running[id(task := self._load_task(load))] = load
                yield task
            for unit in todo:
                task = self._widen_task(unit) or self._shard_task(unit)
                running[id(task)] = unit
                yield task

        def done(task: Task, outcome: Outcome) -> None:
            if isinstance(owner := running.pop(id(task)), Unit):
                self._take(owner, outcome)
            elif isinstance(outcome, Record):
                owner.take(outcome)
                owner.units[0].shard.built |= outcome.file_rejected
            else:
                self._fail(owner.units[0], outcome)

        sizes = [*(load.feed.size for load in loads), *(unit.feed.size for unit in todo)]
        return Round((self._stage if todo else LOAD_STAGE).label, tasks(), sizes, done)

    def _lacks_load(self, unit: Unit) -> bool:
        return unit in self._loads and not (self._widen_task(unit) or self._resume(unit))

    def _take(self, unit: Unit, outcome: Outcome) -> None:
        self._faults.pop(unit, None)
        if isinstance(outcome, Record | Unsettled):
            stored = (outcome if isinstance(outcome, Record) else outcome.record).checkpoints
            while stored:
                index, unit.checkpoints[index] = stored.popitem()
                self._dispatcher.inventory.written(unit.checkpoints[index].files())
        if isinstance(outcome, Unsettled):
            self._faults[unit], record = outcome, outcome.record
            self._raise_if_final(unit)
            if self._inspect_only is None:
                self._warn_of(unit, outcome.fault)
            self._inspect_only = min(len(record.typings), self._inspect_only or self._stage.inferences)
        elif isinstance(outcome, ShardwrightError):
            self._fail(unit, outcome)
        else:
            record = outcome
        unit.record = record
        unit.shard.built |= not unit.only_joins
        if self._stage.is_first and not record.file_rejected:
            unit.shard.lines = record.lines
        self._limits.add(unit, record, self._agrees(record))
        if depth := self._limits.check(len(self.shapes)):
            self._inspect_only = min(depth, self._inspect_only or depth)
        pairs = zip(record.typings, self._assumed_digests, strict=False)
        self._assumed_is_stale |= any(typing.assumed not in ("", digest) for typing, digest in pairs)

    def _warn_of(self, unit: Unit, fault: ShardwrightError) -> None:
        if sum(other.feed.size for other in self._units if other.record is None) > _QUICK_LOOK_BYTES:
            cause = getattr(fault, "cause", fault)
            self._dispatcher.monitor.warn(
                f"{unit.shard.label}: {cause}\nLooking at the other shards' types, which may explain it."
            )

    def _types_to_assume(self) -> list[Shape]:
        began = time.monotonic()
        if not self._assumed or (self._assumed_is_stale and began >= self._merge_due):
            self._assumed = [
                *self.shapes,
                *map(self._merged, range(len(self.shapes), self._stage.inferences)),
            ]
            self._assumed_digests = [
                schema_digest(of(shape)) for of, shape in zip(self._schema_of, self._assumed, strict=True)
            ]
            self._assumed_is_stale = False
            # Merging looks at every unit, so on a large job it is rationed to a tenth of the time.
            cost = time.monotonic() - began
            self._merge_due = began + 10 * cost if len(self._units) > _MANY_UNITS else 0
        return self._assumed

    def _shard_task(self, unit: Unit) -> ShardTask:
        plan = self._dispatcher.plan
        label = unit.shard.label if self._stage.is_first else f"{unit.shard.label}: {self._stage.label}"
        if isinstance(unit.feed, GeneratedFeed):
            self._dispatcher.inventory.obsolete.update(sent := unit.feed.file.send(plan.store))
            self._dispatcher.inventory.written(sent)
        return ShardTask(
            label,
            unit.key,
            plan.store,
            plan.portable_settings,
            self._stage,
            unit.feed,
            self._types_to_assume(),
            len(self.shapes),
            self._inspect_only,
            plan.secrets,
            base=str(plan.job.base),
            max_bad_rows=self._limits.rows_left_for_a_shard,
            checkpoints=ShardCheckpoints(unit.checkpoint_keys, self._resume(unit)),
            compression=plan.job.output.compression,
        )

    def _load_task(self, load: FileLoad) -> ShardTask:
        plan = self._dispatcher.plan
        return ShardTask(
            printable(load.feed.piece.file.name),
            load.key,
            plan.store,
            plan.portable_settings,
            LOAD_STAGE,
            load.feed,
            self._types_to_assume()[:1],
            secrets=plan.secrets,
            max_bad_rows=self._limits.rows_left_for_a_shard,
        )

    def _resume(self, unit: Unit) -> Resume | None:
        """Its last checkpoint that has the settled types, or whose map's result can be widened to them.

        Failing that, its portion of a load that has those types.
        """
        for index, record in sorted(unit.checkpoints.items(), reverse=True):
            if self._agrees(record):
                return Resume(index, record, record.schema)
            own = len(record.typings) - 1
            if isinstance(self._stage.steps[index], Map) and self._agrees(record, own):
                schema = self._schema_of[own](self.shapes[own])
                if can_widen(pa.struct(decode_schema(record.schema)), pa.struct(schema)):
                    typings = [*record.typings[:own], Typing(record.typings[own].seen, self._digests[own])]
                    return Resume(
                        index, msgspec.structs.replace(record, typings=typings), encode_schema(schema)
                    )
        load = self._loads.get(unit)
        return load.portion(unit) if load and load.record and self._agrees(load.record) else None

    def _widen_task(self, unit: Unit) -> WidenTask | None:
        record, inferences = unit.record, self._stage.inferences
        if not (
            record and record.complete and self._stage.ends_in_inference and len(self.shapes) == inferences
        ):
            return None
        if not self._agrees(record, inferences - 1):
            return None
        schema = self._schema_of[-1](self.shapes[-1])
        if not can_widen(pa.struct(decode_schema(record.schema)), pa.struct(schema)):
            return None
        plan, label = self._dispatcher.plan, f"{unit.shard.label}: widen"
        compression = plan.job.output.compression
        return WidenTask(label, plan.store, record, encode_schema(schema), unit.feed.size, compression)
