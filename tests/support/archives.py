"""Write archives, and read what a build set aside."""

import io
import tarfile
import zipfile

from shardwright.cache.store import open_store
from shardwright.cache.versions import find_intact
from shardwright.shard.rejects import read_rejects, rejects_by_shard
from support.sources import write


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def tarred(members, compression=""):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            stored = data.encode() if isinstance(data, str) else data
            info = tarfile.TarInfo(name)
            info.size = len(stored)
            archive.addfile(info, io.BytesIO(stored))
    return buffer.getvalue()


def packed(path, members):
    """An archive of the kind that `path` is named as."""
    ending = path.suffix[1:]
    return write(path, zipped(members) if ending == "zip" else tarred(members, ending.removeprefix("tar")))


def rejects_of(output):
    store = open_store(output)
    shards = rejects_by_shard(find_intact(store))
    return [entry for blobs in shards for entry in read_rejects(blobs, store, lambda: None)]
