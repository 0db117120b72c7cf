"""Excel workbooks. One sheet is read, and a row's line is its number there."""

from importlib.util import find_spec

from shardwright.errors import JobError
from shardwright.sources.formats.base import Blocks, Content, Format
from shardwright.sources.scan import Scan


class Xlsx(Format):
    endings = ("xlsx", "xlsm")
    is_binary = has_footer = True

    def recognises(self, head: bytes, named: Format | None) -> bool:
        """A workbook is a zip archive, which may start with any of its members."""
        return head.startswith(b"PK\x03\x04") and (named is self or b"xl/workbook.xml" in head)

    def read(self, content: Content, scan: Scan) -> Blocks:
        if not find_spec("openpyxl"):
            raise JobError("Excel workbooks need an extra: pip install 'shardwright[xlsx]'")
        from shardwright.sources.formats.xlsx.reader import read_xlsx

        return read_xlsx(content, scan)
