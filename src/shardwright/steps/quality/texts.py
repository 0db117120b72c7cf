"""Many texts at once, and their lines, as the rules measure them. Lengths count code points."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

if TYPE_CHECKING:
    from shardwright.steps.quality.words import Words

Flags = NDArray[np.bool_]
Values = NDArray[Any]

# Where `str.splitlines` cuts, besides at a newline.
_OTHER_BREAKS = r"\r\n|[\v\f\r\x1c-\x1e\x{85}\x{2028}\x{2029}]"


class Texts:
    """`strings` is a `large_string` array without nulls."""

    def __init__(self, strings: pa.Array) -> None:
        self.strings = strings

    def __len__(self) -> int:
        return len(self.strings)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        lengths: NDArray[np.int64] = pc.utf8_length(self.strings).to_numpy()
        return lengths

    @property
    def sizes(self) -> NDArray[np.int64]:
        """In bytes, which unlike `lengths` need no counting."""
        sizes: NDArray[np.int64] = pc.binary_length(self.strings).to_numpy()
        return sizes

    @property
    def is_empty(self) -> Flags:
        empty: Flags = self.sizes == 0
        return empty

    @cached_property
    def words(self) -> Words:
        """Found line by line, so that rules on lines need not find them again."""
        return self.stripped_lines.words.grouped(self.stripped_lines.edges)

    @cached_property
    def word_counts(self) -> Values:
        """Whoever knows them already may set this, which saves finding the words."""
        return self.words.counts

    @cached_property
    def lines(self) -> Segments:
        """Cut at each newline, so a text has one more than it has newlines."""
        return self._segments(pc.split_pattern(self.strings, "\n"))

    @cached_property
    def stripped_lines(self) -> Segments:
        """What `str.splitlines` gives, each line stripped."""
        texts = self
        if (has_others := self.matches(_OTHER_BREAKS)).any():
            replaced = pc.replace_substring_regex(self.strings.filter(has_others), _OTHER_BREAKS, "\n")
            texts = Texts(pc.replace_with_mask(self.strings, has_others, replaced))
        lines = texts.lines.keep(~(texts.lines.is_empty & texts.lines.is_last))
        return lines.holding(pc.utf8_trim_whitespace(lines.strings))

    def paragraphs(self) -> Segments:
        return self._segments(pc.split_pattern_regex(pc.utf8_trim_whitespace(self.strings), r"\n\n+"))

    def _segments(self, lists: pa.Array) -> Segments:
        return Segments(lists.flatten(), pc.list_parent_indices(lists).to_numpy(), len(self))

    def matches(self, pattern: str) -> Flags:
        """Whether the RE2 pattern is found in each text."""
        found: Flags = pc.match_substring_regex(self.strings, pattern).to_numpy(zero_copy_only=False)
        return found

    def starts_with(self, prefix: str) -> Flags:
        found: Flags = pc.starts_with(self.strings, prefix).to_numpy(zero_copy_only=False)
        return found

    def ends_with(self, suffix: str) -> Flags:
        found: Flags = pc.ends_with(self.strings, suffix).to_numpy(zero_copy_only=False)
        return found

    def count(self, substring: str) -> NDArray[np.int64]:
        """Matches do not overlap."""
        # RE2 is several times as fast as Arrow's own search.
        counts: NDArray[np.int64] = pc.count_substring_regex(self.strings, rf"\Q{substring}\E").to_numpy()
        return counts


class Segments(Texts):
    """The lines or paragraphs of `row_count` texts, in order. `rows` says which text each is from."""

    def __init__(self, strings: pa.Array, rows: NDArray[np.int64], row_count: int) -> None:
        super().__init__(strings)
        self.rows, self._row_count = rows, row_count

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.rows, minlength=self._row_count)

    @property
    def edges(self) -> NDArray[np.int64]:
        """Where each text's segments start, and then where the last ones end."""
        return np.concatenate([[0], np.cumsum(self.counts)])

    @cached_property
    def words(self) -> Words:
        from shardwright.steps.quality.words import Words

        return Words(self.strings)

    @property
    def is_first(self) -> Flags:
        return np.diff(self.rows, prepend=-1) > 0

    @property
    def is_last(self) -> Flags:
        return np.diff(self.rows, append=self._row_count) > 0

    def total(self, values: NDArray[Any]) -> Values:
        """For each text, the sum of its segments' values."""
        return np.bincount(self.rows, values, self._row_count)

    @property
    def total_length(self) -> Values:
        return self.total(self.lengths)

    def share(self, flags: Flags) -> Values:
        return ratio(self.total(flags), self.counts)

    def keep(self, flags: Flags) -> Segments:
        if flags.all():
            return self
        return Segments(self.strings.filter(flags), self.rows[flags], self._row_count)

    def holding(self, strings: pa.Array) -> Segments:
        return Segments(strings, self.rows, self._row_count)

    def repeats(self) -> Flags:
        """Whether each equals an earlier segment of its text."""
        ids = pc.dictionary_encode(self.strings).indices.to_numpy()
        repeats = np.ones(len(self), np.bool_)
        repeats[np.unique(self.rows * len(self) + ids, return_index=True)[1]] = False
        return repeats

    def joined(self) -> pa.Array:
        """Each text's segments, with newlines between them."""
        lists = pa.LargeListArray.from_arrays(self.edges, self.strings)
        return pc.binary_join(lists, pa.scalar("\n", pa.large_string()))


def ratio(part: Values, whole: Values) -> Values:
    """NaN, which fails no rule, where `whole` is 0."""
    quotients: Values = part / np.where(whole > 0, whole, np.nan)
    return quotients
