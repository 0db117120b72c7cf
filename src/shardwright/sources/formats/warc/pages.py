"""WARC records to rows. FastWARC parses the headers and undoes HTTP's encodings; Resiliparse decodes."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from shardwright.errors import BadRow, JobError
from shardwright.sources import limits
from shardwright.sources.formats.base import Blocks
from shardwright.sources.formats.row_blocks import row_blocks
from shardwright.sources.formats.warc.records import MAX_HEADER_BYTES, RawRecord
from shardwright.sources.io.encoding import find_encoding
from shardwright.sources.scan import Scan

try:
    from fastwarc.warc import HeaderMap, WarcRecord
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding, detect_mime, map_encoding_to_html5
except ImportError:
    raise JobError("WARC files need the warc extra: pip install 'shardwright[warc]'") from None

_PAGE_TYPES = ("text/html", "application/xhtml+xml", "text/plain")
_CHUNK_SIZE = re.compile(rb"[0-9a-fA-F]+[ \t]*(;.*)?\r?\n")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def read_pages(records: Iterator[RawRecord], scan: Scan, *, verify: bool) -> Blocks:
    """With `verify`, a page must match its record's digest."""

    def rows() -> Iterator[tuple[dict[str, Any], int, int]]:
        for record in records:
            headers = HeaderMap()
            try:
                headers.parse(io.BytesIO(record.header))
                row = _row(record, headers, scan)
                if row and verify and not _matches_digest(record):
                    raise ValueError("it does not match its WARC-Block-Digest")
            except (OSError, ValueError) as error:
                # Nothing here reads the file, so an OSError is the library's word for bad data.
                url = headers.get("WARC-Target-URI") or ""
                scan.bad_row(BadRow(f"the page cannot be read: {error}", scan.lines, url))
                continue
            if row:
                yield row, scan.lines, len(row.get("html") or row.get("text") or "")

    return row_blocks(rows(), scan)


def _row(record: RawRecord, headers: HeaderMap, scan: Scan) -> dict[str, Any] | None:
    kind = (headers.get("WARC-Type") or "").lower()
    row: dict[str, Any] = {
        # WARC 1.0's grammar puts the URL in angle brackets, and wget follows it.
        "url": (url := headers.get("WARC-Target-URI")) and (url[1:-1] if url[0] + url[-1] == "<>" else url),
        "date": headers.get("WARC-Date"),
        "id": headers.get("WARC-Record-ID"),
    }
    if kind == "conversion" and _media_type(headers.get("Content-Type")) in ("text/plain", ""):
        _check_size(record.size)
        return row | {"text": _decode(record.block, "utf-8", scan)}
    if kind != "response":
        scan.count("records_that_are_no_response", 1)
        return None
    if not record.block.startswith(b"HTTP/") or not _is_page(response := _parse(record, "none"), headers):
        scan.count("responses_neither_HTML_nor_text", 1)
        return None
    _check_size(record.size)
    body = _body(record, response)
    if not (response.http_content_type or detect_mime(body) in _PAGE_TYPES):
        scan.count("responses_neither_HTML_nor_text", 1)
        return None
    declared = map_encoding_to_html5((response.http_charset or "").strip("\"' "), fallback_utf8=False)
    row["html"] = _decode(body, declared or detect_encoding(body, from_html_meta=True), scan)
    scan.count("pages_cut_short_by_the_crawler", "WARC-Truncated" in headers)
    status = response.http_headers.status_code
    if "status" in (scan.source.columns or ()):
        row["status"] = status
    elif status and status >= 300:
        scan.note(
            "redirects and error pages were kept as rows. To filter them, list status in source.columns."
        )
    return row


def _media_type(header: str | None) -> str:
    return re.split("[;,]", header or "")[0].strip().lower()


def _is_page(response: WarcRecord, headers: HeaderMap) -> bool:
    """The crawler's look at the content outranks the server's word. With neither, it may be one."""
    named = _media_type(headers.get("WARC-Identified-Payload-Type") or response.http_content_type)
    return not named or named in _PAGE_TYPES


def _parse(record: RawRecord, undo: Literal["none", "transfer", "content", "all"]) -> WarcRecord:
    response = WarcRecord()
    response.set_bytes_content(record.block)
    response.is_http = True
    response.parse_http(undo, MAX_HEADER_BYTES, quirks_mode=True)
    return response


def _body(record: RawRecord, response: WarcRecord) -> bytes:
    """Many crawlers store the body decoded, and keep the headers that say it is chunked or compressed."""
    http, body = response.http_headers, response.reader.read()
    chunked = "chunked" in (http.get("Transfer-Encoding") or "").lower() and _CHUNK_SIZE.match(body)
    if chunked:
        body = _parse(record, "transfer").reader.read()
    if (http.get("Content-Encoding") or "identity").lower() == "identity":
        return body
    try:
        reader = _parse(record, "all" if chunked else "content").reader
        decoded = bytearray()
        while part := reader.read(1 << 16):
            decoded += part
            _check_size(len(decoded))
    except OSError:
        if _CONTROL_BYTE.search(body, 0, 1024):
            raise
        return body
    return bytes(decoded)


def _check_size(size: int) -> None:
    if size > limits.MAX_ROW_BYTES:
        raise ValueError(limits.row_too_large(None).cause)


def _decode(body: bytes, encoding: str | None, scan: Scan) -> str:
    encoding, mark_size = find_encoding(body[:4], encoding)
    text = bytes_to_str(body[mark_size:], encoding, errors="replace", fallback_encodings=("utf-8",))
    scan.count("pages_with_bytes_replaced", "\ufffd" in text and "\ufffd".encode() not in body)
    return text


def _matches_digest(record: RawRecord) -> bool:
    # Files from before the standard, such as ClueWeb09's, have digests of other bytes.
    if record.header.startswith(b"WARC/1"):
        with suppress(OSError, ValueError):  # An algorithm that the library lacks.
            parsed = WarcRecord.from_bytes(record.header + record.block)
            return "WARC-Block-Digest" not in parsed.headers or parsed.verify_block_digest()
    return True
