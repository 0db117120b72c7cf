import html
import json
import pprint
import shlex
from urllib.parse import urlencode

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import JobError
from shardwright.job.loading import load_job
from shardwright.job.secrets import redact

SECRET = "hunter2+hunter2"
JOB = {"source": "a", "output": "b"}


@pytest.mark.parametrize(
    "keys",
    [
        {"source": {"paths": "a", "storage_options": {"secret": SECRET}}},
        {"output": {"path": "b", "storage_options": {"client_kwargs": {"aws_session_token": SECRET}}}},
        {"source": {"paths": "a", "storage_options": {"headers": {"X-Own": f"Bearer {SECRET}"}}}},
        {"source": ["a", f"ftp://me:{SECRET}@127.0.0.1/a"]},
        {"source": f"https://127.0.0.1/a?X-Amz-Signature={SECRET}"},
        {"steps": [{"map": {"fn": "a.py:b", "fn_kwargs": {"client": {"apiKey": SECRET}}}}]},
    ],
)
def test_secret_is_blanked_wherever_it_was_given(keys):
    assert load_job(JOB | keys).redact(f"denied {SECRET}, hunter2%2Bhunter2") == "denied ***, ***"


def test_environment_secrets_are_blanked_and_ordinary_values_are_not(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setenv("TOKENIZERS_HOME", "tokenizers")
    arguments = {"text_key": "content", "eos_token": "<eos>", "max_tokens": 1024}
    job = load_job(JOB | {"steps": [{"map": {"fn": "a.py:b", "fn_kwargs": arguments}}]})
    assert job.redact(f"{SECRET} tokenizers content <eos> 1024") == "*** tokenizers content <eos> 1024"


@pytest.mark.parametrize(
    "text",
    [
        "source: {paths: a, storage_option: {secret: SECRET}}",
        "source: {paths: a, storage_options: SECRET}",
        "source: {paths: a, storage_options: {secret:SECRET}}",
        "source: {paths: a, storage_options: {secret: *SECRET}}",
        "source: {paths: a, storage_options: {secret: !SECRET }}",
        "source: {paths: a, storage_options: {secret: 'SECRET}}",
        "source: {paths: a, secret: SECRET}",
        "source: a\nrun: {workers: '${MY_PASSWORD}'}",
        "source: a\nrun: {timeout: '${MY_PASSWORD}'}",
        "source: a\nrun: ftp://a-rather-long-name-that-fills-the-excerpt:SECRET@127.0.0.1",
    ],
)
def test_refusal_never_echoes_a_secret(tmp_path, monkeypatch, text):
    monkeypatch.setenv("MY_PASSWORD", "hunter3hunter3")
    (tmp_path / "job.yaml").write_text("output: b\n" + text.replace("SECRET", "hunter2hunter2"))
    with pytest.raises(JobError) as caught:
        load_job(tmp_path / "job.yaml")
    assert "hunter" not in str(caught.value)


@given(st.text(" \"'\\/<&\n\té€😀", min_size=1, max_size=4))
@settings(max_examples=40)
def test_secret_is_blanked_however_an_error_escapes_it(middle):
    secret = f"hunter2{middle}hunter3"
    body = {"password": secret, "other": "\"'"}
    as_json = [json.dumps(body), json.dumps(body, ensure_ascii=False)]
    shown = [body, ascii(body), secret.encode(), urlencode(body), html.escape(secret), *as_json]
    shown += [shlex.quote(secret), *(text.encode() for text in as_json)]
    shown += [yaml.dump(body)] * ("\n" not in secret)
    for value in shown:
        for text in (str(value), repr(ValueError(value))):
            assert "hunter" not in redact(text, [secret])


@pytest.mark.parametrize("show", [yaml.dump, pprint.pformat])
def test_private_key_is_blanked_though_its_lines_are_indented(show):
    key = "".join(f"{'hunter2/' * 8}{line}\n" for line in range(5))
    assert "hunter" not in redact(show({"private_key": key}), [key])
