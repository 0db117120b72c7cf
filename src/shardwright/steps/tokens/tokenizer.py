"""A job's tokenizer: resolved once where the job is read, and loaded once in each worker."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardwright.cache.blobs import blob_path
from shardwright.errors import JobError
from shardwright.steps.tokens.files import read_tokenizer
from shardwright.steps.tokens.vocabulary import Vocabulary, read_vocabulary

if TYPE_CHECKING:
    from shardwright.steps.tokens.engine import Engine

_ENGINES_KEPT = 2
_engines: dict[str, Engine] = {}


@dataclass(frozen=True)
class TokenizerFacts:
    """What workers need to know of a tokenizer without loading it. It is pickled with each shard."""

    asset: str
    vocab_size: int
    eos_token_id: int | None
    pad_token_id: int | None
    named_tokens: dict[str, str]

    @property
    def dtype(self) -> str:
        return "uint16" if self.vocab_size <= 1 << 16 else "int32"


class Tokenizer:
    """Making one only reads and hashes its files. A pickled copy has the `facts` and no files."""

    def __init__(self, name: str, base: str | Path, eos_token: str | None = None) -> None:
        self.name = name
        self.files = read_tokenizer(name, base)
        self.checksum = self.files.checksum()
        self._eos_token = eos_token

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "checksum": self.checksum, "facts": self.facts}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return read_vocabulary(self.files)

    @cached_property
    def facts(self) -> TokenizerFacts:
        vocabulary = self.vocabulary
        eos = self._eos_token
        if eos is not None and eos not in vocabulary.ids:
            near = get_close_matches(eos, vocabulary.special, n=1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise JobError(f"eos: {eos!r} is no token of {self.name}.{hint}")
        return TokenizerFacts(
            asset=blob_path(vocabulary.spec),
            vocab_size=max(vocabulary.ids.values(), default=-1) + 1,
            eos_token_id=vocabulary.id_of("eos_token") if eos is None else vocabulary.ids[eos],
            pad_token_id=vocabulary.id_of("pad_token"),
            named_tokens=vocabulary.named,
        )

    def assets(self) -> dict[str, bytes]:
        return {self.facts.asset: self.vocabulary.spec}

    def details(self) -> dict[str, Any]:
        known = {name: getattr(self.facts, name) for name in ("vocab_size", "eos_token_id", "pad_token_id")}
        if cls_token := self.facts.named_tokens.get("cls_token"):  # It tells the reader of an encoder.
            known["cls_token"] = cls_token
        return {"tokenizer": self.name, "checksum": self.checksum, **known}

    def engine(self, read_asset: Callable[[str], bytes]) -> Engine:
        from shardwright.steps.tokens.engine import Engine

        asset = self.facts.asset
        if asset not in _engines:
            spec = read_asset(asset)
            if len(_engines) >= _ENGINES_KEPT:
                del _engines[next(iter(_engines))]
            try:
                _engines[asset] = Engine(spec, self.facts.dtype)
            except MemoryError:
                raise
            except Exception as error:  # tokenizers 0.23 raises nothing narrower.
                raise JobError(f"the tokenizers library cannot load {self.name}: {error}") from None
        return _engines[asset]

    def check(self) -> Engine:
        engine = self.engine(self.assets().__getitem__)
        for token, number in engine.added.items():
            if self.vocabulary.ids.get(token) != number:
                raise JobError(
                    f"the files of {self.name} and the tokenizers library disagree on the id of {token!r}. "
                    "Load and save the tokenizer with transformers, and give that folder."
                )
        if engine.is_slow:
            logging.getLogger("shardwright").warning(
                "tokenizers %s is installed. Version 1.0 gives the same ids many times faster: "
                "pip install 'tokenizers>=1', in an environment without transformers, which holds it back.",
                engine.version,
            )
        return engine
