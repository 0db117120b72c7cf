"""Take every shard through every stage, reusing what is finished."""

from __future__ import annotations

import copy
import dataclasses
import json
from collections.abc import Sequence

from shardwright.cache.layout import digest
from shardwright.columns.shape import JSON, Shape, column_type, first_json_line
from shardwright.coordinator.dispatch import Dispatcher, ShardFailure, piece_key
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan, allowed_bad_rows
from shardwright.coordinator.settling import UNIT_STRIDE, Settling
from shardwright.coordinator.units import Shard, Unit
from shardwright.errors import ShardwrightError, describe_place, excerpt
from shardwright.job.units import counted
from shardwright.shard.feeds import PartsFeed, Sifting, SourceFeed
from shardwright.shard.records import BUILD_VERSION, Record
from shardwright.shard.sink import read_lines
from shardwright.shard.stages import Stage, make_stages
from shardwright.shard.task import Executor
from shardwright.sources.cutting import cut
from shardwright.steps.base import CarryOverStep, GlobalFilter, Row, ShardHashes


class Builder:
    def __init__(self, plan: Plan, executor: Executor, monitor: Monitor, max_rows: int | None = None) -> None:
        self.plan = plan
        self.dispatcher = Dispatcher(plan, executor, monitor)
        self.shards: list[Shard] = []
        # Of the stage under way.
        self.units: list[Unit] = []
        # For the report: where each column first needed JSON, and each sieve's example pairs.
        self.json_causes: dict[str, tuple[Shard, int]] = {}
        self.examples: dict[int, list[dict[str, str]]] = {}
        self._monitor = monitor
        self._max_rows = max_rows

    def build(self) -> None:
        """Leaves each shard with its record of every stage."""
        try:
            self._cut_files()
            before: Stage | None = None
            for stage in make_stages(self.plan.steps):
                self.units = self._later_units(before, stage) if before else self._source_units(stage)
                self._run_stage(stage)
                if stage.barrier and isinstance(gatherer := stage.barrier[1], CarryOverStep):
                    self._gather(stage, stage.barrier[0], gatherer)
                self._check_bad_rows()
                before = stage
        except ShardFailure as failure:
            self.dispatcher.raise_located(failure)

    def _cut_files(self) -> None:
        job = self.plan.job
        self._monitor.begin("looking at the large files")
        for file in self.plan.listing.files:
            previous = None
            for piece in cut(file, job.source, job.run.shard_size):
                self.shards.append(previous := Shard(piece, previous))
            self._monitor.tick()
        if job.source.origin:
            for shard, lines in self.dispatcher.line_offsets(self.shards).items():
                if shard.piece:
                    shard.piece = dataclasses.replace(shard.piece, lines_before=lines)

    def _source_units(self, stage: Stage) -> list[Unit]:
        return [
            Unit(
                shard,
                digest(stage.key, piece_key(self.plan, piece)),
                SourceFeed(piece, self.plan.portable_source, self._max_rows),
            )
            for shard in self.shards
            if (piece := shard.piece)
        ]

    def _later_units(self, before: Stage, stage: Stage) -> list[Unit]:
        assert before.barrier is not None
        index, barrier = before.barrier
        losses = (
            self._judge(index, barrier) if isinstance(barrier, GlobalFilter) else [None] * len(self.shards)
        )
        units = []
        for shard, loss in zip(self.shards, losses, strict=True):
            record = shard.records[-1]
            sifting = (
                Sifting(index, barrier, loss)
                if isinstance(barrier, GlobalFilter) and loss is not None
                else None
            )
            key = digest(
                BUILD_VERSION, stage.key, record.schema, record.outputs, loss, sifting and before.key
            )
            unit = Unit(shard, key, PartsFeed([record.outputs], record.schema, sifting, record.lines_lost_at))
            if not stage.steps and not sifting:
                # There is nothing to change, so the parts serve as they are.
                unit.record = Record("", schema=record.schema, outputs=record.outputs)
            elif not record.outputs and not stage.barrier:
                unit.record = Record("", schema=record.schema)
            units.append(unit)
        return units

    def _judge(self, index: int, sieve: GlobalFilter) -> Sequence[object]:
        records = [shard.records[-1] for shard in self.shards]
        # A file that was set aside has never met the sieve.
        met = [number for number, record in enumerate(records) if index in record.steps]
        sifted = [
            ShardHashes(
                records[number].result, {split: out.rows for split, out in records[number].outputs.items()}
            )
            for number in met
        ]
        verdict = sieve.compare(sifted, self.dispatcher)

        def place(row: Row) -> str:
            shard = self.shards[met[row.shard]]
            path = shard.records[-1].outputs[row.split].lines
            line = int(read_lines(self.plan.store, path, row.number, row.number + 1)[0])
            return describe_place(shard.file, line + self.dispatcher.lines_before(shard))

        self.examples[index] = [
            {"kept": place(kept), "removed": place(gone)} for kept, gone in verdict.examples
        ]
        losses = dict(zip(met, verdict.by_shard, strict=True))
        return [losses.get(number) for number in range(len(records))]

    def _run_stage(self, stage: Stage) -> None:
        inventory = self.dispatcher.inventory
        self._monitor.begin("looking for finished shards")
        open_units = [unit for unit in self.units if unit.record is None]
        for unit, record in zip(open_units, inventory.find([unit.key for unit in open_units]), strict=True):
            unit.record = record
            if stage.is_first and record and not record.file_rejected:
                unit.shard.lines = record.lines
        if reused := sum(unit.record is not None for unit in open_units):
            self._monitor.info(
                f"{stage.label or 'write'}: reusing {reused:,} of {counted(len(open_units), 'shard')}"
            )

        settling = Settling(stage, self.units, self.dispatcher)
        settling.run()
        for unit in self.units:
            assert unit.record is not None
            unit.shard.records.append(unit.record)
            if unit.record.key:
                inventory.use(unit.record)
        for shape in settling.shapes:
            self._note_json_columns(shape)

    def _note_json_columns(self, table: Shape) -> None:
        for name, column in table.fields.items():
            if name not in self.json_causes and column_type(column) == JSON:
                number, line = divmod(first_json_line(column), UNIT_STRIDE)
                self.json_causes[name] = self.units[number].shard, line

    def _gather(self, stage: Stage, index: int, gatherer: CarryOverStep) -> None:
        records = [record for shard in self.shards if (record := shard.records[-1]).tails]
        if not records:
            return
        gatherer = copy.copy(gatherer)
        gatherer.last = True
        feed = PartsFeed([record.tails for record in records], records[0].tail_schema)
        shard = Shard(None)
        self.units = [Unit(shard, digest(BUILD_VERSION, "tails", stage.key, feed.outputs), feed)]
        self._run_stage(Stage({index: gatherer}, False, stage.is_last, stage.key))
        # These rows were counted when they first came to the step.
        shard.records[-1].steps[index].rows_in = 0
        self.shards.append(shard)

    def _check_bad_rows(self) -> None:
        records = [(shard, record) for shard in self.shards for record in shard.records]
        read = sum(record.rows_read for _, record in records)
        rejected = sum(record.rows_rejected for _, record in records)
        allowed = allowed_bad_rows(self.plan.job.run, read)
        if rejected <= allowed:
            return
        shard, record = next((shard, record) for shard, record in records if record.rows_rejected)
        first = json.loads(self.plan.store.read(record.rejects).partition(b"\n")[0])
        place = describe_place(shard.file, first["line"] + self.dispatcher.lines_before(shard))
        raise ShardwrightError(
            f"{rejected:,} of {counted(read, 'row')} are bad, and run.max_bad_rows allows {int(allowed):,}. "
            f"The first:\n{place}: {first['reason']}\n  {excerpt(first['raw'])}\n"
            "Fix the cause, or raise run.max_bad_rows."
        )
