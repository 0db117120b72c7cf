"""WARC and WET files, as warcio writes them."""

import gzip
import io
import random
import sys
import zlib

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from shardwright.errors import BadFile, BadRow, JobError
from shardwright.sources import limits
from support.jobs import build, rows_of
from support.sources import listed, load, scratch, write

HTML = {"Content-Type": "text/html"}
PAGE = "<html><body>Привет, как у тебя сегодня дела?</body></html>"


def record(body, http=HTML, kind="response", url="http://a.example/", status="200 OK", **warc):
    writer = WARCWriter(buffer := io.BytesIO(), gzip=False)
    headers = StatusAndHeaders(status, list(http.items()), "HTTP/1.1") if kind == "response" else None
    writer.write_record(
        writer.create_warc_record(
            url,
            kind,
            io.BytesIO(body),
            len(body),
            warc_content_type="text/plain" if kind == "conversion" else "",
            http_headers=headers,
            warc_headers_dict={name.replace("_", "-"): value for name, value in warc.items()},
        )
    )
    return buffer.getvalue()


def members(records):
    return b"".join(gzip.compress(one, 1) for one in records)


def chunked(body):
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:], b""))


def pages(count, size=3000):
    rng = random.Random(0)
    return [record(rng.randbytes(size).hex().encode(), url=f"http://a.example/{n}") for n in range(count)]


def test_only_pages_become_rows_and_the_rest_is_counted(tmp_path):
    records = [
        record(b"a: b", kind="metadata"),
        record(b"<p>one", WARC_Date="2024-05-18T01:58:10Z", WARC_Record_ID="<urn:uuid:1>"),
        record(b"\x89PNG\r\n\x1a\n\0\0", {"Content-Type": "image/png"}),
        record(b"%PDF-1.4", WARC_Identified_Payload_Type="application/pdf"),
        record(b"\x89PNG\r\n\x1a\n\0\0", {"Server": "a"}),
        record(b"two", {"content-type": "Text/Plain"}, url="<http://b.example/>", WARC_Truncated="length"),
        record(b"<html>three", {"Server": "a"}),
    ]
    loaded = load(write(tmp_path / "unnamed", members(records)))
    assert loaded.rows[0] == {
        "url": "http://a.example/",
        "date": "2024-05-18T01:58:10Z",
        "id": "<urn:uuid:1>",
        "html": "<p>one",
    }
    assert [row["html"] for row in loaded.rows] == ["<p>one", "two", "<html>three"]
    assert (loaded.lines, loaded.rows[1]["url"]) == ([2, 6, 7], "http://b.example/")
    assert loaded.counts == {
        "records_that_are_no_response": 1,
        "responses_neither_HTML_nor_text": 3,
        "pages_cut_short_by_the_crawler": 1,
    }


def test_wet_gives_text_and_still_its_lines_where_a_job_asks_for_them(tmp_path):
    path = write(tmp_path / "a.warc.wet.gz", members([record("é\nb".encode(), kind="conversion")]))
    assert [(list(row), row["text"]) for row in load(path).rows] == [(["url", "date", "id", "text"], "é\nb")]
    assert load(path, format="text").rows[0] == {"text": "WARC/1.0"}


@pytest.mark.parametrize(
    ("http", "body"),
    [
        ({}, PAGE.encode()),
        ({}, PAGE.encode("cp1251")),
        ({"Content-Type": 'text/html; charset="KOI8-R"'}, PAGE.encode("koi8-r")),
        ({"Content-Type": "text/html; charset=nonsense"}, PAGE.encode()),
        ({"Content-Type": "text/html; charset=latin1"}, PAGE.encode("utf-8-sig")),
        ({}, PAGE.encode("utf-16")),
        ({"Content-Encoding": "gzip"}, gzip.compress(PAGE.encode())),
        ({"Content-Encoding": "br"}, brotli.compress(PAGE.encode())),
        ({"Content-Encoding": "deflate"}, zlib.compress(PAGE.encode())),
        ({"Transfer-Encoding": "chunked"}, chunked(PAGE.encode())),
        ({"Transfer-Encoding": "chunked", "Content-Encoding": "gzip"}, chunked(gzip.compress(PAGE.encode()))),
        ({"Transfer-Encoding": "chunked", "Content-Encoding": "gzip"}, PAGE.encode()),
        ({"Content-Encoding": "br"}, PAGE.encode()),
        ({"Content-Encoding": "UTF-8"}, PAGE.encode()),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else ",".join(value.values()),
)
def test_page_is_the_same_however_it_was_sent(tmp_path, http, body):
    assert load(write(tmp_path / "a.warc", record(body, HTML | http))).rows[0]["html"] == PAGE


def test_page_cut_inside_a_character_keeps_the_rest_and_is_counted(tmp_path):
    cut = record("éé".encode()[:3], {"Content-Type": "text/html; charset=utf-8"})
    loaded = load(write(tmp_path / "a.warc", cut))
    assert (loaded.rows[0]["html"], loaded.counts) == ("é\ufffd", {"pages_with_bytes_replaced": 1})


def test_error_pages_are_noted_and_can_be_told_apart(tmp_path):
    path = write(tmp_path / "a.warc", record(b"here") + record(b"gone", status="404 Not Found"))
    assert "list status in source.columns" in load(path).notes[0]
    assert [row["status"] for row in load(path, columns=["html", "status"]).rows] == [200, 404]


def test_unreadable_page_is_a_bad_row_and_the_next_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 1 << 20)
    gzipped = HTML | {"Content-Encoding": "gzip"}
    records = [
        record(b"\x1f\x8b\x08\0" + b"\xff" * 30, gzipped),
        record(gzip.compress(b"a" * (2 << 20)), gzipped),
        record(b"a" * (2 << 20)),
        record(b"a" * (2 << 20), {"Content-Type": "video/mp4"}),
        record(b"intact").replace(b"intact", b"broken"),
        record(b"last"),
    ]
    path = write(tmp_path / "a.warc", b"".join(records))
    loaded = load(path, skip=True)
    assert [row["html"] for row in loaded.rows] == ["last"]
    assert [line for line, _ in loaded.rejects] == [1, 2, 3, 5]
    with pytest.raises(BadRow, match=r"line 1: the page cannot be read.*\n  http://a.example/"):
        load(path)


