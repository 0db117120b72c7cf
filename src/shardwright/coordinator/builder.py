"""Take every shard through every stage, reusing what is finished."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from shardwright.cache.damage import DamagedFile
from shardwright.cache.findings import StepFindings
from shardwright.cache.layout import digest
from shardwright.columns.shape import JSON, Shape, column_type, first_json_line
from shardwright.coordinator import joining
from shardwright.coordinator.comparing import compare
from shardwright.coordinator.dispatch import Dispatcher, ShardFailure, piece_key
from shardwright.coordinator.inventory import Inventory
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan, list_source
from shardwright.coordinator.reject_limits import PastLimit, TooManyRejects, keys_with_rejects
from shardwright.coordinator.rounds import Rounds, run_rounds, together
from shardwright.coordinator.settling import UNIT_STRIDE, Settling
from shardwright.coordinator.spreading import find_loads, spread
from shardwright.coordinator.units import Shard, StoredRow, Unit
from shardwright.errors import DataError, JobError, ShardwrightError, StepError, describe_place
from shardwright.job.units import counted
from shardwright.shard.feeds import PartsFeed, Removal, SourceChanged, SourceFeed
from shardwright.shard.generated_feed import GeneratedFeed
from shardwright.shard.joining import Join
from shardwright.shard.records import BUILD_VERSION, Record, without_checksums
from shardwright.shard.sink import read_lines
from shardwright.shard.stages import Stage
from shardwright.shard.step_runner import step_name
from shardwright.shard.task import Executor
from shardwright.steps.base import CarryOverStep, GlobalFilter, Row, ShardHashes


class Builder:
    def __init__(
        self,
        plan: Plan,
        executor: Executor,
        monitor: Monitor,
        max_rows: int | None = None,
        inventory: Inventory | None = None,
    ) -> None:
        self.plan = plan
        self.dispatcher = Dispatcher(plan, executor, monitor, inventory)
        # Each named source is built as a job of its own, whose shards this one then takes over.
        self.sources = {
            name: Builder(own, executor, monitor, max_rows, self.dispatcher.inventory)
            for name, own in plan.sources.items()
        }
        self.stages_done = 0
        self.notes: joining.Notes = []
        self.shards: list[Shard] = []
        # Of the stage under way.
        self.units: list[Unit] = []
        self.source_units: list[Unit] = []
        # For the report: where each column first needed JSON, and what each global filter found.
        self.json_causes: dict[str, tuple[Shard, int]] = {}
        self.details: dict[int, dict[str, object]] = {}
        self.copies: dict[int, list[tuple[StoredRow, StoredRow]]] = {}
        self.findings: list[StepFindings] = []
        self._monitor, self._max_rows = monitor, max_rows
        # Of the stages before.
        self._keys_with_rejects: list[str] = []

    def index_references(self) -> None:
        """Before the first stage, so that a fault in one shows at once."""
        for step, listing, place in self.plan.references:
            record = self.dispatcher.make_index(step, listing.files, place)
            step.index = record.result
            # The listing's own notes are about splits and columns, which mean nothing here.
            left_out = [f"left out {name} ({why})" for name, why in listing.left_out.items()]
            self.notes += [(step.reference_key, note) for note in [*left_out, *record.notes]]

    def run_stage(self, stage: Stage) -> None:
        """Give each shard its record of this stage. The stages must be run in the plan's order."""
        try:
            run_rounds(self._stage_rounds(stage), self.dispatcher.execute)
        except ShardwrightError as error:
            if isinstance(error, DataError):
                joining.explain_null(error, self.notes)
            raise self._with_kept(error) from None

    @property
    def parts(self) -> list[Builder]:
        """The builders of the named sources, and then this one."""
        return [*self.sources.values(), self]

    def records_of(self, shard: Shard) -> list[Record]:
        """Those of this builder's own stages, since a source's steps and the job's each count from 0."""
        if self.plan.job.source_name:
            return shard.records[: shard.source_stages]
        return shard.records[shard.source_stages :]

    def _stage_rounds(self, stage: Stage) -> Rounds:
        try:
            if stage.is_first:
                yield from self._read_source(stage)
            else:
                if stage.follows_sources:
                    yield from self._build_sources()
                self.units = self._later_units(stage)
                yield from self._build_units(stage)
            if stage.barrier and isinstance(step := stage.barrier[1], CarryOverStep):
                yield from self._carry_over(stage, stage.barrier[0], step)
        except ShardFailure as failure:
            self.dispatcher.raise_located(failure)
        except PastLimit as past:
            raise TooManyRejects(past, [*self._keys_with_rejects, *keys_with_rejects(self.units)]) from None
        self.stages_done += 1

    def _build_sources(self) -> Rounds:
        yield from together([own._all_stages() for own in self.sources.values()])
        plans = {name: own.plan for name, own in self.sources.items()}
        if any(own is not self.plan.sources[name] for name, own in plans.items()):
            self.plan = self.dispatcher.plan = dataclasses.replace(self.plan, sources=plans)
        for name, own in self.sources.items():
            for shard in own.shards:
                shard.source, shard.source_stages = name, len(shard.records)
            self.shards += own.shards
            self._keys_with_rejects += own._keys_with_rejects

    def _all_stages(self) -> Rounds:
        """Of a named source."""
        try:
            for stage in self.plan.stages:
                yield from self._stage_rounds(stage)
        except (JobError, StepError) as error:
            raise type(error)(f"sources.{self.plan.job.source_name}: {error}") from None

    def _with_kept(self, error: ShardwrightError) -> ShardwrightError:
        units = self.units or [unit for own in self.sources.values() for unit in own.units]
        finished = {unit.shard for unit in units if unit.record and unit.record.complete}
        if finished and not isinstance(error, JobError | DamagedFile | TooManyRejects):
            kept = f"{counted(len(finished), 'finished shard')} {'is' if len(finished) == 1 else 'are'} kept."
            if not isinstance(error, DataError):
                return type(error)(f"{error}\n{kept}")
            error.advice = f"{error.advice} {kept}".lstrip()
        return error

    def _read_source(self, stage: Stage) -> Rounds:
        """A file that changes while it is read leads to a new plan, as often as `retries` allows."""
        for replans_left in range(self.plan.job.run.retries, -1, -1):
            try:
                self._make_shards()
                self.units = self.source_units = self._source_units(stage)
                yield from self._build_units(stage)
                return
            except ShardFailure as failure:
                if not isinstance(change := failure.error, SourceChanged):
                    raise
            if replans_left:
                self._monitor.warn(f"{change}: planning again")
                self.plan = dataclasses.replace(self.plan, listing=list_source(self.plan.job, self._monitor))
                self.plan.compare_contents(self._monitor)
                self.dispatcher.plan = self.plan
                self.dispatcher.inventory.list_work()
        raise ShardwrightError(f"{change}. Run the job again when it is complete.")

    def _make_shards(self) -> None:
        self.shards = []
        for piece in spread(self.plan, self.plan.cut_files(self._monitor), self.dispatcher.inventory):
            before = self.shards[-1] if piece.index and not piece.is_portion else None
            offset = before.bytes_before + before.piece.size if before and before.piece else 0
            self.shards.append(Shard(piece, before, bytes_before=offset))
        if self.plan.job.source.origin:
            for shard, lines in self.dispatcher.line_offsets(self.shards).items():
                if shard.piece:
                    shard.piece = dataclasses.replace(shard.piece, lines_before=lines)

    def _source_units(self, stage: Stage) -> list[Unit]:
        feed = GeneratedFeed if self.plan.job.source.is_generated else SourceFeed
        has_steps = bool(self.plan.steps or self.plan.job.source_name)
        return [
            Unit(
                shard,
                digest(stage.key, piece_key(self.plan, piece)),
                feed(piece, self.plan.portable_source, self._max_rows, shard.bytes_before, has_steps),
                digest(stage.released_key, piece_key(self.plan, piece)),
                piece_key(self.plan, piece),
            )
            for shard in self.shards
            if (piece := shard.piece)
        ]

    def _later_units(self, stage: Stage) -> list[Unit]:
        before = stage if stage.follows_sources else self.plan.stages[self.plan.stages.index(stage) - 1]
        index, barrier = (before is not stage and before.barrier) or (-1, None)
        joins: dict[str, Join] = {}
        if stage.follows_sources:
            joins = joining.first_joins(stage, self.shards, self.notes)
        elif before.follows_sources:
            joins = joining.later_joins(before, self.shards, self.notes)
        removals = self._compare(index, barrier) if isinstance(barrier, GlobalFilter) else {}
        units = []
        for shard in self.shards:
            record, removal = shard.records[-1], removals.get(shard)
            join = joins.get(shard.source) if record.outputs else None
            given = (
                record.schema,
                without_checksums(record.outputs),
                removal and removal.rows,
                *["repeat"] * bool(removal and removal.is_repeat),
                *([join.schema, join.source] if join else []),
                *shard.members,  # Its rejects name them.
            )
            # A source's own steps come before all of the job's.
            lost_at = (
                -1 if stage.follows_sources and record.lines_lost_at is not None else record.lines_lost_at
            )
            unit = Unit(
                shard,
                digest(BUILD_VERSION, stage.key, *given, removal and before.key),
                PartsFeed([record.outputs], record.schema, removal, lost_at, join, members=shard.members),
                digest(BUILD_VERSION, stage.released_key, *given, removal and before.released_key),
                digest(BUILD_VERSION, *given, lost_at, removal and removal.step.shard_fingerprint()),
                only_joins=not stage.steps and not removal,
            )
            if unit.only_joins and not join:
                # There is nothing to change, so the parts serve as they are.
                unit.record = Record("", schema=record.schema, outputs=record.outputs, tokens=record.tokens)
            elif not record.outputs and not stage.barrier:
                unit.record = Record("", schema=record.schema)
            units.append(unit)
        return units

    def _compare(self, index: int, step: GlobalFilter) -> dict[Shard, Removal]:
        """For each shard whose rows change. Adds the shards that repeat rows."""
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
            return describe_place(*self.dispatcher.place(shard, line))

        def stored(row: Row) -> StoredRow:
            return StoredRow(self.shards[met[row.shard]], records[met[row.shard]], row.split, row.number)

        # A comparison of an earlier version has only its examples.
        pairs = () if step.fault else removals.sample or removals.examples
        self.copies[index] = [(stored(kept), stored(gone)) for kept, gone in pairs]
        examples = [{"kept": place(kept), "removed": place(gone)} for kept, gone in removals.examples]
        self.details[index] = {**removals.details, **({"examples": examples} if examples else {})}
        found = {
            self.shards[number]: Removal(index, step, rows)
            for number, rows in zip(met, removals.by_shard, strict=True)
            if rows is not None
        }
        for number, rows in removals.repeats:
            self.shards.append(self.shards[met[number]].repeated())
            found[self.shards[-1]] = Removal(index, step, rows, is_repeat=True)
        return found

    def _build_units(self, stage: Stage) -> Rounds:
        inventory = self.dispatcher.inventory
        self._monitor.begin("looking for finished shards")
        # Passes over the same rows are the same work, which is done once.
        first_with_key = {unit.key: unit for unit in reversed(self.units)}
        distinct = [u for u in self.units if not u.shard.original or first_with_key[u.key] is u]
        open_units = [unit for unit in distinct if unit.record is None]
        found = inventory.find([unit.key for unit in open_units], [unit.released_key for unit in open_units])
        for unit, record in zip(open_units, found, strict=True):
            unit.record = record
            if stage.is_first and record and not record.file_rejected:
                unit.shard.lines = record.lines
        if reused := sum(unit.record is not None for unit in open_units):
            self._monitor.info(f"{stage.label}: reusing {reused:,} of {counted(len(open_units), 'shard')}")

        if self._max_rows is None:
            self._find_checkpoints(stage, open_units)
        loads = find_loads(self.plan, self.units, inventory) if stage.is_first else []

        groups = [(distinct, self.shards)]
        if stage.follows_sources:  # Each source has types of its own.
            by_source = (list(units) for _, units in groupby(distinct, lambda unit: unit.shard.source))
            groups = [(units, [unit.shard for unit in units]) for units in by_source]
        settlings = [Settling(stage, units, shards, self.dispatcher, loads) for units, shards in groups]
        yield from together([settling.rounds() for settling in settlings])
        self._keys_with_rejects += keys_with_rejects(self.units)
        for unit in self.units:
            unit.record = unit.record or first_with_key[unit.key].record
            assert unit.record is not None
            unit.shard.records.append(unit.record)
            if unit.record.key:
                inventory.use(unit.record)
            unit.shard.checkpoints += unit.checkpoints.values()
            if unit.shard.original:
                unit.shard.original.built |= unit.shard.built
        for settling, (units, _) in zip(settlings, groups, strict=True):
            for shape in settling.shapes:
                self._note_json_columns(shape, units)

    def _find_checkpoints(self, stage: Stage, units: Sequence[Unit]) -> None:
        inventory = self.dispatcher.inventory
        for index, steps_key in stage.checkpoint_keys().items():
            keys = [digest(steps_key, unit.input_key) for unit in units]
            for unit, key, record in zip(units, keys, inventory.find(keys), strict=True):
                unit.checkpoint_keys[index] = key
                if record:
                    unit.checkpoints[index] = record
        resumed = [unit for unit in units if unit.checkpoints and not unit.record]
        for unit in resumed:
            # As if it had looked at its types, so that they settle before any step runs on others.
            last = unit.checkpoints[max(unit.checkpoints)]
            unit.record = Record(unit.key, last.typings, source_checksum=last.source_checksum, complete=False)
        for index, count in sorted(Counter(max(unit.checkpoints) for unit in resumed).items()):
            name = step_name(index, stage.steps[index])
            self._monitor.info(f"{name}: reusing its stored result for {counted(count, 'shard')}")

    def _note_json_columns(self, table: Shape, units: Sequence[Unit]) -> None:
        for name, column in table.fields.items():
            if name not in self.json_causes and column_type(column) == JSON:
                number, line = divmod(first_json_line(column), UNIT_STRIDE)
                self.json_causes[name] = units[number].shard, line

    def _carry_over(self, stage: Stage, index: int, step: CarryOverStep) -> Rounds:
        if stage.follows_sources:
            joining.check_same_columns(self.shards, step_name(index, step))
        records = [record for shard in self.shards if (record := shard.records[-1]).tails]
        if not records:
            return
        step = copy.copy(step)
        step.last = True
        schemas = [record.tail_schema for record in records]
        join = joining.leftovers_join(schemas)
        feed = PartsFeed(
            [record.tails for record in records], schemas[0], join=join, schemas=schemas if join else ()
        )
        shard = Shard(None)
        tails = list(map(without_checksums, feed.outputs))
        self.units = [Unit(shard, digest(BUILD_VERSION, "tails", stage.key, tails), feed)]
        yield from self._build_units(Stage({index: step}, False, stage.is_last, stage.key))
        # These rows were counted when they first came to the step.
        shard.records[-1].steps[index].rows_in = 0
        self.shards.append(shard)
