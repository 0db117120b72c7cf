"""How many of a CSV column's cells are numbers. It is kept in a shard's record."""

import msgspec


class CellTally(msgspec.Struct, omit_defaults=True):
    """Of one column. `1,200.75` is an odd cell and a number; `n/a` and `$5` are odd and count as neither."""

    numbers: int = 0
    words: int = 0
    # The start of the first odd cell, and its line.
    odd: str | None = None
    line: int = 0

    @property
    def is_mostly_numbers(self) -> bool:
        if self.numbers <= 2 and len((self.odd or "").split()) != 1:
            return False  # So few numbers say little beside a phrase or an empty string.
        return self.words < self.numbers and self.words <= max(2, self.numbers // 10)
