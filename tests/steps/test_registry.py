"""A new step is one file and one line of the registry, and costs only the jobs that name it."""

import pickle
import subprocess
import sys

import jsonschema
import pytest

from shardwright.errors import JobError
from shardwright.job.json_schema import job_json_schema
from shardwright.job.loading import load_job
from shardwright.steps.registry import STEPS, step_class
from support.jobs import build, rows_of
from support.steps import job_of

JOB = {"source": "data", "output": "cache"}


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(STEPS, "min_length", "support.toy_step:MinLength")


def test_new_step_is_run_counted_reused_and_rerun_when_its_settings_change(toy, tmp_path):
    files = [[{"text": text} for text in ("a", "abc", "abc", "abcd", None)]]
    job = job_of(tmp_path, files, ["min_length", "dedup"])
    first = build(job)
    assert rows_of(first.output) == [{"text": "abc"}, {"text": "abcd"}]
    assert [step.dropped for step in first.report.steps] == [2, 1]
    assert build(job).shards["built"] == 0
    assert rows_of(build(job | {"steps": [{"min_length": 4}, "dedup"]}).output) == [{"text": "abcd"}]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("min_lenght", "Did you mean 'min_length'"),
        ({"min_length": {"colum": "a"}}, "Did you mean 'column'"),
        ({"min_length": 0}, "expected a number above 0, found 0"),
    ],
)
def test_mistake_in_a_new_step_is_explained(toy, step, message):
    with pytest.raises(JobError, match=message):
        load_job(JOB | {"steps": [step]})


def test_short_form_of_a_new_step_can_be_overridden(toy):
    [step] = load_job(JOB | {"steps": [{"min_length": 9}]}, ["steps.0.min_length.column=title"]).steps
    assert (step.settings.characters, step.settings.column) == (9, "title")


def test_json_schema_describes_a_new_step(toy):
    schema = job_json_schema()
    field = schema["$defs"]["MinLengthSettings"]["properties"]["characters"]
    assert field["description"] == "The fewest that a text may have."
    accepts = jsonschema.Draft202012Validator(schema).is_valid
    assert accepts(JOB | {"steps": ["min_length", {"min_length": 5}, {"min_length": {"column": "a"}}]})
    assert not accepts(JOB | {"steps": [{"min_length": {"colum": "a"}}]})


def test_each_step_is_registered_under_its_own_key():
    assert [step_class(kind).kind for kind in STEPS] == list(STEPS)


def test_job_with_steps_survives_pickling():
    job = load_job(JOB | {"steps": ["dedup", {"split": {"test": 0.1}}, {"filter": "a > 1"}]})
    assert pickle.loads(pickle.dumps(job)) == job


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_loading_a_job_imports_only_the_steps_that_it_names():
    job = JOB | {"steps": [{"filter": "a > 1"}]}
    modules = modules_after(f"from shardwright.job.loading import load_job\nload_job({job!r})")
    assert modules & {place.partition(":")[0] for place in STEPS.values()} == {"shardwright.steps.sql"}


def test_importing_the_steps_imports_none_of_their_engines():
    modules = modules_after("from shardwright.job.steps import model_of_all_steps\nmodel_of_all_steps()")
    assert "shardwright.steps.tokens.chat" in modules
    assert not modules & {"polars", "pandas", "pandera", "tokenizers", "jinja2"}
