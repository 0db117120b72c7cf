"""A folder that appears whole or not at all, and that never replaces files of the user's own."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shardwright.errors import JobError

# Lists what the export wrote. Hidden, so that readers of the folder skip it.
MARKER = ".shardwright-export"
_STAGE = re.compile(r"\.shardwright-export-[0-9a-f]{32}")


@contextmanager
def staged_folder(destination: str) -> Iterator[Path]:
    """An empty folder to fill. If the block ends well, it becomes `destination`."""
    if "://" in destination.removeprefix("file://") or not destination:
        raise JobError("an export's destination must be a local folder. Upload it afterwards.")
    target = Path(os.path.realpath(os.path.expanduser(destination.removeprefix("file://"))))
    _check_replaceable(target)
    with _stage(target.parent) as stage:
        (new := stage / "new").mkdir()
        yield new
        (new / MARKER).write_text(json.dumps({"files": sorted(_files(new))}))
        for name in _files(new):
            with open(new / name, "rb") as file:
                os.fsync(file.fileno())
        _check_replaceable(target)  # Again: it may have changed while we wrote.
        try:
            with suppress(FileNotFoundError):
                target.rename(stage / "old")
            new.rename(target)
        finally:
            if not target.exists():
                with suppress(FileNotFoundError):
                    (stage / "old").rename(target)


def _files(folder: Path) -> set[str]:
    return {
        str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()
    }


def _check_replaceable(target: Path) -> None:
    if not next(path for path in (target, *target.parents) if path.exists()).is_dir():
        raise JobError(f"{target} cannot be a folder, since a file is in the way. Name a new folder.")
    if not target.exists():
        return
    if os.path.ismount(target) or Path.cwd().is_relative_to(target):
        raise JobError(f"{target} is in use, and an export replaces its folder. Name a new folder in it.")
    if not any(target.iterdir()):
        return
    try:
        ours = {MARKER, *json.loads((target / MARKER).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        raise JobError(f"{target} is not empty, and is no earlier export. Name a new folder.") from None
    if foreign := sorted(_files(target) - ours):
        raise JobError(f"{target} holds {foreign[0]}, which no export wrote. Move it, or name a new folder.")


@contextmanager
def _stage(parent: Path) -> Iterator[Path]:
    """Scratch space beside the target. It is locked, so a later export can tell when it is left over."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.iterdir():
        if _STAGE.fullmatch(other.name) and any((other / name).exists() for name in ("new", "old")):
            with suppress(OSError), open(other / "lock", "r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(other)
    stage = parent / f"{MARKER}-{uuid.uuid4().hex}"
    try:
        stage.mkdir()
        with open(stage / "lock", "xb") as lock:
            with suppress(OSError):  # Where there are no locks, nothing is cleared up either.
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)
