import re

import pytest

from shardwright.job.loading import load_job
from shardwright.sources.suggest import suggest_job
from support.jobs import build, write_jsonl
from support.sources import write


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def uncommented(text):
    return re.sub(r"(?m)^# (steps:|  - (?!tokenize|chat|pack).*)$", r"\1", text)


@pytest.mark.parametrize(
    "name",
    ["text", "no", "order", 'a "b": #c', "x\nrun: {workers: 0}\u2028y: 1", "${HOME}", "\x85\U000e0001"],
)
@pytest.mark.parametrize("folder", ["data", "1.5", "no", "a: #b"])
def test_job_and_its_steps_run_whatever_the_names_are(tmp_path, name, folder):
    write_jsonl(tmp_path / folder / "a.jsonl", [{name: "x"}, {name: "x"}, {name: ""}])
    text = suggest_job(folder, "cache/out")
    assert build(write(tmp_path / "job.yaml", text)).rows == 3
    if "$" not in name:
        assert build(write(tmp_path / "job.yaml", uncommented(text))).rows == 1


def test_conversations_get_the_chat_step_and_the_path_is_written_as_asked(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"turns": [{"from": "human", "value": "hi"}]}])
    text = suggest_job("a.jsonl", "out", written_as="../a.jsonl")
    assert "turns: list<struct<from: string, value: string>>" in text
    job = load_job(write(tmp_path / "job.yaml", re.sub(r"(?m)^# (steps:|  - )", r"\1", text)))
    assert (job.source.paths, job.steps[1].settings.column) == ({"train": ["../a.jsonl"]}, "turns")


def test_pages_get_their_text_extracted_before_it_is_tokenized(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"url": "http://a.example", "html": "<p>The words of the page.</p>"}])
    text = re.sub(r"(?m)^# (steps:|  - )", r"\1", suggest_job("a.jsonl", "out"))
    steps = load_job(write(tmp_path / "job.yaml", text)).steps
    assert (steps[0].settings.column, steps[-2].settings.column) == ("html", "text")


def test_fault_in_the_data_is_a_comment_that_names_the_option(tmp_path):
    write(tmp_path / "a.csv", "oak,1\nelm,2\n")
    assert re.search(r"(?m)^# .*header: false", suggest_job("a.csv", "out"))
