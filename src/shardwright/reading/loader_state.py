"""A loader's state as plain data, and the checks on one that is loaded."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from shardwright.reading.arguments import ArgumentError, epoch_number, whole_number
from shardwright.reading.dataset import Dataset
from shardwright.reading.order.base import ORDER_VERSION, RowOrder
from shardwright.reading.remix import Mixture, digests

# The position alone tells which rows are left.
_PLAIN = ORDER_VERSION
# The epoch began with another mixture, so only `source_rows` tells. Older releases must refuse it.
_REMIXED = ORDER_VERSION + 1
_KEYS = {"version", "data", "order", "epoch", "position"}
_MIXTURE_KEYS = {"sources", "source_rows"}
_REMIXABLE = "what interleave returned, followed by nothing but map, select_columns and take"


class Remix(NamedTuple):
    """The rest of an epoch that began with another mixture."""

    order: RowOrder
    # How many rows each source is ahead of where this mixture alone would have it. Below 0 it is behind.
    leads: list[int]
    # The state was of another mixture, so the turns before its position are not known.
    changed: bool


class StateFormat:
    """Writes and reads the states of one dataset."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def write(self, epoch: int, position: int, remix: Remix | None) -> dict[str, Any]:
        data, order = self._digests
        version = _REMIXED if remix else _PLAIN
        state = {"version": version, "data": data, "order": order, "epoch": epoch, "position": position}
        if mixture := self._dataset._mixture:
            state |= {"sources": mixture.names(epoch), "source_rows": _given(mixture, position, remix)}
        return state

    def read(self, state: Mapping[str, Any], may_remix: bool) -> tuple[int, int, Remix | None]:
        """The arguments of `write` that go on from `state`."""
        _check_keys(state)
        epoch, position = (
            epoch_number(state["epoch"]),
            whole_number("the state's position", state["position"]),
        )
        same = (state["data"], state["order"]) == self._digests
        if not same and not may_remix:
            raise self._mismatch(state)
        remix = None if same and state["version"] == _PLAIN else self._remix(state, epoch, position, not same)
        if position > (remix.order if remix else self._dataset._order).end:
            raise ArgumentError(f"the state's position, {position}, is past the end of the data.")
        return epoch, position, remix

    def rewound(self, remix: Remix, position: int) -> Remix:
        """The same epoch from the start of the step before the loaded position."""
        if remix.changed or (mixture := self._dataset._mixture) is None:
            raise ArgumentError(
                "this checkpoint was saved within a step, which only its own mixture can do again. Remix "
                "from a checkpoint that was saved between two steps."
            )
        return remix._replace(order=mixture.continued(_given(mixture, position, remix)))

    @cached_property
    def _digests(self) -> tuple[str, str]:
        return digests(self._dataset._order, self._dataset._rows)

    def _mismatch(self, state: Mapping[str, Any]) -> ArgumentError:
        advice = " To change the mixture, pass remix=True." if self._dataset._mixture else ""
        if state["data"] != self._digests[0]:
            return ArgumentError(
                "this state was saved on other data: another cache, version or split. If the cache has "
                "been rebuilt since, open the version that training began with: open_dataset(..., version=N)."
                + advice
            )
        return ArgumentError(
            "this state was saved on the same data in another order. Use the same seeds, buffer sizes, "
            f"slices and mixture as the run that saved it.{advice}"
        )

    def _remix(self, state: Mapping[str, Any], epoch: int, position: int, changed: bool) -> Remix | None:
        if (mixture := self._dataset._mixture) is None:
            raise ArgumentError(
                f"to go on from this state, the loader's dataset must be {_REMIXABLE}. Shuffle and repeat "
                "the sources, not the mixture. To stop a source, keep it with probability 0."
            )
        given = _source_rows(state, mixture, epoch, position)
        given += [0] * (len(mixture.sources) - len(given))
        leads = [rows - due for rows, due in zip(given, mixture.given(position), strict=True)]
        return Remix(mixture.continued(given), leads, changed) if position else None


def _given(mixture: Mixture, position: int, remix: Remix | None) -> list[int]:
    due = mixture.given(position)
    return [rows + lead for rows, lead in zip(due, remix.leads, strict=True)] if remix else due


def _check_keys(state: Mapping[str, Any]) -> None:
    if isinstance(state, Mapping) and state.get("version", _PLAIN) not in (_PLAIN, _REMIXED):
        raise ArgumentError(
            f"this state has version {state['version']!r}, and this shardwright resumes versions "
            f"{_PLAIN} and {_REMIXED}. Resume with the release that saved it."
        )
    if not isinstance(state, Mapping) or not set(state) >= _KEYS:
        raise ArgumentError("this is no state of a Loader. Pass what state_dict() returned.")
    if state["version"] == _REMIXED and not set(state) >= _MIXTURE_KEYS:
        raise ArgumentError(
            f"this state has version {_REMIXED} but lacks its sources. Pass all that state_dict() returned."
        )


def _source_rows(state: Mapping[str, Any], mixture: Mixture, epoch: int, position: int) -> list[int]:
    """How many rows the state says that the first sources of `mixture` have given."""
    names = mixture.names(epoch)
    if state["version"] == _PLAIN and f"{state['data']}:{state['order']}" == names[0]:
        return [position]  # The whole dataset that was read so far is now the first source.
    if not set(state) >= _MIXTURE_KEYS:
        raise ArgumentError(
            "this state is neither of this mixture's first source nor of a mixture that can be remixed, "
            f"which is {_REMIXABLE}. If it is a mixture's from shardwright 0.1.0, load it into a Loader of "
            "that mixture, and remix from that Loader's state_dict()."
        )
    saved, given = state["sources"], state["source_rows"]
    if not (
        isinstance(saved, list | tuple)
        and isinstance(given, list | tuple)
        and len(saved) == len(given)
        and sum(whole_number("each of the state's source_rows", rows) for rows in given) == position
    ):
        raise ArgumentError("this state's source_rows do not fit its position. Pass it as it was saved.")
    _check_sources(list(map(str, saved)), names)
    return list(map(int, given))


def _check_sources(saved: list[str], names: list[str]) -> None:
    """A changed source must not pass for a new one, which would give its rows again."""
    rule = "Keep every source in its place, with probability 0 to stop it, and add new ones at the end."
    if len(saved) > len(names):
        raise ArgumentError(f"this state has {len(saved)} sources, and the mixture has {len(names)}. {rule}")
    for index, (old, new) in enumerate(zip(saved, names, strict=False)):
        if old.split(":")[0] != new.split(":")[0]:
            raise ArgumentError(
                f"datasets[{index}] of the mixture is other data than the state was saved on: another "
                f"cache, version or split. {rule}"
            )
        if old != new:
            raise ArgumentError(
                f"datasets[{index}] of the mixture is in another order than the state was saved in. Use the "
                "same seeds, buffer sizes, slices and repeats, and do not add or drop a take on the mixture."
            )
