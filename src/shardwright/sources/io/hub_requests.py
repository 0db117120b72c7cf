"""Requests to the Hugging Face Hub, and the bytes of a file at one commit.

`HfFileSystem` lists a file's folder in every process that reads it, which a few workers turn into
the Hub's rate limit. A listed file needs no such call: its address and size are known.
"""

from __future__ import annotations

import errno
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardwright.job.secrets import public_url

# Before the address of a file. Unlike other web servers, the Hub is known to serve ranges.
HUB_SCHEME = "hub+"
_RETRIED = (408, 429, 500, 502, 503, 504)
_ERRNO_BY_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}


class HubError(OSError):
    """`status` is 0 if no answer came. `code` is the Hub's own, such as GatedRepo."""

    status = 0
    code = ""


def hub_get(
    url: str, options: Mapping[str, Any], headers: Mapping[str, str] | None = None, *, patient: bool = True
) -> Any:
    """The response. 429 and 5xx are retried after the wait that the Hub names.

    So are failed connections if `patient`. `options` are the source's `storage_options`.
    """
    from huggingface_hub import constants
    from huggingface_hub.utils import build_hf_headers, http_backoff  # type: ignore[attr-defined]

    headers = build_hf_headers(token=options.get("token"), library_name="shardwright") | dict(headers or {})
    response: Any
    retries: dict[str, Any] = {} if patient else {"retry_on_exceptions": ()}
    try:
        response = http_backoff(
            "GET",
            url,
            headers=headers,
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            retry_on_status_codes=_RETRIED,
            **retries,
        )
    except Exception as error:  # Its HTTP library differs between versions.
        if (response := getattr(error, "response", None)) is None:
            cause = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else public_url(str(error))
            raise HubError(errno.EIO, cause or type(error).__name__) from None
    if response.is_success:
        return response
    said = response.headers.get("X-Error-Message", "")
    refusal = HubError(
        _ERRNO_BY_STATUS.get(response.status_code, errno.EIO),
        f"HTTP status {response.status_code}{said and f': {said[:300]}'}",
    )
    refusal.status, refusal.code = response.status_code, response.headers.get("X-Error-Code", "")
    raise refusal


def _try_signed(url: str, headers: dict[str, str]) -> bytes:
    """Without the token, since the host is another. Empty on any failure, as when the signature is old."""
    from huggingface_hub import constants, get_session

    with suppress(Exception):
        response = get_session().get(url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
        if response.status_code == 206:
            return bytes(response.content)
    return b""


class HubFile:
    """One file, with as much of an fsspec filesystem as `storage` uses."""

    protocol = "hf"
    # Which `storage` takes to mean that several requests may be under way.
    async_impl = True

    def __init__(self, size: int, options: Mapping[str, Any]) -> None:
        self._size, self._options = size, options
        # Where the Hub sent the last request. Asking there again does not count towards its rate limit.
        self._signed_url = ""

    def cat_file(self, url: str, start: int, end: int, **caching: object) -> bytes:
        end = min(end, self._size)
        if start >= end:
            return b""
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        if self._signed_url and len(data := _try_signed(self._signed_url, headers)) == end - start:
            return data
        try:
            response = hub_get(url.removeprefix(HUB_SCHEME), self._options, headers)
        except HubError as error:
            # OSError picks the subclass for the number, such as PermissionError.
            raise OSError(error.errno, f"the Hub did not give it ({error.strerror})") from None
        self._signed_url = str(response.url) if response.history and response.url.query else ""
        data = bytes(response.content)
        # A mirror may ignore the range.
        data = data[start:end] if len(data) == self._size else data
        if len(data) != end - start:
            raise OSError(errno.EIO, f"asked the Hub for {end - start} bytes of the file and got {len(data)}")
        return data
