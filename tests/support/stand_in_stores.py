"""Local folders that behave as the clients of GCS, Azure and SFTP do, where that concerns us."""

import gzip
import os
import re
from types import SimpleNamespace
from typing import ClassVar

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import infer_storage_options


class _Bucket(AbstractFileSystem):
    """Its objects are the files below `root`. One that ends in .encoded has Content-Encoding: gzip."""

    cachable = False
    root = None
    # Raised by each read, if set.
    refusal = None

    def ls(self, path, detail=True, **options):
        path = self._strip_protocol(path)
        place = self.root / path
        found = [place] if place.is_file() else sorted(place.iterdir())
        return [
            {
                "name": str(entry.relative_to(self.root)),
                "type": "directory" if entry.is_dir() else "file",
                "size": entry.stat().st_size,
                "etag": entry.stat().st_mtime_ns,
                **(self.encoded if ".encoded" in entry.name else {}),
            }
            for entry in found
        ]

    def cat_file(self, path, start=None, end=None, **options):
        if self.refusal:
            raise self.refusal
        data = (self.root / path).read_bytes()
        return gzip.decompress(data) if ".encoded" in path else data[start:end]

    def _open(self, path, mode="rb", **options):
        return AbstractBufferedFile(self, path, mode, **options)


class Gcs(_Bucket):
    protocol = ("gs", "gcs")
    encoded: ClassVar = {"contentEncoding": "gzip"}


class Azure(_Bucket):
    protocol = ("abfs", "az", "abfss")
    encoded: ClassVar = {"content_settings": {"content_encoding": "gzip"}}

    def __init__(self, account_name, **options):
        super().__init__(**options)
        self.root = self.root / account_name

    @classmethod
    def _strip_protocol(cls, path):
        parts = infer_storage_options(path)
        return (parts.get("username", "") + parts["path"]).strip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        found = re.search(r"@(\w+)\.dfs\.core\.windows\.net", url)
        return {"account_name": found[1]} if found else {}


def client_error(module, name, message, **attributes):
    return type(name, (Exception,), {"__module__": module, **attributes})(message)


class _SftpClient:
    stat, mkdir, remove, posix_rename = map(staticmethod, (os.stat, os.mkdir, os.remove, os.rename))

    def open(self, path, mode, bufsize):
        return open(path, mode)

    def listdir_iter(self, path):
        for name in os.listdir(path):
            status = os.stat(f"{path}/{name}")
            fields = {key: getattr(status, key) for key in dir(status) if key.startswith("st_")}
            yield SimpleNamespace(filename=name, **fields)

    def rename(self, old, new):
        if os.path.exists(new):
            raise OSError("Failure")
        os.rename(old, new)


class _SshClient:
    def set_missing_host_key_policy(self, policy):
        pass

    def connect(self, hostname, port=22, username=None, password=None):
        pass

    def open_sftp(self):
        return _SftpClient()


# For fsspec's own SFTPFileSystem to import.
paramiko = SimpleNamespace(
    SSHClient=_SshClient,
    **dict.fromkeys(["MissingHostKeyPolicy", "AutoAddPolicy", "WarningPolicy", "RejectPolicy"], object),
)
