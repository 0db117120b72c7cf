"""From `source.hub` to the files of one commit."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import msgspec

from shardwright.cache.hub_snapshot import HubSnapshot
from shardwright.errors import JobError, ShardwrightError, printable
from shardwright.job.secrets import public_url
from shardwright.job.source import Source
from shardwright.sources.discovery import cards
from shardwright.sources.discovery.bundles import bundled
from shardwright.sources.discovery.checks import FoundFile, SearchedPath, check_listing, partition_keys
from shardwright.sources.discovery.exclusions import is_only_media
from shardwright.sources.discovery.partitions import with_partitions
from shardwright.sources.discovery.splits import assign_splits, common_folder
from shardwright.sources.formats.detection import is_named_as_archive
from shardwright.sources.hub.repository import Repository
from shardwright.sources.io.hub_requests import HubError
from shardwright.sources.media import is_metadata
from shardwright.sources.piece import Listing, SourceFile

_COMMIT = re.compile(r"[0-9a-f]{40}")
# The Hub's own Parquet copy of a dataset. It has no card, and a folder for each config.
_CONVERTED = "refs/convert/parquet"
_LOG_IN = "set HF_TOKEN, or run `hf auth login`"


def list_hub_files(source: Source, tick: Callable[[], None], built_from: Sequence[HubSnapshot]) -> Listing:
    """`built_from` has what the newest version was built from, which serves while the Hub cannot."""
    assert source.hub is not None
    repository = Repository(source.hub, source.storage_options, tick)
    snapshot, remarks = _current_snapshot(repository, source, built_from)
    config = msgspec.convert(snapshot.card, cards.Config)
    options, card_remarks = cards.card_options(source, config)
    format = source.format or ("files" if _is_media_folder(snapshot, config) else None)
    assigned = assign_splits(snapshot.files, config, format, _described(source))
    # Names and stamps leave the commit out, so that a new one builds only the files that it changes.
    root = f"hf://datasets/{source.hub}/"
    if not assigned.splits:
        some = "; ".join(f"{path} ({why})" for path, why in sorted(assigned.left_out.items())[:5])
        advice = f"Left out: {printable(some)}. To read them, set source.format." if some else "It is empty."
        raise JobError(f"{_described(source)} has no data file. {advice}")

    def file_at(path: str, split: str) -> SourceFile:
        url = repository.url(snapshot.commit, path)
        return SourceFile(url, root + path, split, *snapshot.files[path], card_options=options)

    metadata = set(filter(is_metadata, snapshot.files)) if format == "files" else set()
    found = [
        FoundFile(file_at(path, split), SearchedPath(root, "", names_a_file=False))
        for split, paths in assigned.splits.items()
        for path in paths
        if path not in metadata
    ]
    notes = [(root.rstrip("/"), remark) for remark in remarks + card_remarks]
    notes += [(root + path, note) for path, note in assigned.notes.items()]
    found, partition_notes = with_partitions(found, source)
    files = [entry.file for entry in found]
    if format == "files":
        loose = {file.name for file in files if not is_named_as_archive(file.name)}
        files = bundled(files, loose, [file_at(path, "") for path in sorted(metadata)])
    return Listing(
        files,
        {
            root + path: why
            for path, why in sorted(assigned.left_out.items())
            if path not in cards.CARD_FILES and path not in metadata
        },
        notes + partition_notes + check_listing(found, {}, source, tick),
        partition_keys(found),
        [snapshot],
    )


def _is_media_folder(snapshot: HubSnapshot, config: cards.Config) -> bool:
    """As in `datasets`, a table of metadata beside images or audio is joined to them unasked."""
    own = [path for path in snapshot.files if path.startswith(config.folder) and not is_metadata(path)]
    return is_only_media([path for path in own if "/." not in f"/{path}" and path not in cards.CARD_FILES])


def _described(source: Source) -> str:
    return f"the Hub's dataset {source.hub}"


def _current_snapshot(
    repository: Repository, source: Source, built_from: Sequence[HubSnapshot]
) -> tuple[HubSnapshot, list[str]]:
    revision = source.revision or "main"
    known = next(
        (
            snapshot
            for snapshot in built_from
            if (snapshot.dataset, snapshot.config) == (source.hub, source.config)
            and revision in (snapshot.revision, snapshot.commit)
        ),
        None,
    )
    try:
        commit = revision if known and _COMMIT.fullmatch(revision) else repository.commit(revision)
        if known and known.commit == commit:
            return known, []
        return _take_snapshot(repository, source, revision, commit), []
    except HubError as error:
        if refusal := _refusal(error, repository, source):
            offline = " To go on with what is built, set HF_HUB_OFFLINE=1." if known else ""
            raise JobError(refusal + offline) from None
        cause = printable(error.strerror or "")
        if not known:
            raise ShardwrightError(
                f"{_described(source)} cannot be listed at {public_url(repository.endpoint)} ({cause}), and "
                "this cache holds no build of it. Check the network and HF_ENDPOINT, or try again later."
            ) from None
        return known, [
            f"the Hub cannot be reached ({cause}), so the dataset was taken as it was last built, at commit "
            f"{known.commit[:12]}. Set source.revision to the whole commit to keep it without asking."
        ]


def _refusal(error: HubError, repository: Repository, source: Source) -> str | None:
    """What to tell the user, unless the failure may pass."""
    if error.code == "GatedRepo":
        page = public_url(f"{repository.endpoint}/datasets/{source.hub}")
        return f"{_described(source)} is gated. Ask for access at {page}, and {_LOG_IN}."
    if error.code == "RevisionNotFound":
        return f"{_described(source)} has no revision {source.revision!r}. Give a branch, a tag or a commit."
    if error.status in (401, 403, 404):
        return (
            f"the Hub has no dataset {source.hub} that you may read ({printable(error.strerror or '')}). "
            f"Check the name, or the path if you meant one. For a private dataset, {_LOG_IN}."
        )
    return None


def _take_snapshot(repository: Repository, source: Source, revision: str, commit: str) -> HubSnapshot:
    dataset = _described(source)
    top = repository.files(commit, "", deep=False)
    if (script := f"{repository.name.partition('/')[2]}.py") in top:
        raise JobError(
            f"{dataset} is made by a loading script, {script}, which is never run. Set source.revision: "
            f"{_CONVERTED} for the Hub's Parquet copy, if it has one, or name the files in source.paths."
        )
    present = [name for name in cards.CARD_FILES if name in top]
    if large := [name for name in present if top[name][0] > cards.MAX_CARD_BYTES]:
        raise cards.too_large(dataset, large[0])
    configs = cards.read_configs({name: repository.read(commit, name) for name in present}, dataset)
    if revision == _CONVERTED and not configs:
        configs = _converted_configs(repository.files(commit, "", deep=True))
    config = cards.choose_config(configs, source.config, dataset)
    files = repository.files(commit, common_folder(config), deep=True)
    # Anyone may list a gated dataset and read its card. This asks for a file before any worker starts.
    if probe := next(
        (path for path in sorted(files, reverse=True) if _is_guarded(path, files[path][0])), None
    ):
        repository.read(commit, probe, {"Range": "bytes=0-0"})
    return HubSnapshot(repository.name, revision, source.config, commit, msgspec.to_builtins(config), files)


def _is_guarded(path: str, size: int) -> bool:
    return size > 0 and not path.startswith((".", "README", "LICENSE"))


def _converted_configs(paths: dict[str, tuple[int, str]]) -> dict[str, dict[str, object]]:
    """Its files are `config/split/0000.parquet`. A split that the Hub cut short is named `partial-train`."""
    configs: dict[str, dict[str, list[str]]] = {}
    for path in paths:
        if path.endswith(".parquet") and path.count("/") == 2:
            config, folder, _ = path.split("/")
            configs.setdefault(config, {}).setdefault(re.sub(r"-part\d+$", "", folder), []).append(path)
    return {name: {"config_name": name, "data_files": splits} for name, splits in configs.items()}
