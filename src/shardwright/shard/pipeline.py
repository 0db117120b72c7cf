"""One pass of a shard's rows through the steps of a stage, batch by batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from shardwright.columns.block import Block
from shardwright.errors import CodeError, ShardwrightError, StepError
from shardwright.shard.inference import SchemaInference
from shardwright.shard.records import depends_on_types
from shardwright.shard.sink import Sink
from shardwright.shard.step_runner import StepRunner
from shardwright.steps.base import Batch


class Pipeline:
    """Passes rows from the source through the steps to the sink, as far as is of use.

    When an inference finds that its earlier rows had too narrow types, or a step fails on types
    that are not settled, all that follows that inference is cut off. The rows still go up to it,
    so that the pass ends knowing all of its types.
    """

    def __init__(
        self,
        source_inference: SchemaInference | None,
        runners: Sequence[StepRunner],
        sink: Sink,
        *,
        settled: int,
        wait: bool,
        copies: Mapping[int, Callable[[Batch], None]],
        input_schema: pa.Schema | None = None,
    ) -> None:
        """The first `settled` inferences have their final types. `wait` is false if a retry is to come.

        `copies` are given what a step gives, by the step's index in the job.
        """
        self._copies = copies
        self._source_inference = source_inference
        self._runners = runners
        self._sink = sink
        self._settled = settled
        self._wait = wait
        # Each inference, by the position of the first thing after it; the sink comes after the runners.
        self._inferences = {0: source_inference} if source_inference else {}
        self._inferences |= {
            place + 1: runner.inference for place, runner in enumerate(runners) if runner.inference
        }
        self._cut = len(runners) + 1
        self._first_schema = input_schema
        self.fault: ShardwrightError | None = None

    @property
    def is_whole(self) -> bool:
        return self._cut > len(self._runners)

    @property
    def live_inferences(self) -> list[SchemaInference]:
        """The inferences that have seen all of their rows so far."""
        return [inference for place, inference in self._inferences.items() if place <= self._cut]

    @property
    def drifted(self) -> bool:
        return any(inference.drifted for inference in self.live_inferences)

    def stop_after(self, inferences: int) -> None:
        """Only look at the types of the first `inferences` inferences."""
        self._cut = list(self._inferences)[inferences - 1]

    def start(self) -> None:
        for runner in self._runners[: self._cut]:
            runner.start()

    def take_block(self, block: Block, split: str, max_rows: int | None) -> None:
        assert self._source_inference is not None
        if self._cut == 0:
            self._source_inference.observe(block)
        else:
            batch = Batch(self._source_inference.admit(block), block.lines, split)
            self.take(batch if max_rows is None else batch.slice(0, max_rows))

    def take(self, batch: Batch, place: int = 0) -> None:
        if place in self._inferences and self._inferences[place].drifted and place < self._cut:
            self._cut, self.fault = place, None
        if place >= self._cut:
            return
        if place == 0 and self._first_schema is None:
            self._first_schema = batch.table.schema
        if place == len(self._runners):
            self._sink.write(batch)
        else:
            self._pass_on(place, lambda runner: runner.feed(batch))

    def finish(self) -> Iterator[Sequence[StepRunner]]:
        """After each step that has done all rows in one set of types, yields the steps up to and with it."""
        for place in range(len(self._runners)):
            if place < self._cut:
                self._pass_on(place, StepRunner.finish)
            drifted = (inference.drifted for at, inference in self._inferences.items() if at <= place + 1)
            if place < self._cut and not any(drifted):
                yield self._runners[: place + 1]

    def _pass_on(self, place: int, work: Callable[[StepRunner], Iterable[Batch]]) -> None:
        copy = self._copies.get(self._runners[place].index)
        try:
            for batch in work(self._runners[place]):
                if copy:
                    copy(batch)
                self.take(batch, place + 1)
                if place >= self._cut:
                    break
        except ShardwrightError as error:
            before = [at for at in self._inferences if at <= place]
            retried = isinstance(error, CodeError) and not self._wait
            if retried or len(before) <= self._settled or not depends_on_types(error):
                raise
            self._cut, self.fault = before[-1], error

    def expected_schema(self, runners: Sequence[StepRunner]) -> pa.Schema | None:
        """After these first steps, as far as it can be told without any rows there."""
        schema = self._first_schema
        if schema is not None:
            with suppress(StepError):
                for runner in runners:
                    known = runner.inference.schema if runner.inference else None
                    schema = runner.step.output_schema(schema) if known is None else known
        return schema
