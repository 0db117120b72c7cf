"""The libraries that find a page's main text. Each takes HTML in UTF-8, and remembers no earlier page."""

from __future__ import annotations

import re
from collections.abc import Callable

_OPTION = re.compile(rb"<(?i:option)")
_SELECT = re.compile(rb"<(?i:select)(?=[\s/>])")
_MANY_OPTIONS = 500


def _resiliparse(page: bytes) -> str:
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    if len(_OPTION.findall(page)) > _MANY_OPTIONS:
        # At each option of a menu with a single choice, the parser looks through all the earlier ones.
        page = _SELECT.sub(b"<select multiple ", page)
    # Images' descriptions and added bullets are no part of the running text.
    return extract_plain_text(
        HTMLTree.parse_from_bytes(page), main_content=True, alt_texts=False, list_bullets=False
    )


def _trafilatura(page: bytes) -> str | None:
    from lxml import etree  # type: ignore[import-untyped]
    from trafilatura import extract

    # Its parser stops at limits on depth and size, and trafilatura would pass off the start as the whole.
    parser = etree.HTMLParser(encoding="utf-8", collect_ids=False)
    etree.fromstring(page, parser)
    if parser.error_log.filter_from_fatals():
        return None
    # It finds nothing in a fragment.
    html = page if b"<html" in page.lower() else b"<html>" + page
    # FineWeb's options, but for `deduplicate`, which removes what earlier pages had.
    return extract(html.decode(), favor_precision=True, include_comments=False, deduplicate=False) or ""


# By the name of the module that each needs. None stands for a page that is past the engine's own limits.
ENGINES: dict[str, Callable[[bytes], str | None]] = {"resiliparse": _resiliparse, "trafilatura": _trafilatura}
