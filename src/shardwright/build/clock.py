"""Time as a watcher should count it."""

import time

# No watcher sleeps this long between looks, so a longer gap means that it was frozen itself.
_LONGEST_GAP = 2.0


class Stopwatch:
    """Leaves out the time in which its own process was suspended, which is not the watched one's fault."""

    def __init__(self) -> None:
        self._last = time.monotonic()
        self._seconds = 0.0

    def read(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._last, _LONGEST_GAP)
        self._last = now
        return self._seconds
