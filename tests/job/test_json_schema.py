import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from shardwright.errors import JobError
from shardwright.job.json_schema import job_json_schema
from shardwright.job.loading import load_job

SCHEMA = json.loads(json.dumps(job_json_schema()))


def job_with(text):
    return {"source": "a", "output": "b"} | yaml.safe_load(text)


def test_it_is_a_valid_schema_with_help_for_editors():
    Draft202012Validator.check_schema(SCHEMA)
    assert "attempts" in SCHEMA["$defs"]["RunSettings"]["properties"]["retries"]["description"]


@pytest.mark.parametrize(
    "text",
    [
        "source: [a, b]",
        "source: {paths: {train: a, test: [b]}, types: {a: int32}, options: {delimiter: ';'}}",
        "output: {path: a, storage_options: {anon: true}}",
        "name: 2024",
        "steps:",
        "steps: [dedup, {dedup: }, {dedup: {method: near, threshold: 0.7}}]",
        "steps: [{map: 'a.py:b'}, {map: {fn: 'a.py:b', remove_columns: a}}]",
        "steps: [{filter: {fn: 'a.py:b'}}, {filter: a}]",
        "steps: [{add: {a: 1, b: a}}, {select_columns: a}, {remove_columns: [a]}, {rename_columns: {a: b}}]",
        "steps: [{split: {test: 0.1, validation: 1%, by: id, seed: 1}}]",
        "steps: [{tokenize: {tokenizer: a, eos: x}}, {chat: {tokenizer: a}}, {pack: {length: 8}}]",
        "run: {workers: '${WORKERS:-2}', timeout: 5m, shard_size: 1GiB, max_bad_rows: 5%}",
        "run: {on_bad_row: '${BAD:-skip}', timeout: 30, shard_size: 4096, max_bad_rows: 5}",
        "schedule: 0 3 * * *",
        "schedule: {interval: 1h}",
        "schema: a.yaml",
        "schema: {unique: [a, b], columns: {a: , b: int, c: {gt: 0, isin: [1], in_range: [0, 1]}}}",
        "schema: {columns: {a: {checks: {in_range: {min_value: 0, max_value: 1}, gt: {value: 0}}}}}",
        "schema: {columns: {a: {checks: [{gt: 0}, {value: 1, options: {check_name: less_than}}]}}}",
    ],
)
def test_editor_accepts_what_the_loader_accepts(text):
    load_job(job_with(text))
    Draft202012Validator(SCHEMA).validate(job_with(text))


@pytest.mark.parametrize(
    "text",
    [
        "stpes: []",
        "run: {workers: many}",
        "run: {workers: 0}",
        "run: {on_bad_row: skp}",
        "steps: [{dedupe: {}}]",
        "steps: [{filter: a, dedup: {}}]",
        "steps: [{pack: {}}]",
        "steps: [{split: {test: 2}}]",
        "schema: {columns: {a: {checks: {in_rnage: [0, 1]}}}}",
    ],
)
def test_editor_refuses_what_the_loader_refuses(text):
    with pytest.raises(JobError):
        load_job(job_with(text))
    assert not Draft202012Validator(SCHEMA).is_valid(job_with(text))
