"""The `source` of a job."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping, Set
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from shardwright.job.python_sources import InMemory
from shardwright.job.settings import Count, Function, Settings
from shardwright.job.type_spelling import parse_type

DEFAULT_SPLIT = "train"
# Holds the name of a row's source, in a job with named sources.
SOURCE_COLUMN = "_source"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# The keys that choose files and their splits, and so matter to a shard only through its file.
CHOOSING_KEYS = {"paths", "hub", "config", "revision", "splits"}
# The registry of formats: each name that `format` takes, and its class below `sources.formats`.
# It is here because a job is checked without importing the readers.
FORMATS = {
    "jsonl": "json:JsonLines",
    "json": "json:Json",
    "csv": "csv:Csv",
    "tsv": "csv:Tsv",
    "parquet": "parquet:Parquet",
    "arrow": "arrow:Arrow",
    "text": "text:Text",
    "xlsx": "xlsx:Xlsx",
    "warc": "warc:Warc",
    "webdataset": "webdataset:WebDataset",
    "files": "files:Files",
}
if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[*FORMATS]
# Released caches have these options and keys in their own keys, set or not. Never add to them.
_ALWAYS_IN_KEY = "delimiter header names quoted skip_rows decimal encoding field sample_by"
_ALWAYS_IN_SOURCE_KEY = "paths format columns types options origin storage_options"


def _by_split(value: object) -> object:
    splits = value if isinstance(value, dict) else {DEFAULT_SPLIT: value}
    return {
        split: [
            os.fspath(path) if isinstance(path, os.PathLike) else path
            for path in (paths if isinstance(paths, list | tuple) else [paths])
        ]
        for split, paths in splits.items()
    }


def _delimiter(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if len(text) != 1 or text in '"\r\n\0' or not text.isascii():
        raise ValueError(f"{text!r} is not one ASCII character, such as ';', '|' or tab")
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not a text encoding, such as cp1252, latin-1 or shift_jis") from None


def _type(text: str) -> str:
    parse_type(text)
    return text


def _hub_name(name: str) -> str:
    if not HUB_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a dataset's whole name on the Hub, such as stanfordnlp/imdb")
    return name


def _as_items(value: object) -> object:
    """A range or an array will do. A set will not, since its order changes from run to run."""
    if isinstance(value, Set):
        raise ValueError("a set has no order: give a list")
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else value


def _distinct(names: list[str]) -> list[str]:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"{name!r} is listed twice")
        seen.add(name)
    return names


Names = Annotated[list[str], Field(min_length=1), AfterValidator(_distinct)]
Label = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
_NAME = r"^\w[\w.-]*$"
SplitName = Annotated[str, Field(pattern=_NAME)]
Paths = Annotated[
    dict[SplitName, Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)]],
    Field(min_length=1),
    BeforeValidator(_by_split, json_schema_input_type=str | list[str] | dict[str, str | list[str]]),
]


class SourceOptions(Settings):
    """What a file does not settle by itself."""

    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """CSV: the character between cells."""
    header: bool | None = None
    """CSV: whether the first row names the columns."""
    names: Names | None = None
    """CSV: the columns' names. The first row is then data, unless `header` is true."""
    quoted: bool | None = None
    """CSV: whether quotes enclose cells, or are characters like any other."""
    skip_rows: Count | None = None
    """Lines to pass over at the top of each file."""
    decimal: Literal[".", ","] | None = None
    """CSV: the decimal mark."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """The text encoding, where it is not UTF-8 or UTF-16."""
    field: str | None = None
    """JSON: the key that holds the rows."""
    sample_by: Literal["line", "paragraph", "document"] = "line"
    """Text: what makes one row."""
    sheet: Label | None = None
    """Excel: the name of the sheet to read."""

    @model_serializer(mode="wrap")
    def _for_cache_key(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A later option counts only where it is set, so that adding one makes no cache stale."""
        counted = self.model_fields_set.union(_ALWAYS_IN_KEY.split())
        return {name: value for name, value in dump(self).items() if name in counted}


