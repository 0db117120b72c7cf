"""Files whose rows are kept, but are probably not the ones meant, get a note. Clean ones get none."""

import json

import pytest

from support.jobs import build, rows_of
from support.sources import blocks_of, load, write


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def of(files, steps=(), **source):
        for name, text in files.items():
            write(tmp_path / "d" / name, text)
        return build({"source": {"paths": "d", **source}, "steps": list(steps), "output": "cache"}).notes

    return of


def column(cells):
    return "id,v\n" + "".join(f'{number},"{cell}"\n' for number, cell in enumerate(cells))


def test_partition_column_is_named_unless_the_files_hold_it_or_the_job_settles_it(notes):
    files = {f"lang={lang}/year=2020/a.csv": "text,year\nx,2020\n" for lang in ("en", "fi")}
    [note] = notes(files)
    assert "'lang' is only in the names of folders" in note
    assert notes({}, origin=True) == []
    assert notes({}, paths="d/lang=en") == []


@pytest.mark.parametrize(
    ("stranger", "text"),
    [("label2id.json", '{"neg": 0, "pos": 1}'), ("z.csv", "awful,neg\nfine,pos\n"), ("a.jsonl", "{}\n")],
)
def test_file_that_shares_no_column_is_named(notes, stranger, text):
    [note] = notes({"reviews.csv": "text,label\nfine,pos\n", stranger: text})
    assert note.startswith(f"d/{stranger}: it shares no column with 'd/reviews.csv'")


@pytest.mark.parametrize(
    ("line", "is_data"),
    [
        ("awful,0", True),
        ("It broke at once.,neg", True),
        ("ok,neu", True),
        ("text,label", False),
        ("text,2023,2024", False),
    ],
)
def test_headerless_piece_of_one_row_is_named_but_an_empty_table_is_not(notes, line, is_data):
    found = notes({"a.csv": "text,label\nfine,1\n", "b.csv": f"{line}\n"})
    assert [note.startswith("d/b.csv: its only row") for note in found] == [True] * is_data


def test_file_with_none_of_the_chosen_columns_is_named(notes):
    [note] = notes({"a.csv": "id,text\n1,x\n", "b.csv": "id,body\n2,y\n3,z\n"}, columns=["text"])
    assert note.startswith("d/b.csv: it shares no column")


def test_files_whose_columns_overlap_or_that_are_empty_get_no_note(notes):
    assert (
        notes({"a.csv": "a\nx\ny\n", "b.csv": "a,b\nx,y\n", "c.csv": "b\ny\n", "e.csv": "b\n", "f.csv": ""})
        == []
    )


@pytest.mark.parametrize("cell", ["n/a", "#DIV/0!", "1,200.75", "Total", "12 kg", " 4", "$5", "+5", ""])
def test_first_cell_that_turns_numbers_into_text_is_named(notes, cell):
    with blocks_of(100):
        [note] = notes({"a.csv": column([*range(30), cell, 1.5, "later"])})
    assert note.startswith("d/a.csv, line 32: the column 'v'")
    assert repr(cell) in note
    assert rows_of("cache")[30]["v"] == cell


@pytest.mark.parametrize("cells", [["kg", 1, 2], ["NA"] * 50 + [1], ["1,200", "3,400.5", "9,000"]])
def test_row_of_units_and_columns_of_mostly_gaps_or_thousands_are_named(notes, cells):
    [note] = notes({"a.csv": column(cells)})
    assert note.startswith("d/a.csv, line 2:")
    assert notes({}, types={"v": "string"}) == []


@pytest.mark.parametrize("cell", ["1.200,75", "1\xa0200,75", "n/a"])
def test_decimal_commas_are_named_also_beside_thousands_or_a_gap(notes, cell):
    [note] = notes({"a.csv": f"item;price\na;3,5\nb;{cell}\nc;2,25\nd;4,5\n"})
    assert "source.options.decimal" in note
    assert repr(cell) in notes({}, options={"decimal": ","})[0]


