import shutil
from pathlib import Path

import pytest
import yaml

from support.jobs import build, rows_of

ROOT = Path(__file__).parents[2]


def built(name, tmp_path):
    shutil.copytree(ROOT / "configs/samples" / name, tmp_path / "samples" / name)
    return build(shutil.copy(ROOT / f"configs/{name}.yaml", tmp_path))


def test_pretraining_job_runs_as_it_is_and_each_step_has_work(tmp_path):
    result = built("pretraining", tmp_path)
    filtered, deduplicated, _, tokenized, _ = result.report.steps
    assert (filtered.dropped, deduplicated.dropped) == (2, 2)
    splits = [rows_of(result.output, split) for split in ("train", "validation")]
    assert all(splits)
    assert sum(len(row["input_ids"]) for rows in splits for row in rows) == tokenized.counts["tokens"]


def test_chat_job_runs_as_it_is(tmp_path):
    result = built("chat", tmp_path)
    splits = [rows_of(result.output, split) for split in ("train", "validation")]
    assert all(splits)
    assert sum(len(row["seq_lengths"]) for rows in splits for row in rows) == 12


def test_web_job_runs_as_it_is_and_each_step_has_work(tmp_path):
    result = built("web", tmp_path)
    steps = {step.step: step for step in result.report.steps}
    dropped = {kind: step.dropped for kind, step in steps.items() if step.dropped and kind != "mix"}
    assert dropped == {"extract": 1, "language": 2, "quality": 3, "dedup": 1, "decontaminate": 1}
    assert sum(steps["redact"].counts.values()) == 2
    web, books = steps["mix"].details["table"]
    assert 600 <= web["tokens_taken"] < web["tokens_available"]
    assert books["tokens_available"] < 400 <= books["tokens_taken"]
    packed = sum(len(row["input_ids"]) for row in rows_of(result.output))
    assert packed == web["tokens_taken"] + books["tokens_taken"]


@pytest.mark.parametrize("name", ["pretraining", "chat"])
def test_docs_show_the_job_that_ships(name):
    shown = (ROOT / f"docs/{name}.md").read_text().split("```yaml")[1].partition("```")[0]
    assert yaml.safe_load(shown) == yaml.safe_load((ROOT / f"configs/{name}.yaml").read_text())
