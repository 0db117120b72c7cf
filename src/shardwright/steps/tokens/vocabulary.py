"""Merge a tokenizer's config files into its tokenizer.json, and find its size and special tokens."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import Any

import msgspec

from shardwright.errors import JobError
from shardwright.steps.tokens.families import Json, family_of
from shardwright.steps.tokens.files import TokenizerFiles

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class Vocabulary:
    # The tokenizer.json for the engine.
    spec: bytes
    ids: dict[str, int]
    # Such as {"eos_token": "</s>"}.
    named: dict[str, str]
    special: list[str]

    def id_of(self, role: str) -> int | None:
        return self.ids[self.named[role]] if role in self.named else None


def read_vocabulary(files: TokenizerFiles) -> Vocabulary:
    try:
        return _read(files)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise JobError(
            f"the tokenizer {files.name!r} is malformed: {type(error).__name__}: {error}"
        ) from None


def _read(files: TokenizerFiles) -> Vocabulary:
    # The merges are most of the file, and only the engine needs them parsed.
    parts = msgspec.json.decode(files.tokenizer, type=dict[str, msgspec.Raw])
    model: Json = msgspec.json.decode(parts.pop("model"), type=dict[str, msgspec.Raw])
    spec = {key: msgspec.json.decode(part) for key, part in parts.items()}
    entries = msgspec.json.decode(model["vocab"])
    ids = entries if isinstance(entries, dict) else {entry[0]: index for index, entry in enumerate(entries)}

    family = family_of(files.config)
    if not files.as_written and spec.get("version") == "1.0":
        spec |= family.pipeline(spec, files.config)
    added = _added_tokens(spec, files.config)
    # The engine numbers added tokens without gaps, whatever ids the files state.
    free = count(len(entries))

    def number(content: str) -> int:
        if content not in ids:
            ids[content] = next(free)
        return int(ids[content])

    for token in sorted(added.values(), key=lambda token: token["id"]):
        token["id"] = number(token["content"])
    assumed = {role: content for role, content in family.tokens.items() if content in ids}
    named = _named_tokens(assumed | files.config)
    for token in [*named.values(), *_extra_tokens(files.config)]:
        if (content := token["content"]) not in added:
            added[content] = _entry({"normalized": False, **token, "special": True}, number(content))
    for token in named.values():
        added[token["content"]]["special"] = True

    if "dropout" in model:
        model["dropout"] = None
    tokens = sorted(added.values(), key=lambda token: token["id"])
    spec |= {"model": model, "added_tokens": tokens, "padding": None, "truncation": None}
    roles = {role: token["content"] for role, token in named.items()}
    return Vocabulary(
        spec=msgspec.json.encode(spec),
        ids=ids,
        named=_end_token_of_model(files.config, tokens) | roles,
        special=[token["content"] for token in tokens if token["special"]],
    )


def _added_tokens(spec: Json, config: Json) -> dict[str, Json]:
    """By their text. Where the config lists one too, its flags hold."""
    added = {token["content"]: token for token in spec.get("added_tokens") or ()}
    for number, token in (config.get("added_tokens_decoder") or {}).items():
        known = added.get(token["content"], {"id": int(number)})
        added[token["content"]] = known | _entry(token, known["id"])
    return added


def _entry(token: Json, number: int) -> Json:
    flags = {"normalized": not token.get("special"), **token}
    return {"id": number, "content": token["content"]} | {flag: bool(flags.get(flag)) for flag in _FLAGS}


def _token(value: Any) -> Json | None:
    """A config gives a token as its text, or as an object with flags."""
    token = {"content": value} if isinstance(value, str) else value
    return token if isinstance(token, dict) and token.get("content") else None


def _named_tokens(config: Json) -> dict[str, Json]:
    # Tokens that the vocabulary lacks are numbered in this order.
    order = dict.fromkeys(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
    values = order | {key: value for key, value in config.items() if key.endswith("_token")}
    if isinstance(extra := config.get("extra_special_tokens"), dict):
        values |= extra
    return {role: token for role, value in values.items() if (token := _token(value))}


def _extra_tokens(config: Json) -> list[Json]:
    values = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    return [token for value in values if (token := _token(value))] if isinstance(values, list) else []


def _end_token_of_model(config: Json, tokens: list[Json]) -> dict[str, str]:
    """For a tokenizer that leaves it to a class unknown here to name its end token."""
    number = config.get("eos_token_id")
    found = [token["content"] for token in tokens if token["special"] and token["id"] == number]
    return {"eos_token": found[0]} if found else {}
