"""A remote file that is read in any order, a few megabytes to a request."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

# Neighbouring column chunks then share a request.
PAGE_BYTES = 4 << 20
PAGES_KEPT = 16
_PAGES_AHEAD = 8


class RangedFile(io.RawIOBase):
    """`fetch(start, stop)` gives the file's bytes, and is called from several threads."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0
        self._page = lru_cache(PAGES_KEPT)(self._take_page)
        self._pool = ThreadPoolExecutor(_PAGES_AHEAD)
        self._expected: deque[int] = deque()
        self._ahead: dict[int, Future[bytes]] = {}
        self._requested: set[int] = set()

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """All these bytes are going to be read, so they may be fetched before that."""
        pages: set[int] = set()
        for start, stop in ranges:
            pages.update(self._pages_of(start, stop))
        self._expected = deque(sorted(pages))
        self._fetch_ahead()

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._size if size < 0 else start + size
        data = b"".join(
            memoryview(self._page(page))[max(0, start - page * PAGE_BYTES) : stop - page * PAGE_BYTES]
            for page in self._pages_of(start, stop)
        )
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise ValueError("Seek before start of file")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._ahead.clear()
        self._page.cache_clear()
        super().close()

    def _pages_of(self, start: int, stop: int) -> range:
        start, stop = max(start, 0), min(stop, self._size)
        return range(start // PAGE_BYTES, -(-stop // PAGE_BYTES) if start < stop else 0)

    def _take_page(self, page: int) -> bytes:
        self._requested.add(page)
        request = self._ahead.pop(page, None)
        self._fetch_ahead()
        return request.result() if request else self._fetch_page(page)

    def _fetch_ahead(self) -> None:
        while self._expected and len(self._ahead) < _PAGES_AHEAD:
            if (page := self._expected.popleft()) not in self._requested:
                self._ahead[page] = self._pool.submit(self._fetch_page, page)

    def _fetch_page(self, page: int) -> bytes:
        return self._fetch(page * PAGE_BYTES, min((page + 1) * PAGE_BYTES, self._size))