class Source(Settings):
    """Where the rows come from."""

    paths: Paths = Field(default_factory=dict)
    """A file, folder, glob, URL or cache; a list of them; or a mapping from split to them."""
    hub: Annotated[str, AfterValidator(_hub_name)] | None = None
    """In place of paths: a dataset on the Hugging Face Hub, as owner/name."""
    config: Label | None = None
    """One of the configs that the dataset's card lists."""
    revision: Label | None = None
    """A branch, tag or commit on the Hub; by default main."""
    splits: Literal["auto"] | None = None
    """Take the splits from the names of files and folders, by the Hub's rules."""
    # These are in no dump: they count in a cache's keys through each shard's stamp.
    generator: Function | None = Field(default=None, exclude=True)
    """In place of paths: file.py:name of a function that yields rows."""
    shards: Annotated[list[Any], Field(min_length=1), BeforeValidator(_as_items)] | None = Field(
        default=None, exclude=True, repr=False
    )
    """The generator is called once for each item, and the calls run in parallel."""
    fn_kwargs: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    """Passed to the generator."""
    version: str | int | float | None = Field(default=None, exclude=True)
    """Change it to call the generator again after a change that its code does not show."""
    data: SkipJsonSchema[InstanceOf[InMemory] | None] = Field(default=None, exclude=True)
    format: FormatName | None = None
    """By default, from each file's name and content."""
    columns: Names | None = None
    """Read only these."""
    types: dict[str, Annotated[str, AfterValidator(_type)]] = Field(default_factory=dict)
    """Column types that override inference."""
    options: SourceOptions = Field(default_factory=SourceOptions)
    origin: bool = False
    """Add the columns _file and _line."""
    partitions: bool = False
    """Make columns of folder names such as lang=en."""
    storage_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to fsspec."""

    _names_splits: bool = PrivateAttr(default=False)

    @model_validator(mode="wrap")
    @classmethod
    def _remember_splits(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        source = validate(data)
        if isinstance(data, dict):
            source._names_splits = isinstance(data.get("paths"), dict)
            if source.splits and source.names_splits:
                raise ValueError("paths names the splits already, so leave splits out")
        return source

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if sum(place is not None for place in (self.paths or None, self.hub, self.generator, self.data)) != 1:
            some = f". For some of its files, use paths: hf://datasets/{self.hub}/<glob>" if self.hub else ""
            raise ValueError(f"give one of paths, hub and generator{some}")
        for split in self.data.splits if self.data else ():
            if not re.fullmatch(_NAME, split):
                raise ValueError(f"{split!r} cannot be a split's name: use letters, digits, '_', '.' and '-'")
        for key in sorted(self.model_fields_set):
            if key in ("shards", "fn_kwargs", "version") and self.generator is None:
                raise ValueError(f"{key} is for a generator")
            if key in ("format", "options", "partitions", "splits") and self.is_generated:
                raise ValueError(f"{key} is for files")
        if self.revision and not self.hub:
            raise ValueError("revision is for a dataset on the Hub, which hub names")
        if self.config and not (self.hub or self.splits):
            raise ValueError("config is for hub, or for a folder with a card and splits: auto")
        return self

    @model_validator(mode="after")
    def _types_are_for_columns_read(self) -> Self:
        if self.columns and (unread := [name for name in self.types if name not in self.columns]):
            raise ValueError(f"types names {unread[0]!r}, which is not among the columns")
        return self

    @model_serializer(mode="wrap")
    def _for_cache_key(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A later key counts only where it has a value, so that adding one makes no cache stale."""
        always = _ALWAYS_IN_SOURCE_KEY.split()
        return {name: value for name, value in dump(self).items() if value or name in always}

    @property
    def is_generated(self) -> bool:
        """Whether its rows come from a generator or from memory, and not from files."""
        return self.generator is not None or self.data is not None

    def for_workers(self) -> Self:
        """Without what each shard has its own part of, which may be thousands of paths or all the data."""
        return self.model_copy(
            update={"paths": {}, "generator": None, "shards": None, "fn_kwargs": {}, "data": None}
        )

    @property
    def names_splits(self) -> bool:
        """False where `paths` was no mapping, so that a cache among them keeps its own splits."""
        return self._names_splits
