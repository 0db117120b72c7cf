import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import JobError
from shardwright.job.loading import load_job

START = "source: data\noutput: cache\n"
JOB = START + "steps:\n  - filter: text = 'é'\n  - map: steps.py:clean\n  - dedup\nschedule: 0 3 * * *\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, *overrides):
        Path("web.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_job("web.yaml", overrides)

    return load


def refusal(load, *given):
    with pytest.raises(JobError) as caught:
        load(*given)
    return str(caught.value)


def test_name_and_paths_start_at_the_file(load, tmp_path):
    job = pickle.loads(pickle.dumps(load(JOB)))
    assert (job.name, job.location, job.place_of_step(1)) == (
        "web",
        str(tmp_path / "cache"),
        "web.yaml, line 5",
    )


@pytest.mark.parametrize(
    ("rest", "line", "message"),
    [
        ("stpes: []", 3, "unknown key 'stpes'. Did you mean 'steps'?"),
        ("workers: 2", 3, "It belongs directly under 'run'"),
        ("run:\n  retries: 1\n  wokers: 2", 5, "run: unknown key 'wokers'. Did you mean 'workers'?"),
        ("run:\n  workers: many", 4, "run.workers: expected a whole number, found 'many'"),
        ("run: {workers: 0}", 3, "expected a number above 0, found 0"),
        ("run: {workers: true}", 3, "true is not a number"),
        ("run: {workers:4}", 3, "a colon and a space after 'workers'"),
        ("run: {on_bad_row: skp}", 3, "Did you mean 'skip'?"),
        ("run: {timeout: 03:00}", 3, "'03:00' is not a duration"),
        ("steps:\n  - dedupe", 4, "Did you mean 'dedup'?"),
        ("steps:\n  dedup: {}", 3, "expected a list, found a mapping"),
        ("steps:\n  - filter: a\n    dedup: {}", 4, "start each step with a dash"),
        ("steps:\n  - filter:", 4, "filter needs a condition"),
        ("steps:\n  - filter:\n      fn: a.py:b\n      bached: true", 6, "Did you mean 'batched'?"),
        ("steps:\n  - filter: {fn: clean}", 4, "does not name a function"),
        ("steps:\n  - pack:\n      lenght: 5", 5, "Did you mean 'length'?"),
        ("steps:\n  - tokenize: {}", 4, "the key 'tokenizer' is missing"),
        ("steps:\n  - dedup: {threshold: 0.7}", 4, "needs method: near"),
        ("steps:\n  - split:\n      test: 0.1\n      sed: 3", 6, "Did you mean 'seed'?"),
        ("steps:\n  - split: {a/b: 0.1}", 4, "cannot be a name"),
        ("steps:\n  - map: {fn: a.py:b, fn_kwargs: {lang: no}}", 4, 'write "no" or false'),
        ("steps:\n  - chat: {tokenizer: a, template_kwargs: {think: off}}", 4, 'write "off" or false'),
        (
            "schema:\n  columns:\n    name:\n      checks:\n        in_rnage: [0, 1]",
            7,
            "Did you mean 'in_range'?",
        ),
        ("schema:\n  columns:\n    a: {dtype: flaot64}", 5, "Did you mean 'float64'?"),
        (
            "schema:\n  columns:\n    a:\n      in_range: {min: 0, max_value: 1}",
            6,
            "Did you mean 'min_value'?",
        ),
        ("schema:\n  columns:\n    a:\n      gt:", 5, "gt needs a value"),
        ("schedule: daily", 3, "not a cron line"),
        ("schedule: */5 * * * *", 3, "quote"),
        ("output: other", 3, "'output' is given twice, first at line 2"),
        ("run:\n\tworkers: 2", 4, "spaces, not tabs"),
        ("run: {workers: 2\nname: a", 3, "missing colon, comma, quote or bracket"),
        ("name: !!python/name:os.system x", 3, "tags are not read"),
        ("name: ${NOT_SET_ANYWHERE}", 3, "NOT_SET_ANYWHERE is not set"),
        ("name: a\x00", 3, "control character"),
        ("```", 3, "Markdown fence"),
        ("name:\xa0a\nrun: {}", 3, "no-break"),
        ("---\nname: a", 4, "a second document"),
        ("name: " + "[" * 99 + "]" * 99, 3, "nested too deeply"),
    ],
)
def test_fault_is_told_once_with_its_line(load, rest, line, message):
    told = refusal(load, START + rest + "\n")
    assert told.startswith(f"web.yaml, line {line}: ") and message in told and "\n" not in told


def test_every_fault_is_listed(load):
    assert refusal(load, "sorce: a\nrun: {retries: -1}\n").splitlines() == [
        "web.yaml, line 1: unknown key 'sorce'. Did you mean 'source'?",
        "web.yaml: the key 'output' is missing",
        "web.yaml, line 2: run.retries: expected a number at least 0, found -1",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"- a", "holds no keys"), (b"a: 1\nb: \xe9", "line 2: this is not UTF-8")],
)
def test_file_that_is_no_job_is_refused(load, content, message):
    assert message in refusal(load, content)


