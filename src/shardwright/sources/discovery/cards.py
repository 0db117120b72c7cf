"""A dataset card's `configs`: the YAML at the top of a README.md that says which files make which split."""

from __future__ import annotations

import difflib
import json
import re
from typing import Any

import msgspec
import pydantic
import yaml

from shardwright.errors import JobError, excerpt
from shardwright.job.source import DEFAULT_SPLIT, Source, SourceOptions

# A key of the second replaces that of the first.
CARD_FILES = ("README.md", ".huggingface.yaml")
MAX_CARD_BYTES = 16 << 20

_FENCE = re.compile(r"^---[ \t]*\r?$", re.MULTILINE)
_SPLIT_NAME = re.compile(r"\w[\w.-]*")
_CONFIGS_SHOWN = 20
# The keys of a config that change no row.
_DESCRIPTIVE = {"description", "version", "features", "batch_size", "chunksize"}
# The arguments of `datasets`' readers, with the option that does the same here.
_OPTION_BY_ARGUMENT = {
    "sep": "delimiter",
    "delimiter": "delimiter",
    "names": "names",
    "column_names": "names",
    "skiprows": "skip_rows",
    "decimal": "decimal",
    "encoding": "encoding",
    "field": "field",
    "sample_by": "sample_by",
}


class Config(msgspec.Struct):
    # The folder at which the patterns start: empty, or with a final slash.
    folder: str = ""
    # Globs by split. With none, the files' names give the splits.
    patterns: dict[str, list[str]] = {}
    # For the reader, as `datasets` names them.
    arguments: dict[str, Any] = {}


class _SplitFiles(msgspec.Struct):
    split: str | int
    path: str | list[str]


class _Entry(msgspec.Struct):
    config_name: str | int | float
    data_dir: str | None = None
    data_files: str | list[str | _SplitFiles] | dict[str, str | list[str]] | None = None
    default: bool | None = None


def read_configs(texts: dict[str, bytes], dataset: str) -> dict[str, dict[str, Any]]:
    """Each config's keys by its name. `texts` has those of `CARD_FILES` that exist."""
    card: dict[str, Any] = {}
    try:
        for name, data in texts.items():
            text = data.decode("utf-8-sig", errors="replace")
            if name == CARD_FILES[0]:
                parts = _FENCE.split(text.lstrip(), 2)
                text = parts[1] if len(parts) == 3 and not parts[0] else ""
            keys = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            card |= keys if isinstance(keys, dict) else {}
        listed = card.get("configs") or []
        entries = msgspec.convert(listed, list[_Entry])
    except (yaml.YAMLError, ValueError, msgspec.ValidationError) as error:
        raise _invalid(dataset, " ".join(str(error).split())) from None
    return {str(entry.config_name): keys for entry, keys in zip(entries, listed, strict=True)}


def choose_config(configs: dict[str, dict[str, Any]], wanted: str | None, dataset: str) -> Config:
    if not configs and wanted in (None, "default"):
        return Config()
    defaults = [
        name
        for name, keys in configs.items()
        if len(configs) == 1 or name == "default" or keys.get("default")
    ]
    name = defaults[0] if wanted is None and len(defaults) == 1 else wanted
    if name is None or name not in configs:
        raise _no_such_config(dataset, wanted, list(configs))
    entry = msgspec.convert(configs[name], _Entry)
    folder = _relative(entry.data_dir or "").rstrip("/")
    return Config(
        folder and f"{folder}/",
        _patterns(entry, dataset),
        {
            str(key): value if _is_flat(value) else {}
            for key, value in configs[name].items()
            if key not in _DESCRIPTIVE and key not in _Entry.__struct_fields__
        },
    )


def _is_flat(value: object) -> bool:
    """No option takes more. YAML's aliases can make a nested value endless, and a ledger stores it."""
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, str | int | None) for item in items)


def _no_such_config(dataset: str, wanted: str | None, names: list[str]) -> JobError:
    if not names:
        return JobError(f"{dataset} has no config {wanted!r}: its card lists none. Leave config out.")
    nearest = difflib.get_close_matches(wanted or "", names, n=3)
    shown = list(dict.fromkeys([*nearest, *names]))[:_CONFIGS_SHOWN]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    fault = "has several configs, and none is its default" if wanted is None else f"has no config {wanted!r}"
    return JobError(
        f"{dataset} {fault}. Set source.config (config= in load_dataset, --config in init) to one of: "
        f"{', '.join(excerpt(name, 60) for name in shown)}{more}."
    )


def _patterns(entry: _Entry, dataset: str) -> dict[str, list[str]]:
    files = entry.data_files or []
    if isinstance(files, dict):
        files = [_SplitFiles(split, path) for split, path in files.items()]
    patterns: dict[str, list[str]] = {}
    for item in [files] if isinstance(files, str) else files:
        split, paths = (DEFAULT_SPLIT, item) if isinstance(item, str) else (str(item.split), item.path)
        if not _SPLIT_NAME.fullmatch(split):
            raise _invalid(dataset, f"{split!r} is no name for a split")
        patterns.setdefault(split, []).extend(map(_relative, [paths] if isinstance(paths, str) else paths))
    return patterns


def _relative(path: str) -> str:
    return "/".join(name for name in path.split("/") if name not in ("", "."))


def too_large(dataset: str, name: str) -> JobError:
    return _invalid(dataset, f"{name} is larger than the limit of {MAX_CARD_BYTES >> 20} MiB")


def _invalid(dataset: str, cause: str) -> JobError:
    return JobError(
        f"the card of {dataset} is not valid: {excerpt(cause, 300)}. Name the files in source.paths instead."
    )


def card_options(source: Source, config: Config) -> tuple[str, list[str]]:
    """The reader's options that the card gives and the job does not, as JSON if there are any, and notes."""
    options, notes = {}, []
    for argument, value in config.arguments.items():
        option = _OPTION_BY_ARGUMENT.get(argument, "")
        if argument == "header" and value in (None, 0, "infer"):
            option, value = "header", None if value == "infer" else value == 0
        elif argument == "quoting" and value in (0, 3):  # As the csv module numbers them.
            option, value = "quoted", value == 0
        if option in source.options.model_fields_set:
            continue
        try:
            options[option] = getattr(SourceOptions.model_validate({option: value}), option)
        except pydantic.ValidationError:
            notes.append(
                f"its card sets {excerpt(argument, 60)!r}, which was not applied, so the rows may differ "
                "from those of `datasets`. Do the same with source.options, source.columns or a step."
            )
    return json.dumps(options, sort_keys=True) if options else "", notes
