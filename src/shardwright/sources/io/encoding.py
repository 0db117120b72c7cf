"""Text in any encoding, as UTF-8 without a byte order mark."""

from __future__ import annotations

import codecs
import struct
from collections.abc import Iterator

import pyarrow as pa

from shardwright.errors import BadFile, BadRow

UTF8 = "utf-8"
ADVICE = "If the file has another encoding, set source.options.encoding, for example to cp1252."
# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF8: UTF8,
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def find_encoding(head: bytes, option: str | None) -> tuple[str, int]:
    """The encoding, and the length of its byte order mark. A mark outranks the job's option."""
    for mark, name in _MARKS.items():
        if head.startswith(mark):
            return name, len(mark)
    if option not in (None, "utf-16", "utf-32"):
        return UTF8 if option == "utf-8-sig" else option, 0
    even, odd = head[:512:2], head[1:512:2]
    for name, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        # Latin text in UTF-16 has a zero in every other byte.
        if len(high) >= 4 and high.count(0) > len(high) * 0.7 and 0 not in low:
            return name, 0
    return f"{option}-le" if option else UTF8, 0


def transcode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    state = decoder.getstate()
    chunk = b""
    try:
        for chunk in chunks:
            state = decoder.getstate()
            yield decoder.decode(chunk).encode()
        chunk = b""
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError) and chunk:
            # What came before the fault gives the error its line.
            decoder.setstate((b"", state[1]))
            yield decoder.decode(error.object[: error.start]).encode()
        raise BadFile(f"the text is not valid {encoding}", advice=ADVICE) from None


def is_utf8(data: bytes) -> bool:
    # Arrow checks without building a string.
    offsets = pa.py_buffer(struct.pack("=2q", 0, len(data)))
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(data)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def not_utf8(error: UnicodeDecodeError, line: int) -> BadRow:
    """The bad row for an `error` in decoding a row that starts on `line`."""
    return BadRow(
        f"the text is not valid UTF-8 (byte 0x{error.object[error.start]:02X})",
        line + error.object.count(b"\n", 0, error.start),
        raw=as_raw(error.object),
        advice=ADVICE,
    )


def as_raw(row: bytes) -> str:
    return row.decode(errors="backslashreplace").rstrip("\r\n")
