"""Keep credentials out of manifests, logs and Prefect."""

import html
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

import yaml

BLANK = "***"
# A shorter secret turns up inside ordinary words, where redacting it would give it away.
_SHORTEST = 4
_SHORTEST_LINE = 16

# In abfss://container@account.dfs.core.windows.net, what stands before the @ is part of the address.
CONTAINER_URL = r"(?:abfss?|az|wasbs?)://(?P<container>[^/\s:@]+)@"
_USER_INFO = re.compile(rf"\b{CONTAINER_URL}|://(?P<user_info>[^/\s]+)@")
_QUERY = re.compile(r"(https?://[^\s?]+)\?([^\s'\"]*=[^\s'\"]*)")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r"\w*(secret|password|passwd|passphrase|credential|apikey|accesskey|cookie)s?|\w*token"
    r"|key|pass|auth|authorization|bearer|signature|sig|sas|dsn"
)
# In names such as sort_key and eos_token, the word before says that this is no credential.
_HARMLESS_NAME = re.compile(
    r"(^|_)((sort|text|id|input|output|label|column|group|content|prompt|field|partition|primary)_key"
    r"|(eos|bos|pad|unk|sep|cls|mask|end|start|stop)_token)$|_(file|path|dir|sock|url|type|column)$"
)
_HARMLESS_VALUES = {"true", "false", "none", "null", "anon", "cloud", "cache", "browser", "google_default"}


def public_url(text: str) -> str:
    """`text` with no password or signed query in any URL."""
    return _QUERY.sub(r"\1", _USER_INFO.sub(lambda found: "://" if found["user_info"] else found[0], text))


def looks_secret(name: object) -> bool:
    """Whether a key or an environment variable is named like a credential."""
    words = [word.lower() for word in _WORDS.findall(str(name))]
    joined = "_".join(words)
    if joined.endswith("connection_string"):
        return True
    return any(map(_SECRET_WORD.fullmatch, words)) and not _HARMLESS_NAME.search(joined)


def find_secrets(job: object) -> set[str]:
    """The credentials in a job, given as plain data."""
    return _worth_blanking(_secrets_in(job, inside_options=False, secret=False, seen=set()))


def environment_secrets() -> set[str]:
    return _worth_blanking(
        text for name, text in os.environ.items() if looks_secret(name) and not text.isdigit()
    )


def _worth_blanking(found: Iterable[str]) -> set[str]:
    return {text for text in found if len(text) >= _SHORTEST and text.lower() not in _HARMLESS_VALUES}


def _secrets_in(value: object, *, inside_options: bool, secret: bool, seen: set[int]) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        if (id(value) << 1 | secret) in seen:
            return
        seen.add(id(value) << 1 | secret)
        items = value.items() if isinstance(value, Mapping) else (("", item) for item in value)
        for key, item in items:
            yield from _secrets_in(
                item,
                inside_options=inside_options or key in ("storage_options", "fn_kwargs", "kwargs", "shards"),
                secret=secret or (inside_options and (key == "headers" or looks_secret(key))),
                seen=seen,
            )
    elif isinstance(value, str):
        yield from _secrets_in_urls(value)
        if secret:
            yield value
            yield re.sub(r"(?i)^(bearer|basic|token)\s+", "", value)
    elif secret and isinstance(value, int | bytes):
        yield value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _secrets_in_urls(text: str) -> Iterator[str]:
    for _, user_info in _USER_INFO.findall(text):
        user, _, password = user_info.partition(":")
        # A long name with no password is a token.
        secret = password or (user if len(user) >= 20 else "")
        yield from (secret, unquote(secret))
    for _, query in _QUERY.findall(text):
        yield query
        for name, _, value in (pair.partition("=") for pair in query.split("&")):
            if looks_secret(name):
                yield from (value, unquote(value))


def redact(text: str, secrets: Iterable[str]) -> str:
    """`text` without `secrets`, however an error has escaped them, and with public URLs."""
    for spelling in _spellings(frozenset(secrets)):
        text = text.replace(spelling, BLANK)
    return public_url(text)


@lru_cache(maxsize=8)
def _spellings(secrets: frozenset[str]) -> list[str]:
    """Longest first."""
    # YAML and pprint indent the lines of a private key, so each counts alone too.
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    spellings = {*secrets, *(line for line in lines if len(line) >= _SHORTEST_LINE)}
    # Such as JSON, sent as bytes, and shown in the repr of an exception.
    for _ in range(3):
        spellings |= {escaped for spelling in spellings for escaped in _escaped(spelling)}
    return sorted(spellings, key=len, reverse=True)


def _escaped(text: str) -> Iterator[str]:
    encoded = [text.encode("latin-1")] if max(text, default="") <= "\xff" else []  # As in an HTTP header.
    try:
        encoded.append(text.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        encoded.append(text.encode(errors="surrogatepass"))
    # A repr escapes ' only if there is a " too, which may be outside the secret.
    for show in (repr, ascii):
        yield from (show(text)[1:-1], show('"' + text)[2:-1])
    for data in encoded:
        yield from (repr(data)[2:-1], repr(b'"' + data)[3:-1], data.decode(errors="replace"))
        yield from (quote(data), quote(data, safe=""), quote_plus(data))
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (yaml.dump(text, default_style='"', width=math.inf)[1:-2], text.replace("'", "''"))
    yield from (html.escape(text), html.escape(text, quote=False))
    yield text.replace("'", "'\"'\"'")  # As `shlex.quote` puts it in a command.
