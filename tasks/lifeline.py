"""Processes that cannot outlive the one that started them."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

import psutil

# The shell blocks on a pipe that only its parent holds open, and kills the group when the pipe
# closes. Being a process of its own, it also ends one that is stopped or holds the GIL, and it
# works after SIGKILL and on macOS.
_WATCH = 'read -r line; kill -s KILL -- "-$0"'
_REAP_SECONDS = 1


class TiedProcess:
    """`python -m module`, in a session of its own, so that a terminal's Ctrl-C does not reach it."""

    def __init__(
        self,
        module: str,
        arguments: Sequence[object],
        *,
        output: int | IO[bytes] | None,
        environment: Mapping[str, str],
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._process = subprocess.Popen(
            # -P keeps the user's own files, such as a tokenize.py, from shadowing modules.
            [sys.executable, "-P", "-m", module, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.is_killed = False

    def exit_status(self) -> int | None:
        return self._process.poll()

    @property
    def is_stopped(self) -> bool:
        """Whether a signal such as SIGSTOP has frozen it."""
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False

    def send(self, number: int) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        """End it, and whatever it started."""
        if self.is_killed:
            return
        self.is_killed = True
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._watcher.kill()
        # A process in an uninterruptible read dies only when that ends, which is not worth waiting for.
        with suppress(subprocess.TimeoutExpired):
            self._watcher.communicate(timeout=_REAP_SECONDS)
            self._process.wait(_REAP_SECONDS)
