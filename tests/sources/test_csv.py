import csv
import io
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shardwright.errors import BadFile, BadRow
from shardwright.sources.formats.csv import reader as csv_reader
from shardwright.sources.formats.csv.numbers import NUMBER, read_numbers
from support.sources import blocks_of, load, scratch, write


def table(tmp_path, text, name="a.csv", **options):
    return load(write(tmp_path / name, text), options=options)


def column(tmp_path, cells, **options):
    text = "id;x\n" + "".join(f"r;{cell}\n" for cell in cells)
    whole = table(tmp_path, text, **options)
    with blocks_of(1):
        assert repr(table(tmp_path, text, **options).rows) == repr(whole.rows)
    return [row["x"] for row in whole.rows]


TEXT = st.text('ab1 ,;|\t"\r\n\0\ufeffé\\#', max_size=6).map(
    lambda text: text + "z" * (text.strip("1") == "" and text != "")
)
COLUMNS = st.sampled_from(
    [
        TEXT,
        TEXT,
        st.integers(-(2**63), 2**63 - 1),
        st.floats(allow_nan=False, allow_infinity=False),
        st.booleans(),
    ]
)
TABLES = st.lists(COLUMNS, min_size=1, max_size=3).flatmap(
    lambda columns: st.lists(st.tuples(*columns), min_size=1, max_size=8)
)


@settings(max_examples=150)
@given(
    TABLES,
    st.sampled_from(",;|\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.integers(1, 80),
    st.integers(0, 8),
)
def test_what_csv_writer_writes_reads_back_under_any_block_size_and_split(
    rows, delimiter, quoting, block, edge
):
    names = ["x", "y", "w"][: len(rows[0])]
    with scratch() as folder, blocks_of(block):
        for name, part in (("a.csv", rows[:edge]), ("b.csv", rows[edge:])):
            text = io.StringIO()
            csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([names, *part])
            write(folder / name, text.getvalue())
        # One column does not show its delimiter.
        loaded = load(folder, options={"delimiter": delimiter} if len(names) == 1 else {})
    empty = None if quoting == csv.QUOTE_MINIMAL and len(names) > 1 else ""
    wanted = [[empty if cell == "" else cell for cell in row] for row in rows]
    # Quoted tabs and line ends can fall so that every line is a row as well. The user is then told.
    if not any("source.options.quoted" in note for note in loaded.notes):
        assert repr([list(row.values()) for row in loaded.rows]) == repr(wanted)
    else:
        assert delimiter == "\t"
        assert any("\n" in cell and "\t" in cell for row in rows for cell in row if isinstance(cell, str))


SCRAPS = st.sampled_from(
    [
        b"x",
        b",",
        b'"',
        b'""',
        b"\n",
        b"\r",
        b"\r\n",
        b" ",
        b"\0",
        b"\xff",
        b"\xef\xbb\xbf",
        b"p,q\n",
        b'"r,\n",',
    ]
)


@settings(max_examples=150)
@given(st.lists(SCRAPS, max_size=14), st.integers(1, 40), st.booleans())
def test_fast_parser_and_block_edges_change_no_row_and_no_error(scraps, block, quoted):
    options = {"delimiter": ",", "header": True, "quoted": quoted}
    with scratch() as folder:
        path = write(folder / "a.csv", b"a,b\n" + b"".join(scraps))
        with mock.patch.object(csv_reader, "parse_fast", return_value=None):
            exact = load(path, skip=True, options=options)
        with blocks_of(block):
            fast = load(path, skip=True, options=options)
    assert (fast.rows, fast.lines, fast.rejects) == (exact.rows, exact.lines, exact.rejects)


@pytest.mark.parametrize(
    "odd",
    [
        "007",
        "+49",
        "0x1F",
        "1_000",
        " 1",
        "1.",
        "NA",
        "nan",
        "inf",
        "1e400",
        "1e-400",
        "true",
        "١",
        "9" * 19,
        "0.12345678901234567891",
        "1e" + "9" * 30,
    ],
)
def test_one_cell_that_is_no_plain_number_keeps_its_column_text(tmp_path, odd):
    assert column(tmp_path, ["12", "1.50", odd]) == ["12", "1.50", odd]


def test_numbers_and_booleans_are_typed_where_that_is_exact(tmp_path):
    assert repr(column(tmp_path, ["-4", "", str(2**63 - 1)])) == repr([-4, None, 2**63 - 1])
    assert repr(column(tmp_path, ["4", ".5", "1E3", "1.000000000000000056e-01"])) == "[4.0, 0.5, 1000.0, 0.1]"
    assert repr(column(tmp_path, ["TRUE", "", "false"])) == "[True, None, False]"
    assert column(tmp_path, ["0.5", str(2**53 + 1)]) == ["0.5", str(2**53 + 1)]


def test_decimal_commas_stay_text_until_the_option_says_so(tmp_path):
    loaded = table(tmp_path, "item;price\ntea;3,50\n")
    assert loaded.rows == [{"item": "tea", "price": "3,50"}]
    assert "source.options.decimal" in loaded.notes[0]
    assert column(tmp_path, ["3,50", "2"], decimal=",") == [3.5, 2.0]
    assert column(tmp_path, ["3,50", "1.000"], decimal=",") == ["3,50", "1.000"]


@pytest.mark.parametrize(
    "text",
    [
        "name|n\noak|1\nelm|2",
        "name\tn\noak\t1\nelm\t2\n",
        "name,n\roak,1\relm,2\r",
        "name,n\r\r\noak,1\r\r\nelm,2\r\r\n",
        "\n\nname,n\n\noak,1\n   \nelm,2\n\n",
        "sep=:\r\nname:n\r\noak:1\r\nelm:2\r\n",
        "Trees\nname,n\noak,1\nelm,2\n",
        "Trees;\n;\nname;n\noak;1\nelm;2\n",
        "# made today, by a script\nname,n\noak,1\nelm,2\n",
        "\ufeffname\tn\r\noak\t1\r\nelm\t2\r\n".encode("utf-16-be"),
        "name,n\noak,1\nelm,2\n".encode("utf-16-le"),
    ],
)
def test_file_that_settles_its_own_layout_needs_no_option(tmp_path, text):
    assert table(tmp_path, text).rows == [{"name": "oak", "n": 1}, {"name": "elm", "n": 2}]


def test_title_that_may_be_a_header_is_refused_with_the_option(tmp_path):
    text = "Trees\nname,kind\noak,tall\n"
    with pytest.raises(BadFile, match=r"(?s)line 1: .*skip_rows: 1"):
        table(tmp_path, text)
    loaded = table(tmp_path, text, skip_rows=1)
    assert (loaded.rows, loaded.lines) == ([{"name": "oak", "kind": "tall"}], [3])


def test_first_row_of_data_is_not_lost_as_a_header(tmp_path):
    text = "oak,1\nelm,2\n"
    with pytest.raises(BadFile, match="header: false"):
        table(tmp_path, text)
    assert table(tmp_path, text, header=False).rows[0] == {"column_1": "oak", "column_2": 1}
    assert table(tmp_path, text, names=["a", "b"]).rows[0] == {"a": "oak", "b": 1}
    assert table(tmp_path, text, names=["a", "b"], header=True).rows == [{"a": "elm", "b": 2}]
    assert table(tmp_path, "land,2020,2021\nfi,1,2\n").rows == [{"land": "fi", "2020": 1, "2021": 2}]


def test_no_column_is_lost_to_a_repeated_or_empty_name(tmp_path):
    assert list(table(tmp_path, ",a,a,a_2,a\n1,2,3,4,5\n").types) == ["column_1", "a", "a_3", "a_2", "a_4"]


def test_legacy_encoding_names_its_line_and_the_option(tmp_path):
    text = 'a,b\nx,"one\ncafé"\n'.encode("cp1252")
    with pytest.raises(BadRow, match=r"(?s)line 3: .*options\.encoding"):
        table(tmp_path, text)
    assert table(tmp_path, text, encoding="cp1252").rows == [{"a": "x", "b": "one\ncafé"}]


def test_stray_quotes_are_kept_and_swallow_no_row(tmp_path):
    text = 'a,b\nx,5" disk\nx,"Stop" she said\nx,"open\nx,y\nx,"z"\nshort\n'
    loaded = load(write(tmp_path / "a.csv", text), skip=True)
    assert [row["b"] for row in loaded.rows] == ['5" disk', '"Stop" she said', "y", "z"]
    assert [line for line, _ in loaded.rejects] == [4, 7]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (['"opens', "plain", 'closes"'], None),
        (['"Hello"', "plain"], None),
        (['{"a": ""}', '"x"'], None),
        (['"say ""hi"""', '"x"'], ['say "hi"', "x"]),
        (['"two\nlines"', "x"], ["two\nlines", "x"]),
    ],
)
def test_tsv_quoting_is_settled_by_the_whole_file(tmp_path, cells, wanted):
    text = "id\ttext\n" + "".join(f"1\t{cell}\n" for cell in ["filler"] * 60 + cells)
    with blocks_of(16):
        assert [row["text"] for row in table(tmp_path, text, "a.tsv").rows[60:]] == (wanted or cells)


