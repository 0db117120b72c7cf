"""Drive the token steps batch by batch, as a shard does."""

import json
import os
import pickle
import subprocess
import sys
from collections import Counter
from functools import cache

import numpy as np
import pyarrow as pa

from shardwright.columns.convert import from_values
from shardwright.steps.base import Batch
from shardwright.steps.tokens.chat import Chat, ChatSettings
from shardwright.steps.tokens.files import read_tokenizer
from shardwright.steps.tokens.tokenize import Tokenize, TokenizeSettings

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT = "google-bert/bert-base-uncased"
XLMR = "FacebookAI/xlm-roberta-base"


class Shard:
    """A worker's copy of a step, and its context. It skips bad rows."""

    def __init__(self, step):
        self.asset = step.assets().__getitem__
        self.step = pickle.loads(pickle.dumps(step))
        self.counts = Counter()
        self.rejected = {}
        self.notes = set()
        self.step.start(self)

    def tick(self):
        pass

    def count(self, what, number):
        self.counts[what] += number

    def note(self, remark):
        self.notes.add(remark)

    def reject(self, batch, index, cause):
        self.rejected[int(batch.lines[index])] = cause

    def rows(self, columns):
        table = pa.table(columns)
        batches = list(self.step.apply(Batch(table, np.arange(1, len(table) + 1), "train"), self))
        assert all(batch.table.schema == self.step.output_schema(table.schema) for batch in batches)
        return [row for batch in batches for row in batch.table.to_pylist()]


def ids_of(texts, **settings):
    shard = Shard(Tokenize(TokenizeSettings(**settings), "."))
    return [row["input_ids"] for row in shard.rows({"text": texts})]


def chat_shard(**settings):
    return Shard(Chat(ChatSettings(**settings), "."))


def json_column(values):
    return from_values(values, pa.json_())


def copy_of(name, folder, spec=None, **config):
    """A folder with a Hub model's tokenizer, and these changes to its tokenizer.json and its config."""
    files = read_tokenizer(name, ".")
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(json.loads(files.tokenizer) | (spec or {})))
    own = {key: value for key, value in files.config.items() if value is not None and key != "eos_token_id"}
    (folder / "config.json").write_text(json.dumps({"model_type": own.pop("model_type")}))
    (folder / "tokenizer_config.json").write_text(json.dumps(own | config))
    return str(folder)


def sentencepiece_style(folder, **config):
    """A tiny tokenizer made like Llama 2's: it puts a space before a text and does not split words."""
    special = ["<unk>", "<s>", "</s>"]
    merges = [["▁", "t"], ["h", "e"], ["▁t", "he"], ["▁", "a"], ["▁", "["], ["▁", "▁"], ["▁", "H"]]
    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *map(chr, range(33, 127))]
    tokens += ["".join(pair) for pair in merges]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    start = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    normalizers = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    spec = {
        "version": "1.0",
        "added_tokens": [{"id": index, "content": text, **flags} for index, text in enumerate(special)],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": None,
        "decoder": None,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": start,
            "pair": [*start, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "fuse_unk": True,
            "byte_fallback": True,
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": merges,
        },
    }
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer", **config}))
    return str(folder)


@cache
def reference(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def version_1_path():
    """The PYTHONPATH of a process with tokenizers 1, which an install without `transformers` gets."""
    import pytest

    folder = os.environ.get("SHARDWRIGHT_TEST_TOKENIZERS_1")
    if not folder:
        pytest.skip("SHARDWRIGHT_TEST_TOKENIZERS_1 does not name a folder with tokenizers 1")
    return os.pathsep.join([folder, os.environ.get("PYTHONPATH", "")])


def on_version_1(cases):
    """The rows of each (step, settings, values of its column), with tokenizers 1."""
    environment = os.environ | {"PYTHONPATH": version_1_path()}
    command = [sys.executable, "-P", __file__]
    found = json.loads(subprocess.check_output(command, input=json.dumps(cases).encode(), env=environment))
    assert found["version"].startswith("1.")
    return found["rows"]


if __name__ == "__main__":
    # For another version of tokenizers, which needs a process of its own.
    import tokenizers

    rows = [
        ids_of(values, **settings)
        if step == "tokenize"
        else chat_shard(**settings).rows({"messages": json_column(values)})
        for step, settings, values in json.load(sys.stdin)
    ]
    json.dump({"version": tokenizers.__version__, "rows": rows}, sys.stdout)
