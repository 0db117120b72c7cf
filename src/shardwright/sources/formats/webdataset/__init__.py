"""WebDataset: tar archives in which neighbouring members with one key are a sample."""

from __future__ import annotations

from shardwright.errors import BadFile
from shardwright.sources.formats.base import Blocks, Content, Format
from shardwright.sources.media import is_media
from shardwright.sources.scan import Scan

TEXT_ENDINGS = {"txt", "text", "transcript", "caption"}
JSON_ENDINGS = {"json", "jsn"}
INTEGER_ENDINGS = {"cls", "cls2", "index", "inx", "id"}
_USUAL_ENDINGS = (
    TEXT_ENDINGS
    | JSON_ENDINGS
    | INTEGER_ENDINGS
    | {"npy", "npz", "pth", "pyd", "pickle", "msgpack", "ten", "mp"}
)


class WebDataset(Format):
    is_binary = True

    def accepts_ending(self, ending: str) -> bool:
        return ending in ("tar", "tgz")

    def read(self, content: Content, scan: Scan) -> Blocks:
        """An archive is known by its content, and its reader makes the samples. So this file is none."""
        raise BadFile("the file is no tar archive", advice="If it is one, download or write it again.")


def split_key(name: str) -> tuple[str, str]:
    """`a.b/1.seg.PNG` has the key `a.b/1` and the column `seg.png`."""
    folder, slash, base = name.rpartition("/")
    stem, _, column = base.partition(".")
    return folder + slash + stem, column.lower()


def starts_a_sample(first: str, second: str) -> bool:
    """Whether an archive that starts with these members is taken for a WebDataset."""
    endings = {name.rpartition(".")[2].lower() for name in (first, second)}
    return (
        split_key(first)[0] == split_key(second)[0]
        and (len(endings) == 2 or is_media(first))
        and all(ending in _USUAL_ENDINGS or is_media(f".{ending}") for ending in endings)
    )
