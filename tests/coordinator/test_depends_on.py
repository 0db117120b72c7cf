import os

import pytest

import shardwright as sw
from support.jobs import build

CODE = """
    def step(row):
        return not any(row["text"] in path.read_text() for path in HERE.glob("evals/**/*.txt"))
"""


def job_of(project, depends_on):
    project.data(1, 3)
    project.code(CODE)
    return project.job({"filter": {"fn": "steps.py:step", "depends_on": depends_on}})


@pytest.mark.parametrize("depends_on", ["evals", ["evals/**/*.txt"], ["evals/a.txt", "evals/more"]])
def test_change_in_what_a_step_reads_is_built_and_a_touch_is_not(project, depends_on):
    def kept():
        build(job)
        return [row["id"] for row in project.rows()]

    job = job_of(project, depends_on)
    path = project.write("evals/a.txt", "row 0")
    project.write("evals/more/b.txt", "")
    os.utime(path, (1, 1))
    assert kept() == [1, 2]
    os.utime(path)
    assert build(job).version == 1
    os.utime(project.write("evals/a.txt", "row 1"), (1, 1))
    assert kept() == [0, 2]
    added = project.write("evals/more/c.txt", "row 2")
    assert kept() == [0]
    added.unlink()
    assert kept() == [0, 2]


def test_url_is_keyed_by_its_content(project):
    import fsspec

    job = job_of(project, url := f"memory://{project.folder.name}/list.txt")
    versions = []
    for content in (b"a", b"a", b"b"):
        fsspec.filesystem("memory").pipe_file(url, content)
        versions.append(build(job).version)
    assert versions == [1, 1, 2]


def test_misspelt_path_is_an_error_and_not_an_empty_key(project):
    with pytest.raises(sw.ShardwrightError, match=r"depends_on: evlas/\*\.txt matches no file"):
        build(job_of(project, "evlas/*.txt"))


def test_rows_made_from_a_file_that_changed_in_the_run_are_not_kept(project):
    job = job_of(project, "evals")
    project.write("evals/a.txt", "row 0")
    project.code(
        CODE.replace("return", 'once("x") and (HERE / "evals/a.txt").write_text("row 1")\n        return')
    )
    with pytest.raises(sw.ShardwrightError, match=r"a\.txt changed during the run"):
        build(job)
    project.write("evals/a.txt", "row 0")
    build(job)
    assert [row["id"] for row in project.rows()] == [1, 2]