def test_cell_far_larger_than_a_block_is_read_and_later_lines_keep_their_numbers(tmp_path):
    cell = 'a ""line""\r\n' * 20_000
    with blocks_of(1000):
        loaded = table(tmp_path, f'a,b\nx,"{cell}"\ny,z\n')
    assert (loaded.rows[0]["b"], loaded.lines) == (cell.replace('""', '"'), [2, 20_003])


@pytest.mark.parametrize("block", [700, 1 << 20])
def test_quoted_prose_never_reaches_the_slow_parser(tmp_path, block):
    rows = [{"n": n, "text": 'Well, "so",\r\nthen é. ' * 20, "none": None} for n in range(30)]
    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys(), *(row.values() for row in rows)])
    with (
        blocks_of(block),
        mock.patch.object(csv_reader._CsvReader, "_valid_rows", side_effect=AssertionError),
    ):
        assert table(tmp_path, text.getvalue()).rows == rows


def test_rows_of_nulls_and_a_header_further_down_are_kept_and_remarked_on(tmp_path):
    loaded = table(tmp_path, "a,b\nx,y\n,\na,b\n")
    assert [list(row.values()) for row in loaded.rows] == [["x", "y"], [None, None], ["a", "b"]]
    assert len(loaded.notes) == 2


@settings(max_examples=400)
@given(
    st.lists(
        st.none() | st.text("0019-+.eE", max_size=5) | st.from_regex(NUMBER, fullmatch=True),
        min_size=1,
        max_size=3,
    )
)
def test_cells_are_numbers_together_only_if_each_is_one_by_itself(cells):
    assume(any(cells))
    numbers = read_numbers(pa.array(["x", *cells])[1:])
    filled = [cell for cell in cells if cell is not None]
    if numbers is not None:
        assert all(NUMBER.fullmatch(cell) and read_numbers(pa.array([cell])) for cell in filled)
        assert numbers.drop_null().to_pylist() == [
            int(cell) if cell.lstrip("-").isdigit() else float(cell) for cell in filled
        ]
    else:
        assert not all(NUMBER.fullmatch(cell) and len(cell) < 5 for cell in filled)
