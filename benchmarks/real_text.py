"""Real text in which no document repeats, since an engine that remembers words is flattered by few of them.

It is taken from this machine: manuals, translations and source code, or the files in `BENCH_TEXT`.
"""

import gettext
import gzip
import io
import os
import random
import struct
import sysconfig
from collections.abc import Iterator
from pathlib import Path

DOCUMENT_CHARACTERS = 3000
# Of each file, so that no generated table outweighs the rest.
_FILE_CHARACTERS = 300_000


def _files() -> list[Path]:
    if folder := os.environ.get("BENCH_TEXT"):
        found = list(Path(folder).rglob("*"))
    else:
        found = [file for name in ("doc", "man", "locale") for file in Path("/usr/share", name).rglob("*")]
        found += Path(sysconfig.get_path("purelib")).rglob("*.py")
    files = sorted(file for file in found if file.is_file())
    random.Random(0).shuffle(files)
    return files


def _text(file: Path) -> str:
    """Empty if it is no text."""
    try:
        if file.suffix == ".mo":
            catalog = gettext.GNUTranslations(io.BytesIO(file.read_bytes()))._catalog
            return "\n".join(catalog.values())[:_FILE_CHARACTERS]
        with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8") as handle:
            return handle.read(-1 if os.environ.get("BENCH_TEXT") else _FILE_CHARACTERS)
    except (OSError, ValueError, LookupError, EOFError, struct.error):
        return ""


def documents() -> Iterator[str]:
    seen = set()
    for text in map(_text, _files()):
        for start in range(0, len(text), DOCUMENT_CHARACTERS):
            document = text[start : start + DOCUMENT_CHARACTERS].strip()
            # datatrove skips an empty document, and adds an end token to one that has it.
            if document and not document.endswith("|>") and hash(document) not in seen:
                seen.add(hash(document))
                yield document
