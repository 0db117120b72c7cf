"""Take every shard through every stage, reusing what is finished."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Sequence

from shardwright.cache.damage import DamagedFile
from shardwright.cache.layout import digest, record_path
from shardwright.columns.shape import JSON, Shape, column_type, first_json_line
from shardwright.coordinator.comparing import compare
from shardwright.coordinator.dispatch import Dispatcher, ShardFailure, piece_key
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan, list_source
from shardwright.coordinator.reject_limits import PastLimit, TooManyRejects, keys_with_rejects
from shardwright.coordinator.settling import UNIT_STRIDE, Settling
from shardwright.coordinator.units import Shard, Unit
from shardwright.errors import DataError, JobError, ShardwrightError, describe_place
from shardwright.job.units import counted
from shardwright.shard.feeds import PartsFeed, Removal, SourceChanged, SourceFeed
from shardwright.shard.records import BUILD_VERSION, Record, without_checksums
from shardwright.shard.sink import read_lines
from shardwright.shard.stages import Stage
from shardwright.shard.step_runner import step_name
from shardwright.shard.task import Executor
from shardwright.steps.base import CarryOverStep, GlobalFilter, Row, ShardHashes


class Builder:
    def __init__(self, plan: Plan, executor: Executor, monitor: Monitor, max_rows: int | None = None) -> None:
        self.plan = plan
        self.dispatcher = Dispatcher(plan, executor, monitor)
        self.shards: list[Shard] = []
        # Of the stage under way.
        self.units: list[Unit] = []
        # For the report: where each column first needed JSON, and what each global filter found.
        self.json_causes: dict[str, tuple[Shard, int]] = {}
        self.details: dict[int, dict[str, object]] = {}
        self._executor, self._monitor = executor, monitor
        self._max_rows = max_rows
        # Of the stages before.
        self._keys_with_rejects: list[str] = []

    def run_stage(self, stage: Stage) -> None:
        """Give each shard its record of this stage. The stages must be run in the plan's order."""
        try:
            try:
                if stage.is_first:
                    self._read_source(stage)
                else:
                    self.units = self._later_units(self.plan.stages[self.plan.stages.index(stage) - 1], stage)
                    self._build_units(stage)
                if stage.barrier and isinstance(step := stage.barrier[1], CarryOverStep):
                    self._carry_over(stage, stage.barrier[0], step)
            except ShardFailure as failure:
                self.dispatcher.raise_located(failure)
            except PastLimit as past:
                raise TooManyRejects(
                    past, [*self._keys_with_rejects, *keys_with_rejects(self.units)]
                ) from None
        except ShardwrightError as error:
            raise self._with_kept(error) from None

    def _with_kept(self, error: ShardwrightError) -> ShardwrightError:
        finished = {unit.shard for unit in self.units if unit.record and unit.record.complete}
        if finished and not isinstance(error, JobError | DamagedFile | TooManyRejects):
            kept = f"{counted(len(finished), 'finished shard')} {'is' if len(finished) == 1 else 'are'} kept."
            if not isinstance(error, DataError):
                return type(error)(f"{error}\n{kept}")
            error.advice = f"{error.advice} {kept}".lstrip()
        return error

    def _read_source(self, stage: Stage) -> None:
        """A file that changes while it is read leads to a new plan, as often as `retries` allows."""
        for replans_left in range(self.plan.job.run.retries, -1, -1):
            try:
                self._make_shards()
                self.units = self._source_units(stage)
                return self._build_units(stage)
            except ShardFailure as failure:
                if not isinstance(change := failure.error, SourceChanged):
                    raise
            if replans_left:
                self._monitor.warn(f"{change}: planning again")
                self.plan = dataclasses.replace(self.plan, listing=list_source(self.plan.job, self._monitor))
                self.dispatcher = Dispatcher(self.plan, self._executor, self._monitor)
        raise ShardwrightError(f"{change}. Run the job again when it is complete.")

    def _make_shards(self) -> None:
        self.shards = []
        for piece in self.plan.cut_files(self._monitor):
            self.shards.append(Shard(piece, self.shards[-1] if piece.index else None))
        if self.plan.job.source.origin:
            for shard, lines in self.dispatcher.line_offsets(self.shards).items():
                if shard.piece:
                    shard.piece = dataclasses.replace(shard.piece, lines_before=lines)

    def _source_units(self, stage: Stage) -> list[Unit]:
        return [
            Unit(
                shard,
                digest(stage.key, piece_key(self.plan, piece)),
                SourceFeed(piece, self.plan.portable_source, self._max_rows),
                digest(stage.released_key, piece_key(self.plan, piece)),
                piece_key(self.plan, piece),
            )
            for shard in self.shards
            if (piece := shard.piece)
        ]

    def _later_units(self, before: Stage, stage: Stage) -> list[Unit]:
        assert before.barrier is not None
        index, barrier = before.barrier
        removed = (
            self._compare(index, barrier) if isinstance(barrier, GlobalFilter) else [None] * len(self.shards)
        )
        units = []
        for shard, rows in zip(self.shards, removed, strict=True):
            record = shard.records[-1]
            removal = (
                Removal(index, barrier, rows)
                if isinstance(barrier, GlobalFilter) and rows is not None
                else None
            )
            given = record.schema, without_checksums(record.outputs), rows
            unit = Unit(
                shard,
                digest(BUILD_VERSION, stage.key, *given, removal and before.key),
                PartsFeed([record.outputs], record.schema, removal, record.lines_lost_at),
                digest(BUILD_VERSION, stage.released_key, *given, removal and before.released_key),
                digest(BUILD_VERSION, *given, record.lines_lost_at, removal and barrier.fingerprint()),
            )
            if not stage.steps and not removal:
                # There is nothing to change, so the parts serve as they are.
                unit.record = Record("", schema=record.schema, outputs=record.outputs)
            elif not record.outputs and not stage.barrier:
                unit.record = Record("", schema=record.schema)
            units.append(unit)
        return units

    def _compare(self, index: int, step: GlobalFilter) -> Sequence[object]:
        records = [shard.records[-1] for shard in self.shards]
        # A file that was set aside has never met the filter.
        met = [number for number, record in enumerate(records) if index in record.steps]
        hashes = [
            ShardHashes(
                records[number].result, {split: out.rows for split, out in records[number].outputs.items()}
            )
            for number in met
        ]
        removals = compare(step, hashes, self.dispatcher)

        def place(row: Row) -> str:
            shard = self.shards[met[row.shard]]
            path = shard.records[-1].outputs[row.split].lines
            line = int(read_lines(self.plan.store, path, row.number, row.number + 1)[0])
            return describe_place(shard.file, line + self.dispatcher.lines_before(shard))

        examples = [{"kept": place(kept), "removed": place(gone)} for kept, gone in removals.examples]
        self.details[index] = {**removals.details, **({"examples": examples} if examples else {})}
        removed = dict(zip(met, removals.by_shard, strict=True))
        return [removed.get(number) for number in range(len(records))]

    def _build_units(self, stage: Stage) -> None:
        inventory = self.dispatcher.inventory
        self._monitor.begin("looking for finished shards")
        open_units = [unit for unit in self.units if unit.record is None]
        found = inventory.find([unit.key for unit in open_units], [unit.released_key for unit in open_units])
        for unit, record in zip(open_units, found, strict=True):
            unit.record = record
            if stage.is_first and record and not record.file_rejected:
                unit.shard.lines = record.lines
        if reused := sum(unit.record is not None for unit in open_units):
            self._monitor.info(
                f"{stage.label or 'write'}: reusing {reused:,} of {counted(len(open_units), 'shard')}"
            )

        if self._max_rows is None:
            self._find_checkpoints(stage, open_units)

        settling = Settling(stage, self.units, self.shards, self.dispatcher)
        settling.run()
        self._keys_with_rejects += keys_with_rejects(self.units)
        for unit in self.units:
            assert unit.record is not None
            unit.shard.records.append(unit.record)
            if unit.record.key:
                inventory.use(unit.record)
            unit.shard.checkpoints += unit.checkpoints.values()
        for shape in settling.shapes:
            self._note_json_columns(shape)

    def _find_checkpoints(self, stage: Stage, units: Sequence[Unit]) -> None:
        inventory = self.dispatcher.inventory
        for index, steps_key in stage.checkpoint_keys().items():
            keys = [digest(steps_key, unit.input_key) for unit in units]
            if self.plan.force:  # A step that is quick this time would leave its old result in place.
                inventory.obsolete.update(map(record_path, keys))
            for unit, key, record in zip(units, keys, inventory.find(keys), strict=True):
                unit.checkpoint_keys[index] = key
                if record:
                    unit.checkpoints[index] = record
        resumed = [unit for unit in units if unit.checkpoints and not unit.record]
        for unit in resumed:
            # As if it had looked at its types, so that they settle before any step runs on others.
            last = unit.checkpoints[max(unit.checkpoints)]
            unit.record = Record(unit.key, last.typings, complete=False)
        for index, count in sorted(Counter(max(unit.checkpoints) for unit in resumed).items()):
            name = step_name(index, stage.steps[index])
            self._monitor.info(f"{name}: reusing its stored result for {counted(count, 'shard')}")

    def _note_json_columns(self, table: Shape) -> None:
        for name, column in table.fields.items():
            if name not in self.json_causes and column_type(column) == JSON:
                number, line = divmod(first_json_line(column), UNIT_STRIDE)
                self.json_causes[name] = self.units[number].shard, line

    def _carry_over(self, stage: Stage, index: int, step: CarryOverStep) -> None:
        records = [record for shard in self.shards if (record := shard.records[-1]).tails]
        if not records:
            return
        step = copy.copy(step)
        step.last = True
        feed = PartsFeed([record.tails for record in records], records[0].tail_schema)
        shard = Shard(None)
        tails = list(map(without_checksums, feed.outputs))
        self.units = [Unit(shard, digest(BUILD_VERSION, "tails", stage.key, tails), feed)]
        self._build_units(Stage({index: step}, False, stage.is_last, stage.key))
        # These rows were counted when they first came to the step.
        shard.records[-1].steps[index].rows_in = 0
        self.shards.append(shard)
