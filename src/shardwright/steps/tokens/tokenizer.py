"""A job's tokenizer: resolved once where the job is read, and loaded once in each worker."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from shardwright.cache.blobs import blob_path
from shardwright.errors import JobError
from shardwright.steps.tokens.files import read_tokenizer
from shardwright.steps.tokens.vocabulary import Vocabulary, read_vocabulary

if TYPE_CHECKING:
    from shardwright.steps.base import StepContext
    from shardwright.steps.tokens.encoder import Encoder
    from shardwright.steps.tokens.engine import Engine
    from shardwright.steps.tokens.fast_engine import FastEngine

EngineChoice = Annotated[
    Literal["auto", "tokenizers"],
    Field(description="auto takes fastokens where it gives the same ids. A change rebuilds nothing."),
]

_ENGINES_KEPT = 2
_engines: dict[str, Engine] = {}
_fast_engines: dict[str, FastEngine | None] = {}
# The tokenizers on which the two engines have differed in this process.
_differed: set[str] = set()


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
                oldest = next(iter(_engines))
                del _engines[oldest]
                _fast_engines.pop(oldest, None)
            try:
                _engines[asset] = Engine(spec, self.facts.dtype)
            except MemoryError:
                raise
            except Exception as error:  # tokenizers 0.23 raises nothing narrower.
                raise JobError(f"the tokenizers library cannot load {self.name}: {error}") from None
        return _engines[asset]

    def encoder(self, context: StepContext, choice: EngineChoice, split_special: bool = False) -> Encoder:
        """For one shard."""
        from shardwright.steps.tokens.encoder import Encoder

        asset, reference = self.facts.asset, self.engine(context.asset)
        fast = self._fast_engine(context.asset) if choice == "auto" else None
        if fast and asset in _differed:
            context.note(
                f"{fast.name} gave other ids than {reference.name} on a sample, so these rows were "
                "tokenized without it. Other shards passed their own samples. To be sure of all their rows, "
                "set engine: tokenizers and build into a new output."
            )
            fast = None
        return Encoder(reference, fast, split_special, context.tick, lambda: _differed.add(asset))

    def _fast_engine(self, read_asset: Callable[[str], bytes]) -> FastEngine | None:
        from shardwright.steps.tokens.fast_engine import FastEngine, is_tested_kind

        asset = self.facts.asset
        if asset not in _fast_engines:
            spec = read_asset(asset)
            try:
                _fast_engines[asset] = FastEngine(spec, self.facts.dtype) if is_tested_kind(spec) else None
            except (ValueError, ImportError):  # A cluster's workers may lack it.
                _fast_engines[asset] = None
        return _fast_engines[asset]

    def check(self) -> Engine:
        from shardwright.steps.tokens.fast_engine import is_tested_kind

        engine = self.engine(self.assets().__getitem__)
        for token, number in engine.added.items():
            if self.vocabulary.ids.get(token) != number:
                raise JobError(
                    f"the files of {self.name} and the tokenizers library disagree on the id of {token!r}. "
                    "Load and save the tokenizer with transformers, and give that folder."
                )
        if engine.is_slow and not is_tested_kind(self.vocabulary.spec):
            logging.getLogger("shardwright").warning(
                "%s runs on %s. Version 1.0 gives the same ids many times faster: "
                "pip install 'tokenizers>=1', in an environment without transformers, which holds it back.",
                self.name,
                engine.name,
            )
        return engine
