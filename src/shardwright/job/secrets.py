"""Keep credentials out of manifests, logs and Prefect."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/@\s]+@")
_QUERY = re.compile(r"(https?://[^\s?]+)\?[^\s'\"]*=[^\s'\"]*")


def public_url(text: str) -> str:
    """`text` with no password or signed query in any URL."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))
