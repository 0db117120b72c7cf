"""Open fsspec's filesystems, and even out how they cache, list and fail."""

from __future__ import annotations

import errno
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from shardwright.errors import JobError
from shardwright.job.secrets import public_url

SFTP = ("sftp", "ssh")
# The option that reaches aiohttp's session, which ignores HTTPS_PROXY unless it is told otherwise.
_SESSION_OPTIONS = {
    "http": "client_kwargs",
    "https": "client_kwargs",
    "gs": "session_kwargs",
    "gcs": "session_kwargs",
}
# The method through which s3fs, and gcsfs, send each request.
_REQUEST_METHODS = ("_call_s3", "_call")
_CLIENTS = {
    *("aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "google"),
    *("httpx", "httpx2", "huggingface_hub", "paramiko", "requests"),
}
_ERRNO_BY_STATUS = {
    401: errno.EACCES,
    403: errno.EACCES,
    404: errno.ENOENT,
    410: errno.ENOENT,
    501: errno.ENOSYS,
}

# fsspec runs a request in its own thread, but in the context of the caller.
_tick: ContextVar[Callable[[], None]] = ContextVar("shardwright_tick", default=lambda: None)


def open_filesystem(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """The filesystem of `url` and the path in it. fsspec keeps one per process, so forks are safe."""
    import fsspec

    # In a chain such as zip://a.csv::s3://b/c.zip, the later links have their options by protocol.
    first, *later = (link.partition("://")[0] for link in url.split("::"))
    options = _with_defaults(first, options)
    for protocol in set(later).intersection(fsspec.available_protocols() if later else ()):
        options[protocol] = _with_defaults(protocol, options.get(protocol, {}))
    try:
        with as_os_errors():
            filesystem, path = fsspec.url_to_fs(url, **options)
    except ImportError as error:
        remedy = "install the s3 extra (pip install s3fs)" if url.startswith("s3") else str(error)
        raise JobError(f"{public_url(url)} needs a package that is not installed: {remedy}") from None
    except ValueError as error:
        raise JobError(f"{public_url(url)} cannot be opened: {error}") from None
    for name in _REQUEST_METHODS if filesystem.async_impl else ():
        if name not in vars(filesystem) and hasattr(filesystem, name):
            setattr(filesystem, name, _ticking(getattr(filesystem, name)))
    return filesystem, path


def _with_defaults(protocol: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if protocol in SFTP:  # It caches nothing, and gives every option to paramiko.
        return dict(options)
    filled = {"use_listings_cache": False, **options}
    if name := _SESSION_OPTIONS.get(protocol):
        filled[name] = {"trust_env": True, **(options.get(name) or {})}
    return filled


def _ticking(request: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def send(*arguments: Any, **keywords: Any) -> Any:
        answer = await request(*arguments, **keywords)
        _tick.get()()
        return answer

    return send


@contextmanager
def tick_on_answers(tick: Callable[[], None]) -> Iterator[None]:
    """Call `tick` whenever S3 or GCS answers this thread. One listing may take thousands of requests."""
    token = _tick.set(tick)
    try:
        yield
    finally:
        _tick.reset(token)


def forget_listings() -> None:
    """Make filesystems that are opened from now on look afresh. The Hub's ignores `use_listings_cache`."""
    if hub := getattr(sys.modules.get("huggingface_hub.hf_file_system"), "HfFileSystem", None):
        hub.clear_instance_cache()


def fetch_range(filesystem: Any, path: str, start: int | None, stop: int | None) -> bytes:
    """These bytes of a remote file, and no others."""
    # The Hub's filesystem has no ranged read of its own. It opens the file, which reads 5 MB ahead.
    options = {"cache_type": "none"} if filesystem.protocol == "hf" else {}
    return bytes(filesystem.cat_file(path, start=start, end=stop, **options))


def http_status(error: BaseException | None) -> int | None:
    """Of the answer behind an error, or behind its cause. Each client keeps it in another place."""
    if error is None:
        return None
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs
        return 403
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)) or None
    places = (error, "status"), (error, "status_code"), (error, "code"), (response, "status_code")
    found = (getattr(holder, name, None) for holder, name in places)
    return next((status for status in found if isinstance(status, int)), None) or http_status(error.__cause__)


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Raises the errors of a store's client as the `OSError`s that a local disk would give."""
    try:
        yield
    except Exception as error:
        # fsspec reports any failed HTTP request as a missing file, and the Hub a refused token.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
        status, kind = http_status(error), type(cause)
        library = kind.__module__.partition(".")[0]
        is_refusal = any(word in kind.__name__ for word in ("Credential", "Authentication", "RefreshError"))
        number = _ERRNO_BY_STATUS.get(status or 0, errno.EACCES if is_refusal else errno.EIO)
        if library == "aiohttp":
            message = f"HTTP status {status}" if status else str(cause)
        elif (number != errno.EIO) if isinstance(error, OSError) else (status or library in _CLIENTS):
            message = getattr(error, "strerror", None) or str(error)
        else:
            raise
        raise OSError(number, " ".join(public_url(message).split()) or kind.__name__) from cause