def test_missing_file_and_folder_are_refused(tmp_path):
    assert "does not exist" in refusal(load_job, tmp_path / "nothing.yaml")
    assert "cannot be read" in refusal(load_job, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(JOB.replace("\n", "\r\n").encode(encoding)) == load(JOB)


def test_scalars_mean_what_they_look_like(load):
    job = load(
        "source: {paths: 1.10, storage_options: {anon: no, secret: 0123, token: 1e5}}\noutput: 2024-01-01\n"
        "run:\nsteps:\n"
        "  - select_columns: [no, on, 2024, 007, true]\n"
        "  - map: {fn: a.py:b, batched: yes, version: 1.10, fn_kwargs: {rate: 1e-3, at: 03:00, by: {1: a}}}\n"
    )
    assert (job.source.paths, job.output.path) == ({"train": ["1.10"]}, "2024-01-01")
    assert job.source.storage_options == {"anon": False, "secret": "0123", "token": "1e5"}
    assert job.steps[0].settings == ["no", "on", "2024", "007", "true"]
    call = job.steps[1].settings
    assert (call.batched, call.version) == (True, "1.10")
    assert call.fn_kwargs == {"rate": 0.001, "at": "03:00", "by": {1: "a"}}


def test_anchors_and_merges_are_followed(load):
    job = load(
        "source: {paths: a, storage_options: &s3 {anon: true, region: x}}\n"
        "output: {path: b, storage_options: {<<: *s3, anon: false}}\n"
    )
    assert job.output.storage_options == {"anon": False, "region": "x"}


def test_variable_is_a_value_and_never_yaml(load, monkeypatch):
    monkeypatch.setenv("COUNT", "4")
    monkeypatch.setenv("ODD", "a: {b} #${COUNT}")
    job = load(
        "source: ${ODD}/${COUNT}  # ${UNSET}\noutput: $${COUNT}/${UNSET:-x}\nrun: {workers: ${COUNT}}\n"
        "steps: [{map: {fn: a.py:b, fn_kwargs: {n: ${COUNT}, text: '${COUNT}'}}}]\n"
    )
    assert (job.source.paths["train"], job.output.path) == (["a: {b} #${COUNT}/4"], "${COUNT}/x")
    assert (job.run.workers, job.steps[0].settings.fn_kwargs) == (4, {"n": 4, "text": "4"})


def test_overrides_reach_into_lists_and_short_forms(load):
    job = load(
        JOB,
        "run.workers=4",
        "steps.0.filter=text = 'a: #b'",
        "steps.1.map.batch_size=10",
        "steps[-1].dedup.method=near",
        "source.columns=[a, b]",
        "output=*/x",
        "schedule.timezone=Europe/Oslo",
    )
    assert (job.run.workers, job.steps[0].settings, job.steps[2].settings.method) == (
        4,
        "text = 'a: #b'",
        "near",
    )
    assert (job.steps[1].settings.fn, job.steps[1].settings.batch_size) == ("steps.py:clean", 10)
    assert (job.source.paths, job.source.columns, job.output.path) == ({"train": ["data"]}, ["a", "b"], "*/x")
    assert (job.schedule.cron, job.schedule.timezone) == ("0 3 * * *", "Europe/Oslo")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("run.wokers=4", "Did you mean 'workers'?"),
        ("rnu.workers=4", "Did you mean 'run'?"),
        ("run.workers=x", "expected a whole number"),
        ("run.workers", "write key=value"),
        ("steps.3.dedup=", "a number from 0 to 2"),
        ("steps.0.map.batched=true", "that step is filter"),
        ("name.x=1", "a single value"),
        ("source=[a", "not valid YAML"),
    ],
)
def test_wrong_override_is_blamed_and_not_the_file(load, override, message):
    told = refusal(load, JOB, override)
    assert told.startswith(f"--set {override.partition('=')[0]}: ") and message in told


def test_dict_may_hold_paths_and_functions_and_is_not_changed(tmp_path):
    arguments = {"where": tmp_path, "pair": (1, 2)}
    given = {
        "source": (tmp_path,),
        "output": tmp_path,
        "steps": [{"filter": len}, {"map": {"fn": len, "fn_kwargs": arguments}}],
    }
    job = load_job(given, ["steps.1.map.fn_kwargs.n=1"])
    assert (job.source.paths["train"], job.steps[0].settings.fn) == ([str(tmp_path)], len)
    assert job.steps[1].settings.fn_kwargs == {"where": tmp_path, "pair": (1, 2), "n": 1}
    assert "n" not in arguments


KEYS = (
    "source output steps run schema schedule paths columns checks map filter split fn gt in_range options a"
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "dedup", "1%"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*KEYS.split(), 1]), inner, max_size=2)
    ),
    max_leaves=5,
)
PLACES = [
    "source",
    "output",
    "run",
    "schedule",
    "schema",
    "steps",
    "steps.0",
    "steps.0.split",
    "schema.columns.a",
]


@settings(max_examples=400)
@given(st.sampled_from([*PLACES, "schema.columns.a.checks", "schema.columns.a.in_range"]), ANYTHING)
def test_no_value_gives_anything_but_a_job_or_a_plain_refusal(place, value):
    for key in reversed(place.split(".")):
        value = [value] if key == "0" else {key: value}
    try:
        load_job({"source": "a", "output": "b"} | value)
    except JobError as error:
        assert str(error).startswith("the job: ") and "pydantic" not in str(error)


def test_loading_imports_nothing_heavy():
    code = (
        "import sys; from shardwright.job.loading import load_job\n"
        "load_job({'source': 'a', 'output': 'b', 'schema': {'columns': {'a': 'int'}}})\n"
        "print(*{'pyarrow', 'polars', 'pandera', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
