"""CSV and TSV. A file is never cut, since a line end may lie within a quoted cell."""

from shardwright.sources.formats.base import Blocks, Content, Format
from shardwright.sources.scan import Scan


class Csv(Format):
    endings: tuple[str, ...] = ("csv", "psv")
    usual_delimiter = b","

    def read(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.formats.csv.reader import read_csv

        return read_csv(content, self.usual_delimiter, scan)


class Tsv(Csv):
    endings = ("tsv", "tab")
    usual_delimiter = b"\t"
