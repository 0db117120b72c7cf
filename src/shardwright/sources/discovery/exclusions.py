"""Which files in a folder or a glob are not data, and are left out."""

from __future__ import annotations

import fnmatch
import re

from shardwright.sources.discovery.table_formats import ICEBERG_METADATA
from shardwright.sources.formats.archive import ARCHIVE
from shardwright.sources.formats.detection import FORMAT_BY_ENDING, FORMAT_BY_NAME, endings
from shardwright.sources.media import is_media

_PROJECT_FILES = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|authors|requirements|(md5|sha\d+)sums?|checksums?)"
    r"(\.(txt|md|rst|cff))?|thumbs\.db|desktop\.ini",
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
# Beside other data, such a file is usually what that data was made from.
_RAW = {"warc", "wet", *ARCHIVE.endings}
_TOOL_FOLDERS = {"_temporary", "_delta_log", "_spark_metadata", "__pycache__", "__MACOSX"}


def asks_for_documents(glob: str, option: str | None) -> bool:
    """Whether a glob such as `**/*.py` picks files by an ending that no format has, to read as they are."""
    if option and not (FORMAT_BY_NAME[option].is_free_text or FORMAT_BY_NAME[option].is_opaque):
        return False
    ending = endings(glob)[0]
    return bool(ending) and "*" not in ending and not fnmatch.filter(FORMAT_BY_ENDING, ending)


def is_hidden(name: str, *, is_folder: bool, among_documents: bool) -> bool:
    """Spark's own files start with `_`. But `_a.jsonl` is data, as is `__init__.py` among documents."""
    if name.startswith("_"):
        if among_documents:
            return name in _TOOL_FOLDERS
        return is_folder or not (endings(name)[0] in FORMAT_BY_ENDING or is_media(name))
    return name.startswith((".", "~$"))


def _describes_data(folder: str, name: str) -> bool:
    return bool(
        _METADATA_FILES.fullmatch(name) or (folder.endswith("/metadata") and ICEBERG_METADATA.fullmatch(name))
    )


def is_only_media(paths: list[str]) -> bool:
    """Whether they are mostly images, audio and the like, and none of the others could hold rows."""
    others = [path for path in paths if not is_media(path)]
    return 2 * len(others) <= len(paths) > 0 and all(
        find_non_data([path], None, ending_given=False) or _describes_data(*path.rpartition("/")[::2])
        for path in others
    )


def find_non_data(paths: list[str], option: str | None, *, ending_given: bool) -> dict[str, str]:
    """The paths to leave out, and why. `option` is `source.format`; `ending_given`, a glob like `*.md`."""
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
        never = [path for path, ending in ending_of.items() if ending in _NEVER_DATA]
        leave("not data", [path for path in never if option != "files" or not is_media(path)])
    described = [
        path
        for path, ending in ending_of.items()
        if ending == "json" and _describes_data(*path.rpartition("/")[::2])
    ]
    leave_unless_all("describes the data", described)
    if ending_given:
        return left_out
    if option:
        given = FORMAT_BY_NAME[option]
        if fitting := set(filter(given.accepts_ending, set(ending_of.values()))):
            # A name with no ending, such as part-00000, says nothing against the format.
            others = [
                path for path, ending in ending_of.items() if ending.isalpha() and ending not in fitting
            ]
            leave(f"not named as {option}", others)
        return left_out
    leave_unless_all(
        "no known format",
        [path for path, ending in ending_of.items() if ending not in FORMAT_BY_ENDING and ending not in _RAW],
    )
    leave_unless_all(
        "a crawl or an archive beside other data",
        [path for path, ending in ending_of.items() if ending in _RAW],
    )
    free_text = {ending for ending, format in FORMAT_BY_ENDING.items() if format.is_free_text}
    # Such a workbook is usually a code book, or what the other files were saved from.
    workbooks = [path for path, ending in ending_of.items() if ending in FORMAT_BY_NAME["xlsx"].endings]
    leave_unless_all("a workbook beside other data", workbooks)
    leave_unless_all(
        "text beside files of rows", [path for path, ending in ending_of.items() if ending in free_text]
    )
    return left_out
