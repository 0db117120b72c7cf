"""The settings of each step."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from shardwright.job.settings import Positive, Settings, Similarity, Whole
from shardwright.job.source import SplitName
from shardwright.job.units import parse_share_or_count

BatchFormat = Literal["python", "arrow", "polars", "pandas", "numpy"]

_FUNCTION_IN_FILE = re.compile(r"[\w./~-]+\.py:[\w.]+")


def _function(value: object) -> object:
    if isinstance(value, str):
        module, _, name = value.rpartition(":")
        if module and all(part.isidentifier() for part in name.split(".")):
            return value
    elif callable(value):
        return value
    found = repr(value) if isinstance(value, str) else "this"
    raise ValueError(f"{found} does not name a function: write file.py:name or package.module:name")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _percent(value: object) -> object:
    return parse_share_or_count(value) if isinstance(value, str) and value.endswith("%") else value


Function = Annotated[str | Callable[..., Any], PlainValidator(_function, json_schema_input_type=str)]
_Fraction = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[_Fraction, BeforeValidator(_percent, json_schema_input_type=_Fraction | str)]
Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]


class CallSettings(Settings):
    """A call of the user's function."""

    fn: Function
    """file.py:name or package.module:name."""
    batched: bool = False
    """Give the function a batch of rows instead of one."""
    batch_size: Positive = 1000
    """The most rows in a batch."""
    format: BatchFormat = "python"
    """What a batch is made of."""
    fn_kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to the function, or to the class when it is built."""
    version: str | int | float | None = None
    """Change it to rebuild after a change that the code does not show."""

    @model_validator(mode="after")
    def _format_needs_batches(self) -> Self:
        if self.format != "python" and not self.batched:
            raise ValueError(f"format: {self.format} needs batched: true")
        return self


class MapSettings(CallSettings):
    """Update the columns with what a function returns."""

    remove_columns: Names = Field(default_factory=list)
    """Input columns to drop after the call."""


class DedupSettings(Settings):
    """Keep the first copy of each text."""

    column: str = "text"
    method: Literal["exact", "near"] = "exact"
    threshold: Similarity = 0.8
    """For near: the Jaccard similarity of word 5-grams from which a text is a copy."""

    @model_validator(mode="after")
    def _threshold_needs_near(self) -> Self:
        if "threshold" in self.model_fields_set and "method" not in self.model_fields_set:
            raise ValueError("threshold needs method: near")
        return self


class SplitSettings(Settings):
    """Move shares of `train` to other splits. Every other key names a split and its share."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[SplitName, Share] = Field(init=False)

    by: Names | None = None
    """The column whose hash decides; by default the whole row."""
    seed: Whole = 0

    @property
    def shares(self) -> dict[str, float]:
        return dict(self.__pydantic_extra__)

    @model_validator(mode="after")
    def _shares_leave_a_rest(self) -> Self:
        if not self.shares:
            raise ValueError("name a split and its share, such as validation: 0.01")
        if "train" in self.shares:
            raise ValueError("train keeps what the other splits leave: give only their shares")
        if sum(self.shares.values()) >= 1:
            raise ValueError("the shares add up to 1 or more, which leaves nothing for train")
        return self


class TokenizeSettings(Settings):
    """Replace a text column by input_ids."""

    tokenizer: str
    """A hub name, a folder or a tokenizer.json."""
    column: str = "text"
    add_special_tokens: bool = True
    eos: bool | str = True
    """Add the end token unless it is already last; a string names it."""
    max_length: Positive | None = None
    split_special_tokens: bool = False
    """Keep text that spells a special token as text."""


class ChatSettings(Settings):
    """Replace a column of conversations by input_ids and assistant_masks."""

    tokenizer: str
    """A hub name, a folder or a tokenizer.json."""
    column: str = "messages"
    template: str | None = None
    """A Jinja template or the path of one; by default the tokenizer's own."""
    max_length: Positive | None = None


class PackSettings(Settings):
    """Join documents into rows of at most `length` tokens."""

    length: Positive
    method: Literal["concat", "best_fit"] = "concat"


class StepSettings(Settings):
    """One step: exactly one of these keys."""

    filter: str | CallSettings | None = None
    """Keep the rows for which an SQL condition or a function holds."""
    add: Annotated[dict[str, str | bool | int | float], Field(min_length=1)] | None = None
    """New or replaced columns, from SQL expressions."""
    select_columns: Annotated[Names, Field(min_length=1)] | None = None
    remove_columns: Names | None = None
    rename_columns: dict[str, Annotated[str, Field(min_length=1)]] | None = None
    map: MapSettings | None = None
    dedup: DedupSettings | None = None
    split: SplitSettings | None = None
    tokenize: TokenizeSettings | None = None
    chat: ChatSettings | None = None
    pack: PackSettings | None = None

    @property
    def kind(self) -> str:
        return next(iter(self.model_fields_set))

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, step: object) -> object:
        """`- dedup`, `- dedup:` and `- map: steps.py:clean` are short for their mappings."""
        if isinstance(step, str):
            step = {step: None}
        if not isinstance(step, dict):
            return step
        step = {kind: {} if value is None else value for kind, value in step.items()}
        if isinstance(step.get("filter"), dict) and not step["filter"]:
            raise ValueError("filter needs a condition, such as score > 0.5, or {fn: file.py:name}")
        if "map" in step and not isinstance(step["map"], dict):
            step["map"] = {"fn": step["map"]}
        condition: object = step.get("filter")
        if callable(condition) or (isinstance(condition, str) and _FUNCTION_IN_FILE.fullmatch(condition)):
            step["filter"] = {"fn": step["filter"]}
        return step

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_fields_set) != 1:
            found = " and ".join(sorted(self.model_fields_set)) or "none"
            raise ValueError(f"a step has one key, and this has {found}: start each step with a dash")
        return self
