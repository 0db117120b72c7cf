"""The files that make up a tokenizer, read once, wherever the job says they are."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from shardwright.errors import JobError
from shardwright.steps.tokens import hub

TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
MODEL_CONFIG = "config.json"
TEMPLATE = "chat_template.jinja"
NAMED_TEMPLATES = "additional_chat_templates"

_FILES = (TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, MODEL_CONFIG, TEMPLATE)
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w.-]*(/\w[\w.-]*)*)?")


@dataclass(frozen=True)
class TokenizerFiles:
    # As the job has it.
    name: str
    tokenizer: bytes
    # tokenizer_config.json, with what the older files beside it add.
    config: dict[str, Any]
    # Whether the job names the tokenizer.json itself, whose pipeline then stays as written.
    as_written: bool
    # The chat templates, by name.
    templates: dict[str, str]

    def checksum(self) -> str:
        """Of all that decides the ids of a text."""
        checksum = xxhash.xxh3_128(self.tokenizer)
        checksum.update(json.dumps([self.config, self.as_written], sort_keys=True).encode())
        return checksum.hexdigest()


def read_tokenizer(name: str, base: str | Path) -> TokenizerFiles:
    """`name` is a file or folder, from `base` on, or else a model on the Hub."""
    path = Path(base, os.path.expanduser(name))
    as_written = os.path.isfile(path)
    if not os.path.exists(path):
        if name.endswith(".json") or not _HUB_NAME.fullmatch(name):
            raise JobError(f"the tokenizer {name!r} is no name on the Hub, and there is no {path}.")
        path = hub.snapshot(name, _FILES, NAMED_TEMPLATES)
    main = path if as_written else path / TOKENIZER
    if not main.is_file():
        raise JobError(
            f"the tokenizer {name!r} has no {TOKENIZER}. transformers writes one with "
            "AutoTokenizer.from_pretrained(name).save_pretrained(folder); then give that folder."
        )
    try:
        # Files beside one of another name belong to another tokenizer.
        config = _read_config(main.parent) if main.name == TOKENIZER else {}
        templates = _read_templates(main.parent, config.pop("chat_template", None))
        return TokenizerFiles(name, main.read_bytes(), config, as_written, templates)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise JobError(f"the tokenizer {name!r} cannot be read: {error}") from None


def _read_config(folder: Path) -> dict[str, Any]:
    config = _read_object(folder / TOKENIZER_CONFIG)
    if "added_tokens_decoder" not in config:
        config |= _read_object(folder / SPECIAL_TOKENS)
    model = _read_object(folder / MODEL_CONFIG)
    config["tokenizer_class"] = config.get("tokenizer_class") or model.get("tokenizer_class")
    return config | {key: model.get(key) for key in ("model_type", "eos_token_id")}


def _read_object(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
    if not isinstance(found, dict):
        raise ValueError(f"{path.name} holds no JSON object")
    return found


def _read_templates(folder: Path, configured: Any) -> dict[str, str]:
    """Templates in files of their own replace those in the config."""
    paths = {path.stem: path for path in sorted((folder / NAMED_TEMPLATES).glob("*.jinja"))}
    if (folder / TEMPLATE).is_file():
        paths["default"] = folder / TEMPLATE
    if paths:
        return {name: path.read_text("utf-8") for name, path in paths.items()}
    if isinstance(configured, list):
        return {entry["name"]: entry["template"] for entry in configured}
    return {"default": configured} if isinstance(configured, str) else dict(configured or {})
