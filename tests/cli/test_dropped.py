"""`shardwright dropped` and `shardwright report`."""

import json
import shutil
import threading
import zipfile
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from shardwright.cache.findings import Histogram
from shardwright.cli.main import _status_of
from shardwright.display.markdown import markdown_summary
from shardwright.display.report.charts import chart_of
from shardwright.job.loading import load_job
from support.jobs import build, write_jsonl
from support.tokens import sentencepiece_style, version_1_path

ROWS = [{"id": n, "text": f"page {n % 60}"} for n in range(100)]
STEPS = [{"filter": {"where": "id >= 3", "name": "early"}}, {"dedup": {"column": "text"}}]
HOSTILE = "\"'><img src=x onerror=alert(1)>&amp;{{7*7}}"


@pytest.fixture
def cli(project, capsys):
    def call(*arguments, status=0):
        assert _status_of(list(map(str, arguments))) == status
        return capsys.readouterr()

    return call


def built(steps=STEPS, rows=ROWS):
    write_jsonl("data/a.jsonl", rows)
    return build({"source": "data", "steps": steps, "output": "cache"})


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.attributes, self._texts = set(), set(), []
        self.feed(Path(path).read_text("utf-8"))
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self._texts.append(data)


def test_rare_reason_shows_beside_a_common_one(cli):
    built()
    shown = [json.loads(line) for line in cli("dropped", "cache", "-n", 8, "--json").out.splitlines()]
    assert [(row["step"], row["reason"]) for row in shown] == [
        *[("early", "condition_false")] * 3,
        *[("dedup", "duplicate")] * 5,
    ]
    assert all((row["file"], row["row"]) == ("data/a.jsonl", ROWS[row["line"] - 1]) for row in shown)
    assert [row["copy_of"]["line"] for row in shown[3:]] == [row["line"] - 60 for row in shown[3:]]


@pytest.mark.parametrize(
    "choice", [("--step", "early"), ("--step", "filter"), ("--step", 1), ("--reason", "condition_false")]
)
def test_step_or_reason_is_chosen(cli, choice):
    built()
    lines = cli("dropped", "cache", *choice).out.splitlines()
    assert lines[:4] == [
        "step 1 (early), condition_false: 3 rows, 3% of 100",
        "  data/a.jsonl, line 1",
        "    id    0",
        '    text  "page 0"',
    ]
    assert len(lines) == 10


def test_wrong_choices_are_explained(cli):
    built()
    assert "1 (early), 2 (dedup)" in cli("dropped", "cache", "--step", "late", status=2).err
    assert "condition_false, duplicate" in cli("dropped", "cache", "--reason", "x", status=2).err
    assert "only these 23 rows" in cli("dropped", "cache", "-n", 100).err
    assert "cannot write data: Is a directory" in cli("report", "cache", "-o", "data", status=1).err
    assert "local file" in cli("report", "cache", "-o", "memory://report.html", status=2).err


@pytest.mark.parametrize("steps", [[], [{"filter": "id < 0"}]], ids=["no steps", "no rows"])
def test_report_with_nothing_to_show(cli, steps):
    rows = built(steps).rows
    cli("report", "cache")
    assert f"Written {rows} rows" in Page().text
    assert ("dropped no row" in cli("dropped", "cache").err) == (not steps)


def test_row_of_an_archive_is_placed_in_its_member(cli):
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("a.jsonl", '{"id": 1}\n{"id": 2}\n')
        archive.writestr("b.jsonl", '{"id": 3}\n{"id": 1}\n')
    build(
        {
            "source": "data.zip",
            "steps": [{"filter": "id <> 3"}, {"dedup": {"column": "id"}}],
            "output": "cache",
        }
    )
    filtered, copy = map(json.loads, cli("dropped", "cache", "--json").out.splitlines())
    assert [(row["file"], row["line"]) for row in (filtered, copy, copy["copy_of"])] == [
        ("data.zip/b.jsonl", 1),
        ("data.zip/b.jsonl", 2),
        ("data.zip/a.jsonl", 1),
    ]


