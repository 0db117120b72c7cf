"""One column of a dataset: its values, and the distinct ones among them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from shardwright.reading.arguments import ArgumentError, one_of
from shardwright.reading.positions import key_positions
from shardwright.reading.rows.batch import OutputBatch
from shardwright.reading.scan import scan

if TYPE_CHECKING:
    from shardwright.reading.dataset import Dataset

_SHOWN_VALUES = 5
_PLAIN_TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class ColumnView(Sequence[Any]):
    """What `ds["text"]` gives. Like a list, but it reads only the values that are asked for."""

    def __init__(self, dataset: Dataset, name: str, fields: tuple[str, ...] = ()) -> None:
        self._dataset, self._name, self._fields = _narrowed(dataset, name), name, fields

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[Any]:
        for batch in scan(self._dataset._order, self._dataset._rows):
            yield from self._within(batch.values_or_nulls(self._name))

    def __reversed__(self) -> Iterator[Any]:
        yield from reversed(list(self))

    def __getitem__(self, key: Any) -> Any:
        """A value, a list of them or, for a name, that field of a column of dicts."""
        if isinstance(key, str):
            return self._field(key)
        positions, single = key_positions(self._dataset._order, key)
        values = self._within(self._dataset._fetch(positions).values_or_nulls(self._name))
        return values[0] if single else values

    def __eq__(self, other: object) -> Any:
        return list(self) == (list(other) if isinstance(other, ColumnView) else other)

    def __repr__(self) -> str:
        shown = [*map(repr, self[:_SHOWN_VALUES]), *["..."] * (len(self) > _SHOWN_VALUES)]
        return f"Column([{', '.join(shown)}])"

    def _field(self, key: str) -> ColumnView:
        schema, fields = self._dataset._rows.schema, (*self._fields, key)
        arrow = None if schema is None else schema.field(self._name).type
        for field in fields:
            if isinstance(arrow, pa.StructType):
                arrow = arrow.field(one_of("field", field, arrow.names)).type
        return ColumnView(self._dataset, self._name, fields)

    def _within(self, values: list[Any]) -> list[Any]:
        for field in self._fields:
            if not all(value is None or isinstance(value, Mapping) for value in values):
                raise ArgumentError(f"column {self._name!r} has values that are no dicts, so no {field!r}.")
            values = [None if value is None else value.get(field) for value in values]
        return values


def unique(dataset: Dataset, name: str) -> list[Any]:
    """In the order of their first rows. Memory grows with the distinct values, not with the rows."""
    dataset = _narrowed(dataset, name)
    found: dict[object, Any] = {}
    for batch in scan(dataset._order, dataset._rows):
        for value in _fewer(batch, name).values_or_nulls(name):
            found.setdefault(_key(value), value)
    return list(found.values())


def _narrowed(dataset: Dataset, name: str) -> Dataset:
    names = dataset.column_names
    if name in ("train", "validation", "test") and name not in names:
        raise ArgumentError(
            f"there is no column {name!r}. A dataset is one split: use open_dataset(path, split={name!r})."
        )
    one_of("column", name, names)
    # A map may need the other columns, and may leave this one out of some batches.
    return dataset if dataset._rows.schema is None else dataset.select_columns(name)


def _fewer(batch: OutputBatch, name: str) -> OutputBatch:
    """Without the repeats that Arrow can drop, which it does far faster than Python."""
    if name not in batch.columns or isinstance(column := batch.column(name), list):
        return batch
    # For other types its kernel is missing or wrong: a null string view becomes "".
    if not (pa.types.is_primitive(column.type) or column.type in _PLAIN_TEXT):
        return batch
    distinct = column.unique()
    return OutputBatch({name: distinct}, len(distinct))


def _key(value: Any) -> object:
    """Tells 1 from True and 1.0, takes all NaNs for one value, and makes lists and dicts hashable."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list, tuple(map(_key, value))
    if isinstance(value, Mapping):
        return dict, frozenset((name, _key(item)) for name, item in value.items())
    return type(value), value if value == value else None