def test_cells_are_judged_over_all_files(notes):
    [note] = notes({"a.csv": column(range(9)), "b.csv": column(["pending"])})
    assert note.startswith("d/b.csv, line 2:")
    assert notes({"c.csv": column(["a word"] * 30)}) == []


@pytest.mark.parametrize(
    "cells",
    [
        [120, "007", 345],
        ["+12025550100", 12025550101],
        [1, 10**30],
        ["yes", "no", 42],
        ["NA", "null"],
        [1, "a short tale", 2],
        [1, 2, "x"] * 9,
    ],
)
def test_codes_and_text_with_some_numbers_get_no_note(notes, cells):
    assert notes({"a.csv": column(cells)}) == []


def test_space_round_a_name_is_named_until_a_step_takes_it_off(notes):
    found = notes({"a.csv": "text ,id\nx,1\n", "b.jsonl": '{"id": 2, "\\u00a0label": "y"}\n'})
    assert [note.partition(" has a space")[0] for note in found] == [
        "d/a.csv: the column name 'text '",
        "d/b.jsonl: the column name '\\xa0label'",
    ]
    assert notes({}, [{"rename_columns": {"text ": "text", "\xa0label": "label"}}]) == []


@pytest.mark.parametrize(
    "text",
    [
        "Reviews,\ntext,label\nfine,pos\n",
        "Sales,,\nland,2020,2021\nfi,1,2\n",
        "Made by,Ada,\na,b,c\nx,y,z\n",
        "Reviews\n\ntext\nfine\n",
        "Reviews,March\n\ntext,label\nfine,pos\n",
    ],
)
def test_title_that_was_taken_for_the_header_is_named(tmp_path, text):
    path = write(tmp_path / "a.csv", text)
    assert "source.options.skip_rows" in load(path).notes[0]
    assert load(path, options={"header": True}).notes == []
    assert load(path, options={"skip_rows": 1}).rows[0].keys() & {"text", "land", "a"}


@pytest.mark.parametrize("text", [",text\n0,x\n1,y\n", "a,b,\nx,y,\nz,w,\n", "a,b\n\nx,y\n\nz,w\n"])
def test_pandas_index_trailing_delimiter_and_spaced_rows_are_no_title(tmp_path, text):
    assert load(write(tmp_path / "a.csv", text)).notes == []


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("a.json", {"text": {"0": "a", "1": "b"}, "label": {"0": 1, "1": 0}}),
        ("a.jsonl", {"text": {"0": "a", "1": "b"}}),
        ("a.json", {"text": {"x": "a", "y": "b"}, "label": {"x": 1, "y": 0}}),
        ("a.json", {"17": "a", "4": "b"}),
        ("a.json", {"ada": {"text": "a", "n": 1}, "bo": {"text": "b"}}),
        ("a.json", {"doc1": "a", "doc2": "b", "doc3": "c"}),
        ("a.json", {"version": 1, "data": {"x": {"text": "a"}, "y": {"text": "b"}}}),
        ("a.json", {"columns": ["text"], "index": [0, 1], "data": [["a"], ["b"]]}),
        ("a.json", {"text": ["a", "b"], "label": [1, 0]}),
    ],
)
def test_table_laid_out_as_one_object_is_named(tmp_path, name, document):
    path = write(tmp_path / name, json.dumps(document))
    loaded = load(path)
    assert loaded.rows == [document]
    assert "read as one row" in loaded.notes[0]
    assert load(path, format="jsonl").notes == []


@pytest.mark.parametrize(
    "document",
    [
        {},
        {"sentence1": "a", "sentence2": "b"},
        {"id": 1, "data": {"text": "a", "lang": "en"}},
        {"meta": {"id": 1}, "content": {"text": "a"}},
        {"messages": [{"role": "user"}, {"role": "assistant"}]},
    ],
)
def test_file_of_one_record_gets_no_note(tmp_path, document):
    assert load(write(tmp_path / "a.json", json.dumps(document))).notes == []
