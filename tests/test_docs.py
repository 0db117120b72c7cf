"""The manual's examples run, and its links lead somewhere."""

import random
import re
import shutil
from pathlib import Path

import pytest

from shardwright.job.loading import load_job
from support.jobs import build, write_jsonl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
WORDS = ["the", "river", "stone", "light", "keeps", "finds", "under", "old", "small", "road", "quiet"]


@pytest.fixture
def readers_folder(project):
    """What the pages assume: configs/, data/*.jsonl and cache/web."""
    shutil.copytree(ROOT / "configs", "configs", ignore=shutil.ignore_patterns("cache"))
    rng = random.Random(0)
    rows = [{"id": n, "text": " ".join(rng.choices(WORDS, k=60)), "score": rng.random()} for n in range(400)]
    write_jsonl("data/a.jsonl", rows[:200])
    write_jsonl("data/b.jsonl", rows[200:])
    build({"source": "data", "output": "cache/web"})
    return project


# The recipes need models, so training/test_recipes.py runs them.
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text()) and page.stem != "training"]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_examples_run(page, readers_folder, orchestra):
    namespace = {"__name__": "__main__"}
    for skipped, language, code in BLOCK.findall(page.read_text()):
        if skipped:
            continue
        if language == "python":
            if named := re.match(r"# (\w+\.py)\n", code):
                readers_folder.write(named[1], code)
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "yaml" and re.search(r"^source:", code, re.M) and re.search(r"^output:", code, re.M):
            job = load_job(readers_folder.write("job.yaml", code))
            if (
                job.source.paths == {"train": ["data/*.jsonl"]}
                and "://" not in job.location
                and "chat:" not in code
            ):
                assert build("job.yaml").rows


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_demo_builds_and_reads_back(readers_folder):
    assert build("configs/demo.yaml").splits.keys() == {"train", "test"}
    assert "batches for each of 2 ranks" in readers_folder.cli(program=["configs/read_demo.py"]).stdout
