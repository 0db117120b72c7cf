"""Excel workbooks.

workbooks/typed.xlsx is typed.csv as LibreOffice 7.4 takes such typing and saves it:
soffice --headless --infilter='CSV:44,34,76,1,,1033,true,true,false,false,false,-1,true' --convert-to xlsx
"""

import io
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.errors import BadFile, BadRow, JobError
from shardwright.sources.suggest import suggest_job
from support.jobs import build, rows_of
from support.sources import blocks_of, listed, load, scratch, write

TYPED = Path(__file__).parent / "workbooks" / "typed.xlsx"


def workbook(path, rows=None, formats=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, content in (sheets or {"Sheet1": rows}).items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
        for address in formats:
            sheet[address].number_format = formats[address]
    Path(path).parent.mkdir(exist_ok=True)
    book.save(path)
    return str(path)


def edited(path, member, change):
    """The same archive, with one member changed, or left out where `change` gives None."""
    with zipfile.ZipFile(io.BytesIO(Path(path).read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            if (data := change(old.read(name)) if name == member else old.read(name)) is not None:
                new.writestr(name, data)
    return path


def test_workbook_saved_by_libreoffice_with_a_title_empty_rows_and_typed_dates():
    loaded = load(str(TYPED))
    assert {name: [row[name] for row in loaded.rows] for name in loaded.types} == {
        "id": [1, 2, 3],
        "name": ["Zoë", "two\nlines", "NA"],
        "zip": ["00501", "10001", None],
        "day": [date(2024, 3, 1), date(2024, 3, 2), date(2024, 3, 3)],
        "seen": [datetime(2024, 3, 1, 14, 30), datetime(2024, 3, 2), datetime(2024, 3, 3, 21, 5)],
        "due": ["2024-04-01", "soon", "2024-04-03"],
        "price": [1200.5, 3.0, None],
        "share": [0.15, 0.025, 1.0],
        "paid": [True, False, True],
        "total": ["2", "4", "#DIV/0!"],
    }
    assert loaded.lines == [4, 5, 7]
    assert "the header is on line 3" in loaded.notes[0]
    assert "'due' holds dates, but was read as text because of cells such as 'soon'" in loaded.notes[1]


def test_declared_types_make_bad_rows_that_are_named_by_their_number_in_the_sheet():
    types = {"due": "date32", "total": "int8", "seen": "timestamp[s]"}
    loaded = load(str(TYPED), skip=True, columns=list(types), types=types)
    assert loaded.rows == [{"due": date(2024, 4, 1), "total": 2, "seen": datetime(2024, 3, 1, 14, 30)}]
    assert [line for line, _ in loaded.rejects] == [5, 7]


def test_init_writes_a_job_that_runs_and_is_reused(project):
    write(Path("data/orders.xlsx"), TYPED.read_bytes())
    write(Path("data/~$orders.xlsx"), "Excel's lock")
    project.write("job.yaml", suggest_job("data", "out"))
    result = build("job.yaml")
    assert result.rows == 3
    assert any("line 7: the column 'total' holds numbers" in note for note in result.notes)
    assert build("job.yaml").shards["built"] == 0


def test_type_of_a_column_comes_from_all_the_files(project):
    workbook("data/a.xlsx", [["when", "n"], [date(2024, 1, 2), 1]])
    workbook("data/b.xlsx", [["when", "n"], [datetime(2024, 1, 3, 4, 5, 6), 2.5]])
    build({"source": "data", "output": "out"})
    assert rows_of("out") == [
        {"when": datetime(2024, 1, 2), "n": 1.0},
        {"when": datetime(2024, 1, 3, 4, 5, 6), "n": 2.5},
    ]
    workbook("data/c.xlsx", [["when", "n"], ["never", "007"]])
    build({"source": "data", "output": "out"})
    assert sw.open_dataset("out")[:] == {
        "when": ["2024-01-02", "2024-01-03 04:05:06", "never"],
        "n": ["1", "2.5", "007"],
    }


def test_values_keep_what_the_sheet_shows(tmp_path):
    row = [501, 5551234, "12", time(9, 30), timedelta(hours=37, minutes=30), "a_x000D_\nb", 20240301]
    path = workbook(
        tmp_path / "a.xlsx", [list("abcdefg"), row], {"G2": "yyyy-mm-dd", "A2": "00000", "B2": "000\\-0000"}
    )
    assert list(load(path).rows[0].values()) == [
        "00501",
        "555-1234",
        "12",
        "09:30:00",
        "37:30:00",
        "a\r\nb",
        20240301,
    ]


def test_number_stored_as_text_among_numbers_is_noted_until_the_type_is_given(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["n"], [1], ["2"]])
    assert "numbers, such as 2, are stored as text" in load(path).notes[0]
    declared = load(path, types={"n": "int64"})
    assert (declared.rows, declared.notes) == ([{"n": 1}, {"n": 2}], [])


COLUMNS = [
    st.integers(-(10**14), 10**14),
    st.integers(-(10**9), 10**9).map(lambda number: number / 64),
    st.booleans(),
    st.dates(date(1900, 3, 1)),
    st.text('ab0 ,"\n\té', min_size=1),
]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 9), *(st.none() | column for column in COLUMNS)), max_size=5))
def test_cells_come_back_as_they_were_written_however_the_blocks_are_cut(rows):
    with scratch() as folder, blocks_of(16):
        loaded = load(workbook(folder / "a.xlsx", [list("abcdef"), *rows]), options={"header": True})
    assert [tuple(row.values()) for row in loaded.rows] == rows


