"""A model's tokenizer files from the Hugging Face Hub: out of its local cache, or else downloaded."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from shardwright.background import within
from shardwright.errors import JobError, ShardwrightError

LISTING_SECONDS = 20
DOWNLOAD_SECONDS = 180


def snapshot(name: str, files: Sequence[str], subfolder: str) -> Path:
    """The folder with those of `files` that `org/model[@revision]` has, and its `subfolder`.

    The network is used only while the cache does not know of each file whether it exists.
    `files[0]` is the one without which the folder is of no use.
    """
    # Unlike the rest of the package, this module imports in milliseconds.
    from huggingface_hub import constants

    repository, _, revision = name.partition("@")
    revision = revision or "main"
    root = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    reference = root / "refs" / revision
    cached = root / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision)
    unknown = [file for file in files if not (cached / file).exists() and not _absence(cached, file).exists()]
    if not unknown:
        return cached
    try:
        return _download(repository, revision, files, subfolder) or cached
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        if (cached / files[0]).exists():
            logging.getLogger("shardwright").warning(
                "The Hub could not be asked whether %s has %s (%s). Using the files in its local cache.",
                *(name, ", ".join(unknown), reason),
            )
            return cached
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise JobError(
                f"the tokenizer {name!r} is no file or folder, and the Hub does not give it ({reason}). "
                "Check the name; for a gated or private model, set HF_TOKEN."
            ) from None
        raise ShardwrightError(
            f"the tokenizer {name!r} is no file or folder, and could not be downloaded ({reason}). "
            "Check the network, or give the path of a folder with its tokenizer.json."
        ) from None


def _absence(folder: Path, file: str) -> Path:
    """The empty file by which the Hub's cache remembers that a commit lacks `file`."""
    return folder.parent.parent / ".no_exist" / folder.name / file


def _download(repository: str, revision: str, files: Sequence[str], subfolder: str) -> Path | None:
    from huggingface_hub import HfApi, hf_hub_download

    info = within(LISTING_SECONDS, partial(HfApi().model_info, repository, revision=revision))
    listed = [sibling.rfilename for sibling in info.siblings or ()]
    # The subfolder goes first: once `files` are there, the cache counts as complete.
    wanted = [file for file in listed if file.startswith(f"{subfolder}/")]
    wanted += [file for file in reversed(files) if file in listed]
    if files[0] not in listed:
        return None
    for file in wanted:
        path = within(DOWNLOAD_SECONDS, partial(hf_hub_download, repository, file, revision=revision))
    folder = Path(str(path)).parent
    for file in set(files) - set(listed):
        with suppress(OSError):  # A cache that is read-only only costs the next run a question.
            _absence(folder, file).parent.mkdir(parents=True, exist_ok=True)
            _absence(folder, file).touch()
    return folder
