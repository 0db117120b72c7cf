import sys

import pytest

from shardwright.errors import JobError
from support.jobs import build, rows_of
from support.steps import job_of, through

TEXTS = {
    "en": "The children walked to the harbour in the morning and watched the boats come in.",
    "de": "Die Kinder gingen am Morgen zum Hafen und sahen zu, wie die Boote hereinkamen.",
    "no": "Barna gikk ned til havnen om morgenen og så på båtene som kom inn fra sjøen.",
    "he": "הילדים הלכו לנמל בבוקר והסתכלו על הסירות שנכנסו מן הים.",
    "zh": "孩子們早上走到港口，看著漁船從海上開回來，覺得非常開心。",
}
ROWS = [{"text": text} for text in TEXTS.values()]


def test_languages_get_their_iso_codes_and_text_without_one_is_undetermined(tmp_path):
    rows = through(tmp_path, [*ROWS, {"text": "12 + 30"}, {"text": ""}, {"text": None}], "language")
    assert [row["language"] for row in rows] == [*TEXTS, "und", "und", "und"]
    assert all(0.9 < row["language_score"] <= 1 for row in rows[:5])
    assert [row["language_score"] for row in rows[5:]] == [0, 0, 0]


def test_keep_and_min_score_drop_with_their_reasons(tmp_path):
    mixed = {"text": f"{TEXTS['en']} {TEXTS['en']} {TEXTS['he']}"}
    result = build(
        job_of(tmp_path, [[*ROWS, mixed]], [{"language": {"keep": ["en", "de"], "min_score": 0.8}}])
    )
    assert [row["text"] for row in rows_of(result.output)] == [TEXTS["en"], TEXTS["de"]]
    assert result.report.steps[0].reasons == {"other_language": 3, "low_language_score": 1}


def test_norwegian_needs_no_quotes_in_yaml(tmp_path):
    job_of(tmp_path, [ROWS])
    (tmp_path / "job.yaml").write_text("source: data\noutput: cache\nsteps:\n  - language: {keep: [no]}\n")
    assert [row["language"] for row in rows_of(build(tmp_path / "job.yaml").output)] == ["no"]


def test_no_character_makes_a_row_fail_or_changes_its_text(tmp_path):
    texts = [TEXTS["en"] + char + TEXTS["en"] for char in "\0\x1b\x85\ufdd0\uffff\U0010fffe<"]
    every = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    rows = through(tmp_path, [{"text": text} for text in [*texts, every]], "language")
    assert [row["text"] for row in rows] == [*texts, every]
    assert {row["language"] for row in rows[:-1]} == {"en"}


def test_ten_megabytes_of_one_character(tmp_path):
    rows = through(tmp_path, [{"text": char * 10**7} for char in "a "], "language")
    assert [row["language"] for row in rows] == ["und", "und"]


def test_replacing_a_column_is_noted(tmp_path):
    result = build(job_of(tmp_path, [[{"language": 7, "text": TEXTS["de"]}]], [{"language": "de"}]))
    assert rows_of(result.output)[0]["language"] == "de"
    assert "the column 'language' was replaced" in str(result.report)


@pytest.mark.parametrize(
    ("code", "hint"),
    [("EN", "'en'"), ("pt-BR", "'pt'"), ("eng_Latn", "'en'"), ("German", "'de'"), ("iw", "'he'")],
)
def test_code_that_would_drop_every_row_is_refused(tmp_path, code, hint):
    with pytest.raises(JobError, match=f"'{code}' is not the code of a language. Did you mean {hint}"):
        through(tmp_path, ROWS, {"language": [code]})


def test_missing_extra_gives_the_line_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycld2", None)
    with pytest.raises(JobError, match=r"language needs the web extra: pip install '.*\[web\]'"):
        through(tmp_path, ROWS, "language")