def test_users_text_stays_text(cli, monkeypatch):
    monkeypatch.setattr("shardwright.steps.sql._REASONS", ["</summary><script>reason</script>", ""])
    rows = [{"id": n, HOSTILE: f"</dd><script>{n}</script>\x1b[2J\u202e"} for n in range(4)]
    write_jsonl(f"data/{HOSTILE}.jsonl", rows)
    step = {"filter": {"where": "id > 1 or '</code><script>' = ''", "name": f"<iframe>{HOSTILE}"}}
    build({"source": "data", "steps": [step], "output": "cache"})
    cli("report", "cache")
    page = Page()
    assert not page.tags & {"script", "img", "iframe", "link"}
    assert not page.attributes & {"src", "onerror"}
    for text in (f"data/{HOSTILE}.jsonl, line 1", f"<iframe>{HOSTILE}", "<script>0</", "<script>3</"):
        assert text in page.text
    assert "</summary><script>reason</script>" in page.text
    assert not {"\x1b", "\u202e"} & {*page.text, *cli("dropped", "cache").out}


def test_report_has_the_funnel_by_source_and_the_change(cli, tmp_path):
    write_jsonl("a.jsonl", [{"text": "x" * n} for n in range(1, 11)])
    write_jsonl("b.jsonl", [{"text": "yyyyy"}])
    tokenize = {"tokenize": {"tokenizer": str(sentencepiece_style(tmp_path / "tokenizer"))}}
    for shortest in (2, 5):
        steps = [{"filter": f"length(text) >= {shortest}"}, tokenize]
        result = build({"sources": {"a": "a.jsonl", "b": "b.jsonl"}, "steps": steps, "output": "cache"})
    cli("report", "cache", "-o", "out/r.html")
    text = Page("out/r.html").text
    # A row's bytes are its text and its `_source`.
    assert "read 10 65 B – 1 6 B – filter 6 51 B – 1 6 B – tokenize 6" in text
    assert f"Tokens {sum(source.tokens for source in result.report.sources)} " in text
    assert "Since version 1 step 1 (filter) changed" in text
    assert "dropped by filter, condition_false 1 4 +3" in text
    assert "input_ids as text <s> ▁ y y y y y </s>" in text


@pytest.fixture
def on_tokenizers_1(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", version_1_path())
    return project.cli


def test_report_shows_ids_as_text_on_tokenizers_1(on_tokenizers_1, tmp_path):
    write_jsonl("a.jsonl", [{"text": "yy"}])
    tokenize = {"tokenize": {"tokenizer": str(sentencepiece_style(tmp_path / "tokenizer"))}}
    build({"source": "a.jsonl", "steps": [tokenize], "output": "cache"})
    on_tokenizers_1("report", "cache")
    assert "input_ids as text <s> ▁ y y </s>" in Page().text


def test_report_shows_bare_ids_if_the_tokenizer_needs_a_later_library(
    cli, on_tokenizers_1, project, tmp_path
):
    write_jsonl("a.jsonl", [{"text": "yy"}])
    file = Path(sentencepiece_style(tmp_path / "tokenizer"), "tokenizer.json")
    save_again = f"import tokenizers as t; t.Tokenizer.from_file({str(file)!r}).save({str(file)!r})"
    on_tokenizers_1(program=("-c", save_again))
    project.job({"tokenize": {"tokenizer": str(file.parent)}}, source="a.jsonl")
    on_tokenizers_1("run", "job.yaml", "--direct")
    cli("report", "cache")
    assert "input_ids [1, " in Page().text
    assert "as text" not in Page().text


def test_cache_of_an_earlier_release_says_what_it_lacks(cli):
    shutil.copytree(Path(__file__).parents[1] / "released/0.1.0/cache", "cache")
    cli("report", "cache")
    assert "--force" in Page().text
    assert cli("dropped", "cache", "--json").out == ""


def test_report_from_a_web_server_that_ignores_ranges(cli):
    built()
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            cli("report", f"http://127.0.0.1:{server.server_port}/cache")
        finally:
            server.shutdown()
    cli("report", "cache", "-o", "local.html")
    assert Page().text == Page("local.html").text


def test_chart_says_what_other_thresholds_would_drop():
    chart = chart_of(Histogram("words", [10, 20, 30, 40, 50], [1, 2, 3, 4, 5, 5], minimum=30))
    assert [bar.is_dropped for bar in chart.bars] == [True] * 3 + [False] * 3
    [threshold] = chart.thresholds
    assert threshold.position == 50
    assert threshold.choices == [("10", "5%", False), ("30", "30%", True), ("50", "75%", False)]


def test_summary_for_prefect_has_the_funnel(project):
    summary = markdown_summary(built(), load_job({"source": "data", "output": "cache"}), [], 0)
    size = sum(8 + len(row["text"]) for row in ROWS[3:63])
    assert f"| dedup | 60 | {size} B | {'█' * 8} | 37 dropped |" in summary
    assert "| early | condition\\_false | 3 |" in summary
