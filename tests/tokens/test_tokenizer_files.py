import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from shardwright.errors import JobError
from shardwright.steps.tokens.files import read_tokenizer
from shardwright.steps.tokens.tokenize import Tokenize, TokenizeSettings
from support.tokens import BERT, GPT2, SMOL, copy_of, ids_of

MAKE_STEP = """
import sys
from shardwright.steps.tokens import chat, hub, pack, tokenize

hub.LISTING_SECONDS = float(sys.argv[2])
step = tokenize.Tokenize(tokenize.TokenizeSettings(tokenizer=sys.argv[1]), ".")
heavy = {"tokenizers", "fastokens", "jinja2", "huggingface_hub.hf_api"}
print(step.fingerprint()[-1], *sorted(heavy & set(sys.modules)))
"""


def make_step(name, cache, endpoint=None):
    environment = os.environ | {"HF_HUB_CACHE": str(cache)} | ({"HF_ENDPOINT": endpoint} if endpoint else {})
    command = [sys.executable, "-c", MAKE_STEP, name, "1" if endpoint else "60"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, cwd=cache)


@pytest.fixture
def silent_hub():
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def test_cached_tokenizer_needs_no_network_and_no_slow_import(tmp_path, silent_hub):
    checksum = make_step(GPT2, tmp_path).stdout.split()[0]
    commit = next(tmp_path.glob("models--*/refs/main")).read_text()
    for name in (GPT2, f"{GPT2}@{commit}"):
        assert make_step(name, tmp_path, silent_hub).stdout.split() == [checksum]

    next(tmp_path.glob("models--*/snapshots/*/tokenizer_config.json")).unlink()
    assert "could not be asked whether" in make_step(GPT2, tmp_path, silent_hub).stderr
    assert make_step(GPT2, tmp_path).stdout.split()[0] == checksum


def test_silent_hub_does_not_hang_the_run(tmp_path, silent_hub):
    assert "could not be downloaded (TimeoutError" in make_step(GPT2, tmp_path, silent_hub).stderr


def test_paths_start_at_the_jobs_folder(tmp_path):
    copy_of(GPT2, tmp_path / "model")
    for name in ("model", "model/tokenizer.json"):
        assert read_tokenizer(name, tmp_path).tokenizer == (tmp_path / "model/tokenizer.json").read_bytes()


def test_file_named_directly_keeps_the_pipeline_that_transformers_replaces(tmp_path):
    from tokenizers import Tokenizer

    path = f"{copy_of(SMOL, tmp_path)}/tokenizer.json"
    as_written = Tokenizer.from_file(path).encode("a  12").ids
    assert ids_of(["a  12"], tokenizer=path) == [[*as_written, 2]] != ids_of(["a  12"], tokenizer=SMOL)


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({}, "./gone", "there is no"),
        ({}, "gone.json", "there is no"),
        ({"vocab.txt": "a"}, ".", "has no tokenizer.json"),
        ({"tokenizer.json": "{"}, ".", "malformed"),
        ({"tokenizer.json": "[]"}, ".", "malformed"),
        ({"tokenizer.json": "{}", "tokenizer_config.json": "{"}, ".", "tokenizer_config.json"),
        ({"tokenizer.json": json.dumps({"model": {"type": "Other", "vocab": {"a": 0}}})}, ".", "cannot load"),
        (
            {"tokenizer.json": json.dumps({"version": "2.0", "model": {"vocab": {}}})},
            ".",
            "needs tokenizers 1",
        ),
    ],
)
def test_unusable_tokenizer_is_refused_with_its_cause(tmp_path, files, name, message):
    for file, text in files.items():
        Path(tmp_path, file).write_text(text)
    with pytest.raises(JobError, match=message):
        Tokenize(TokenizeSettings(tokenizer=name), tmp_path).check()


def test_user_on_the_slow_engine_is_told(caplog):
    import tokenizers

    Tokenize(TokenizeSettings(tokenizer=GPT2), ".").check()
    assert not caplog.text
    Tokenize(TokenizeSettings(tokenizer=BERT, eos=False), ".").check()
    assert ("tokenizers>=1" in caplog.text) == tokenizers.__version__.startswith("0.")