def test_margins_give_no_column_and_a_cell_beside_the_table_is_kept(tmp_path):
    rows = [[], [None, "id", "id"], [None, 1, "a"], [None, 2, "b"], [None, 3, "c", None, "check"]]
    loaded = load(workbook(tmp_path / "a.xlsx", rows))
    assert loaded.rows[2] == {"id": 3, "id_2": "c", "column_5": "check"}
    assert "no name above them" in loaded.notes[0]


@pytest.mark.parametrize(
    ("rows", "message", "options", "first"),
    [
        (
            [["Report"], ["a", "b", "c"], ["x", "y", "z"]],
            "skip_rows: 1",
            {"skip_rows": 1},
            {"a": "x", "b": "y", "c": "z"},
        ),
        ([[5, 7], [6, 9]], "header: false", {"header": False}, {"column_1": 5, "column_2": 7}),
        ([[5, 7], [6, 9]], "and names", {"names": ["a", "b"]}, {"a": 5, "b": 7}),
    ],
)
def test_unsure_title_or_header_is_an_error_that_names_the_option(tmp_path, rows, message, options, first):
    path = workbook(tmp_path / "a.xlsx", rows)
    with pytest.raises(BadFile, match=message):
        load(path)
    assert load(path, options=options).rows[0] == first


def test_sheets_that_are_not_read_are_named(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Empty=[], **{"2023": [["a"], ["x"]], "2024": [["a"], ["y"]]})
    loaded = load(path)
    assert loaded.rows == [{"a": "x"}]
    assert "only the sheet '2023' was read, and not '2024'" in loaded.notes[0]
    assert load(path, options={"sheet": 2024}).rows == [{"a": "y"}]
    with pytest.raises(BadFile, match=r"no sheet '2025'(.|\n)*'Empty', '2023', '2024'"):
        load(path, options={"sheet": "2025"})


def test_formula_that_was_never_computed_is_a_bad_row_and_no_null(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["a", "b"], [1, 2], [2, "=A3*2"]])
    with pytest.raises(BadRow, match="line 3: the formula in B3 has no saved result"):
        load(path)


def test_size_that_a_writer_understates_loses_no_row(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["a", "b"], ["x", 1], ["y", 2]])
    edited(path, "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b'ref="A1:B3"', b'ref="A1"'))
    assert load(path).rows == [{"a": "x", "b": 1}, {"a": "y", "b": 2}]


@settings(max_examples=30)
@given(st.integers(1, TYPED.stat().st_size - 1), st.booleans())
def test_truncated_or_corrupt_workbook_is_an_error_and_never_other_rows(at, is_cut):
    data = TYPED.read_bytes()
    with scratch() as folder:
        path = write(
            folder / "a.xlsx", data[:at] + (b"" if is_cut else bytes([data[at] ^ 85]) + data[at + 1 :])
        )
        try:
            rows = load(str(path)).rows
        except BadFile:
            return
    assert not is_cut and rows == load(str(TYPED)).rows


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("xl/worksheets/sheet1.xml", lambda xml: xml[: xml.index(b'<row r="7"')]),
        ("xl/worksheets/sheet1.xml", lambda xml: None),
        ("xl/worksheets/sheet1.xml", lambda xml: xml.replace(b'<row r="7"', b'<row r="4"')),
        ("xl/sharedStrings.xml", lambda xml: None),
        ("xl/styles.xml", lambda xml: None),
    ],
)
def test_damaged_member_of_a_whole_archive_is_an_error(tmp_path, member, change):
    path = edited(write(tmp_path / "a.xlsx", TYPED.read_bytes()), member, change)
    with pytest.raises(BadFile, match="not a valid Excel workbook"):
        load(str(path))


def test_workbook_beside_other_data_is_left_out_unless_it_is_asked_for(tmp_path):
    write(tmp_path / "a.csv", "a\n1\n")
    workbook(tmp_path / "codebook.xlsx", [["b"], ["x"]])
    assert list(listed(str(tmp_path)).left_out) == [str(tmp_path / "codebook.xlsx")]
    assert load(str(tmp_path), format="xlsx").rows == load(f"{tmp_path}/*.xlsx").rows == [{"b": "x"}]


def test_old_or_encrypted_workbook_says_how_to_save_it(tmp_path):
    with pytest.raises(BadFile, match=r"old or encrypted(.|\n)*\.xlsx"):
        load(str(write(tmp_path / "a.xlsx", b"\xd0\xcf\x11\xe0" + bytes(600))))


def test_missing_extra_gives_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(JobError, match=r"pip install 'shardwright\[xlsx\]'"):
        load(str(TYPED))
