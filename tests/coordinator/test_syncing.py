"""What a power cut could lose is on the disk before anything names it."""

import os

from support.jobs import build


def test_every_file_and_folder_of_a_version_is_synced_before_its_commit(project, monkeypatch):
    project.data()
    synced, at_commit, fsync, link, replace = set(), set(), os.fsync, os.link, os.replace

    def syncing(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def renaming(draft, target):
        assert "/data/" not in target or os.stat(draft).st_ino in synced
        replace(draft, target)

    def linking(draft, target):
        if "/manifests/" in target:
            at_commit.update(synced)
        link(draft, target)

    for name, watched in {"fsync": syncing, "replace": renaming, "link": linking}.items():
        monkeypatch.setattr(os, name, watched)
    build(project.job({"dedup": {}}))
    files = [
        path for path in project.cache.rglob("*") if len(path.stem) == 32 and "records" not in path.parts
    ]
    assert len(files) > 6
    needed = {*files, *(path.parent for path in files), project.cache / "manifests/00000001.json"}
    assert {path for path in needed if path.stat().st_ino not in at_commit} == set()
    assert (project.cache / "manifests").stat().st_ino in synced