def test_file_cut_at_any_byte_inside_a_record_is_an_error(tmp_path):
    first, last = record(b"one"), record(b"two")
    for name, whole, cut in (("a.warc", first, last[:-4]), ("a.warc.gz", members([first]), members([last]))):
        for size in [*range(1, len(cut), 5), len(cut) - 1]:
            with pytest.raises(BadFile, match=r"line [23]"):
                load(write(tmp_path / name, whole + cut[:size]), skip=True)


@pytest.mark.parametrize("length", [b"Content-Length: 9", b"Content-Length: 99", b"Content-Length: 4x"])
def test_wrong_length_is_an_error(tmp_path, length):
    first = record(b"a" * 40, kind="conversion").replace(b"Content-Length: 40", length)
    with pytest.raises(BadFile):
        load(write(tmp_path / "a.wet", first + record(b"two")), skip=True)


# Its record holds whole gzip members that start with WARC/1.0, byte for byte.
CRAWLED_CRAWL = record(members(pages(60)), {"Content-Type": "application/gzip"})
MIXED = members(pages(30)) + gzip.compress(CRAWLED_CRAWL, 0) + members(pages(30))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(15_000, 300_000))
def test_rows_and_lines_do_not_depend_on_the_cuts(shard_size):
    with scratch() as folder:
        loaded = load(write(folder / "a.warc.gz", MIXED), shard_size)
    assert loaded.pieces > 1
    assert [row["url"] for row in loaded.rows] == [f"http://a.example/{n}" for n in range(30)] * 2
    assert loaded.lines == [*range(1, 31), *range(32, 62)]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(5000, len(MIXED) - 2000))
def test_damage_in_a_cut_file_is_an_error(at):
    with scratch() as folder, pytest.raises(BadFile):
        load(write(folder / "a.warc.gz", MIXED[:at] + b"\xaa" * 40 + MIXED[at + 40 :]), 60_000, skip=True)


def test_file_compressed_as_a_whole_is_read_by_one_shard(tmp_path):
    loaded = load(write(tmp_path / "a.warc.gz", gzip.compress(b"".join(pages(9)))), 5000)
    assert (loaded.pieces, len(loaded.rows)) == (1, 9)


def test_build_spreads_one_file_over_shards(tmp_path):
    path = write(tmp_path / "crawl/a.warc.gz", members(pages(60)))
    source = {"paths": str(path.parent), "origin": True}
    result = build({"source": source, "output": str(tmp_path / "out"), "run": {"shard_size": 80_000}})
    assert result.shards["built"] == 3
    assert [row["_line"] for row in rows_of(tmp_path / "out")] == list(range(1, 61))


def test_crawl_beside_other_data_stays_left_out(tmp_path):
    write(tmp_path / "a.warc", record(b"one"))
    write(tmp_path / "a.cdx", "index")
    assert list(listed(tmp_path, base=tmp_path).left_out) == ["a.cdx"]
    write(tmp_path / "b.txt", "one")
    assert list(listed(tmp_path, base=tmp_path).left_out) == ["a.cdx", "a.warc"]


def test_missing_extra_gives_the_line_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "shardwright.sources.formats.warc.pages", raising=False)
    monkeypatch.setitem(sys.modules, "fastwarc.warc", None)
    with pytest.raises(JobError, match=r"pip install 'shardwright\[warc\]'"):
        load(write(tmp_path / "a.warc", record(b"one")))
