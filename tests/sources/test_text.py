import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import BadFile
from support.sources import blocks_of, load, scratch, write


def texts(loaded):
    return [row["text"] for row in loaded.rows]


@given(
    st.text("ab \r\n\u2028é"),
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_only_line_ends_part_rows_however_the_file_is_cut(text, block, shard, encoding):
    only_crs = "\n" not in text and text.count("\r") > 1
    *lines, last = text.replace("\r" if only_crs else "\r\n", "\n").split("\n")
    lines += [last] * bool(last)
    with scratch() as folder, blocks_of(block):
        loaded = load(write(folder / "a.txt", text.encode(encoding)), shard_size=shard)
    assert (texts(loaded), loaded.lines) == (lines, list(range(1, len(lines) + 1)))


def test_paragraphs_and_documents_are_whole_across_blocks_and_never_cut(tmp_path):
    text = "\none\r\n two\n \n\nthree"
    path = write(tmp_path / "a.txt", text)
    with blocks_of(2):
        paragraphs = load(path, shard_size=3, options={"sample_by": "paragraph"})
        document = load(path, shard_size=3, options={"sample_by": "document"})
    assert (texts(paragraphs), paragraphs.lines) == (["one\n two", "three"], [2, 6])
    assert texts(document) == [text]


def test_invalid_byte_costs_only_its_line(tmp_path):
    loaded = load(write(tmp_path / "a.txt", b"a\ncaf\xe9\nb"), skip=True)
    assert (texts(loaded), [line for line, _ in loaded.rejects]) == (["a", "b"], [2])


@pytest.mark.parametrize("block", [3, 1000])
def test_byte_that_the_named_encoding_lacks_is_an_error_with_its_line(tmp_path, block):
    with blocks_of(block), pytest.raises(BadFile, match="line 3: the text is not valid cp1252"):
        load(write(tmp_path / "a.txt", b"a\ncaf\xe9\nb\x81\n"), options={"encoding": "cp1252"})


def test_file_of_unknown_format_names_the_option(tmp_path):
    path = write(tmp_path / "notes.md", "hello\n")
    with pytest.raises(BadFile, match=r"source\.format"):
        load(path)
    assert texts(load(path, format="text")) == ["hello"]
