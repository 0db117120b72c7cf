"""How each of transformers' tokenizer classes overrides a tokenizer.json, so that our ids match theirs.

A class that is not listed keeps the file's pipeline, which its own conversion wrote.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


def _as_written(spec: Json, config: Json) -> Json:
    return {}


def parts_of(component: Json | None) -> list[Json]:
    """A normalizer or pre-tokenizer, with its sequences flattened."""
    if not component:
        return []
    inner = component.get("normalizers") or component.get("pretokenizers")
    return [leaf for part in inner for leaf in parts_of(part)] if inner else [component]


def _is_byte_level(spec: Json) -> bool:
    return any(part.get("type") == "ByteLevel" for part in parts_of(spec.get("pre_tokenizer")))


def _byte_level(spec: Json, config: Json) -> Json:
    if not _is_byte_level(spec):
        return {}
    space = bool(config.get("add_prefix_space"))
    splitter = {"type": "ByteLevel", "add_prefix_space": space, "trim_offsets": True, "use_regex": True}
    return {"normalizer": None, "pre_tokenizer": splitter}


def _bert(spec: Json, config: Json) -> Json:
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
        "strip_accents": config.get("strip_accents"),
        "lowercase": config.get("do_lower_case", True),
    }
    return {"normalizer": normalizer, "pre_tokenizer": {"type": "BertPreTokenizer"}}


def _metaspace(scheme: str, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def _xlm_roberta(spec: Json, config: Json) -> Json:
    maps = [part for part in parts_of(spec.get("normalizer")) if part.get("type") == "Precompiled"]
    scheme = "always" if config.get("add_prefix_space", True) else "never"
    splitters = [{"type": "WhitespaceSplit"}, _metaspace(scheme, split=True)]
    return {
        "normalizer": maps[0] if maps else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
    }


def _llama(spec: Json, config: Json) -> Json:
    if _is_byte_level(spec):
        return {}
    scheme = "never" if config.get("add_prefix_space") is False else "first"
    if scheme == "first" and config.get("legacy"):
        scheme = "always"
    return {"normalizer": None, "pre_tokenizer": _metaspace(scheme, split=False)}


@dataclass(frozen=True)
class Family:
    # The special tokens that hold where the config names none.
    tokens: dict[str, str]
    # The parts to replace, given the tokenizer.json and the config.
    pipeline: Callable[[Json, Json], Json] = _as_written


_END_OF_TEXT = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
_SENTENCEPIECE = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_ROBERTA = _SENTENCEPIECE | {"pad_token": "<pad>", "mask_token": "<mask>"}
_BERT = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}

# By class name, in lower case and without "Tokenizer"; a model type has its class's name.
_FAMILIES = {
    "gpt2": Family(_END_OF_TEXT, _byte_level),
    "roberta": Family(_ROBERTA, _byte_level),
    "bart": Family(_ROBERTA, _byte_level),
    "bert": Family(_BERT, _bert),
    "distilbert": Family(_BERT, _bert),
    "xlmroberta": Family(_ROBERTA, _xlm_roberta),
    "llama": Family(_SENTENCEPIECE, _llama),
    "t5": Family({"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}),
}


def family_of(config: Json) -> Family:
    model_type = (config.get("model_type") or "").replace("-", "")
    declared = (config.get("tokenizer_class") or "").removesuffix("Fast").removesuffix("Tokenizer")
    family = _FAMILIES.get(declared.lower() or model_type, Family({}))
    # Many newer models declare one of these classes and differ from it; their file is right.
    return family if not model_type or model_type in _FAMILIES else Family(family.tokens)
