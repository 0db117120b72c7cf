"""One interface for listing folders and files, on a local disk or through fsspec."""

from __future__ import annotations

import errno
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from shardwright.cache.filesystems import as_os_errors, open_filesystem, tick_on_answers
from shardwright.job.secrets import CONTAINER_URL
from shardwright.sources.io.storage import is_http, is_remote

# The stamp of a file whose store gives neither a time nor an ETag.
UNSTAMPED = "unstamped"
# Any other failure, such as a stale handle on NFS, does not show that a file is gone.
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_STAMP_KEYS = (
    "ETag",
    "etag",
    "generation",
    "blob_id",
    "LastModified",
    "Last-Modified",
    "last_modified",
    "mtime",
    "created",
)


class Node(NamedTuple):
    is_folder: bool
    size: int = 0
    # A file's mtime or ETag. A local folder's device and inode, which show a loop of links.
    stamp: str = ""
    # Pipes, sockets and devices cannot be read twice.
    is_special: bool = False
    # See `SourceFile`.
    is_encoded: bool = False


class Tree(ABC):
    @abstractmethod
    def node(self, path: str) -> Node | None: ...

    def current_node(self, path: str) -> Node | None:
        """As it is now, whatever was listed before."""
        return self.node(path)

    @abstractmethod
    def children(self, folder: str, *, deep: bool = False) -> dict[str, Node]:
        """A folder's entries by name. `deep` says that all the folders below will be listed too."""

    @abstractmethod
    def read(self, path: str, size: int | None = None) -> bytes: ...

    @abstractmethod
    def url(self, path: str) -> str: ...


def open_tree(
    location: str, storage_options: Mapping[str, Any], tick: Callable[[], None] = lambda: None
) -> tuple[Tree, str]:
    """The tree of an absolute path or a URL, and the path in it."""
    if not is_remote(location):
        return LocalTree(tick), location
    filesystem, path = open_filesystem(location, storage_options)
    return RemoteTree(filesystem, location, path, tick), path if is_http(location) else path.rstrip("/")


class LocalTree(Tree):
    def __init__(self, tick: Callable[[], None]) -> None:
        self._tick = tick

    def node(self, path: str) -> Node | None:
        try:
            status = os.stat(path)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_SUCH_FILE:
                raise
            # A broken link stays in the listing: it is data that is missing.
            return Node(False, stamp="broken link") if os.path.islink(path) else None
        if stat.S_ISDIR(status.st_mode):
            return Node(True, stamp=f"{status.st_dev}:{status.st_ino}")
        return Node(False, status.st_size, str(status.st_mtime_ns), not stat.S_ISREG(status.st_mode))

    def children(self, folder: str, *, deep: bool = False) -> dict[str, Node]:
        nodes = {}
        for name in os.listdir(folder or "/"):
            self._tick()  # A folder on NFS can take minutes.
            if node := self.node(f"{folder}/{name}"):
                nodes[name] = node
        return nodes

    def read(self, path: str, size: int | None = None) -> bytes:
        with open(path, "rb") as file:
            return file.read(size)

    def url(self, path: str) -> str:
        return path


class RemoteTree(Tree):
    def __init__(self, filesystem: Any, url: str, path: str, tick: Callable[[], None]) -> None:
        self._filesystem, self._tick = filesystem, tick
        # What fsspec took off the URL: the protocol, and any host and credentials.
        self._prefix = url.rstrip("/").removesuffix(path.rstrip("/")) if path.rstrip("/") in url else ""
        # What it put in its place: abfss://container@account/x has the path container/x.
        self._container = ""
        if found := re.match(rf"{CONTAINER_URL}[^/]+", url):
            self._prefix, self._container = found[0], found["container"]
        self._listed: dict[str, dict[str, Node]] = {}

    def node(self, path: str, **options: bool) -> Node | None:
        try:
            with as_os_errors():
                return _node(self._filesystem.info(path, **options))
        except FileNotFoundError:
            return None

    def current_node(self, path: str) -> Node | None:
        if self._filesystem.protocol == "hf":  # A refresh alone would leave out the file's hash.
            return self.node(path, refresh=True, expand_info=True)
        return self.node(path)

    def children(self, folder: str, *, deep: bool = False) -> dict[str, Node]:
        if folder in self._listed:
            return self._listed[folder]
        # An object store lists all the keys below a prefix in as few requests as one folder's. The others
        # are asked folder by folder in any case, and `find` would pass over one that cannot be listed.
        deep &= self._filesystem.async_impl or self._filesystem.protocol == "hf"
        with tick_on_answers(self._tick):
            infos = (
                self._filesystem.find(folder, detail=True).values()
                if deep
                else self._filesystem.ls(folder, detail=True)
            )
        listed: dict[str, dict[str, Node]] = {folder: {}}
        for info in infos:
            if info["name"].rstrip("/") == folder or (deep and info["name"].endswith("/")):
                continue
            *folders, name = info["name"].removeprefix(f"{folder}/").rstrip("/").split("/")
            parent = folder
            for step in folders:
                listed[parent][step] = Node(True)
                parent = f"{parent}/{step}"
                listed.setdefault(parent, {})
            listed[parent].setdefault(name, _node(info))
        self._listed |= listed
        return listed[folder]

    def read(self, path: str, size: int | None = None) -> bytes:
        return bytes(self._filesystem.cat_file(path, end=size))[:size]

    def url(self, path: str) -> str:
        if self._prefix:
            return self._prefix + path.removeprefix(self._container)
        return str(self._filesystem.unstrip_protocol(path))


def _node(info: Mapping[str, Any]) -> Node:
    if info["type"] == "directory":
        return Node(True)
    stamp = next((str(info[key]).strip('"') for key in _STAMP_KEYS if info.get(key)), UNSTAMPED)
    # As gcsfs and adlfs give it. S3's client leaves the bytes as they are stored.
    encoding = info.get("contentEncoding") or (info.get("content_settings") or {}).get("content_encoding")
    return Node(False, info.get("size") or 0, stamp, is_encoded=encoding not in (None, "", "identity"))
