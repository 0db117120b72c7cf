"""The names of images, audio, video and documents, and of the tables that describe them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from shardwright.sources.piece import SourceFile

# Fixed, since `mimetypes` answers by what the machine has installed.
_ENDINGS = {
    *(
        "jpg",
        "jpeg",
        "png",
        "gif",
        "bmp",
        "webp",
        "tif",
        "tiff",
        "avif",
        "heic",
        "jp2",
        "jxl",
        "ppm",
        "pgm",
        "svg",
    ),
    *("wav", "flac", "mp3", "ogg", "opus", "m4a", "aac", "aif", "aiff", "sph"),
    *("mp4", "mkv", "mov", "avi", "webm", "mpeg", "mpg"),
    *("pdf", "docx", "pptx", "epub"),
}
METADATA_NAMES = ("metadata.jsonl", "metadata.csv")


def is_media(path: str) -> bool:
    _, dot, ending = path.rpartition(".")
    return bool(dot) and ending.lower() in _ENDINGS


def is_metadata(path: str) -> bool:
    return path.rpartition("/")[2] in METADATA_NAMES


def leaves_out_media(files: Sequence[SourceFile], left_out: Iterable[str]) -> bool:
    """Whether a listing has only the tables that describe the media which it leaves out."""
    return bool(files) and all(is_metadata(file.name) for file in files) and any(map(is_media, left_out))
