"""Which of the files that a folder or a pattern holds are no data."""

from __future__ import annotations

import re

from shardwright.job.source import Format
from shardwright.sources.formats.detection import BY_ENDING, endings

_PROJECT_FILES = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|authors|requirements|(md5|sha\d+)sums?|checksums?)"
    r"(\.(txt|md|rst|cff))?",
    re.IGNORECASE,
)
_METADATA_FILES = re.compile(
    r"(dataset[_-](infos?|dict|metadata)|metadata|state|stats|config|schema|manifest|job|tokenizer|croissant|datapackage)\.json",
    re.IGNORECASE,
)
_NEVER_DATA = {
    "py",
    "pyc",
    "ipynb",
    "sh",
    "yaml",
    "yml",
    "toml",
    "lock",
    "crc",
    "md5",
    "sha256",
    "tmp",
    "bak",
}
_NEVER_DATA |= {"png", "jpg", "jpeg", "gif", "svg", "pdf", "crdownload", "incomplete", "swp"}
_JSON = {"json", "jsonl"}


def is_hidden(name: str, *, is_folder: bool) -> bool:
    """Spark's and Python's own files start with `_`. A file with a data format's ending is data even so."""
    if name.startswith("_"):
        return is_folder or endings(name)[0] not in BY_ENDING
    return name.startswith((".", "~$"))


def find_non_data(paths: list[str], option: Format | None, *, ending_given: bool) -> dict[str, str]:
    """The paths to leave out, and why. `ending_given`: they matched a pattern such as `*.md`."""
    left_out: dict[str, str] = {}
    ending_of = {path: endings(path)[0] for path in paths}

    def leave(reason: str, chosen: list[str]) -> None:
        left_out.update(dict.fromkeys(chosen, reason))
        for path in chosen:
            del ending_of[path]

    def leave_unless_all(reason: str, chosen: list[str]) -> None:
        if len(chosen) < len(ending_of):
            leave(reason, chosen)

    leave("not data", [path for path in paths if _PROJECT_FILES.fullmatch(path.rpartition("/")[2])])
    if not ending_given:
        leave("not data", [path for path, ending in ending_of.items() if ending in _NEVER_DATA])
    described = [
        path
        for path, ending in ending_of.items()
        if ending == "json" and _METADATA_FILES.fullmatch(path.rpartition("/")[2])
    ]
    leave_unless_all("describes the data", described)
    if ending_given:
        return left_out
    if option:
        family = _JSON if option in _JSON else {option}
        fitting = {ending for ending, named in BY_ENDING.items() if named in family}
        if not fitting.isdisjoint(ending_of.values()):
            # A name with no ending, such as part-00000, says nothing against the format.
            others = [
                path for path, ending in ending_of.items() if ending.isalpha() and ending not in fitting
            ]
            leave(f"not named as {option}", others)
        return left_out
    leave_unless_all(
        "no known format", [path for path, ending in ending_of.items() if ending not in BY_ENDING]
    )
    leave_unless_all(
        "text beside files of rows",
        [path for path, ending in ending_of.items() if BY_ENDING.get(ending) == "text"],
    )
    return left_out
