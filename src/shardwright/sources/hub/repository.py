"""One dataset's repository, through the Hub's HTTP API."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from shardwright.sources.io.hub_requests import HUB_SCHEME, HubError, hub_get

T = TypeVar("T")

_ENDPOINT = "https://huggingface.co"


class _Revision(msgspec.Struct):
    sha: str


class _TreeEntry(msgspec.Struct):
    type: str
    path: str
    size: int = 0
    # Git's hash of the content, or of the pointer that names the content's own hash.
    oid: str = ""


class Repository:
    """Its methods raise `HubError`. `HfApi` has the same calls, but does not retry them all."""

    def __init__(self, name: str, options: Mapping[str, Any], tick: Callable[[], None]) -> None:
        self.name, self._options, self._tick = name, options, tick
        self.endpoint = str(options.get("endpoint") or os.environ.get("HF_ENDPOINT") or _ENDPOINT).rstrip("/")
        self._api = f"{self.endpoint}/api/datasets/{name}"

    def commit(self, revision: str) -> str:
        """This is a run's first request, so a machine with no network learns of it at once."""
        url = f"{self._api}/revision/{quote(revision, safe='')}?expand=sha"
        return _decoded(hub_get(url, self._options, patient=False), _Revision).sha

    def files(self, commit: str, folder: str, *, deep: bool) -> dict[str, tuple[int, str]]:
        """The size and hash of each, by its path. A folder that does not exist has none."""
        below = f"/{quote(folder, safe='')}" if folder else ""
        url = f"{self._api}/tree/{commit}{below}?recursive={deep}&expand=False"
        files: dict[str, tuple[int, str]] = {}
        while url:
            try:
                page = hub_get(url, self._options)
            except HubError as error:
                if error.code == "EntryNotFound" and not files:
                    break
                raise
            files |= {e.path: (e.size, e.oid) for e in _decoded(page, list[_TreeEntry]) if e.type == "file"}
            url = page.links.get("next", {}).get("url", "")
            self._tick()
        return files

    def url(self, commit: str, path: str) -> str:
        return f"{HUB_SCHEME}{self.endpoint}/datasets/{self.name}/resolve/{commit}/{quote(path)}"

    def read(self, commit: str, path: str, headers: Mapping[str, str] | None = None) -> bytes:
        url = self.url(commit, path).removeprefix(HUB_SCHEME)
        return bytes(hub_get(url, self._options, headers).content)


def _decoded(response: Any, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except msgspec.DecodeError:
        raise HubError(errno.EIO, "the answer is not the Hub's, and may be a proxy's page") from None
