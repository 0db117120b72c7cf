"""The process in which tasks, and so the user's code, run. Its supervisor may kill it at any moment."""

from __future__ import annotations

import faulthandler
import gc
import json
import logging
import mmap
import pickle
import signal
import socket
import sys
import traceback
from importlib import import_module

import msgspec

from shardwright.errors import CodeError, DataError, SetupError, ShardwrightError, TransientError
from shardwright.shard.heartbeat import HEARTBEAT_BYTES, Heartbeat
from shardwright.tasks.messages import FRAME_LENGTH, LOG_MARK, Returned, encodable

# Ignored by default, so it is harmless before the handler is in place.
STACK_SIGNAL = signal.SIGURG
_CHATTY_LIBRARIES = ("aiobotocore", "botocore", "fsspec", "httpx", "httpx2", "numexpr", "urllib3")


class _ImportTicker:
    """Importing a large library takes long, but it moves."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._asked: set[str] = set()

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> None:
        if fullname not in self._asked:  # A loop that keeps trying a missing module does not move.
            self._asked.add(fullname)
            self._heartbeat.tick()


class _MarkedFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{LOG_MARK}{record.levelno} {json.dumps(super().format(record))}"


def _forward_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_MarkedFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    for name in _CHATTY_LIBRARIES:
        logging.getLogger(name).setLevel(logging.WARNING)


def _run(request: bytes, heartbeat: Heartbeat) -> Returned:
    try:
        task, hints = pickle.loads(request)
        return Returned(pickle.dumps(pickle.loads(task).run(heartbeat, hints)))
    except ShardwrightError as error:
        return _failed(error)
    except Exception as error:
        # A failed read or write speaks for itself. Anything else is a bug, or a store's own error.
        trace = "" if isinstance(error, OSError) else traceback.format_exc()
        return _failed(TransientError(f"{type(error).__name__}: {error}", trace=trace))


def _failed(error: ShardwrightError) -> Returned:
    fault = getattr(error, "fault", error)  # An `Unsettled` wraps the step's own error.
    cause, line = (fault.cause, fault.line) if isinstance(fault, DataError) else (str(fault), None)
    may_pass = isinstance(error, CodeError | TransientError | SetupError)
    return Returned(pickle.dumps(error), encodable(cause), line, may_pass)


def main(channel_fd: int, heartbeat_fd: int, stack_fd: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A death like any other, with no traceback of ours.
    faulthandler.enable(stack_fd)
    faulthandler.register(STACK_SIGNAL, stack_fd)
    heartbeat = Heartbeat(mmap.mmap(heartbeat_fd, HEARTBEAT_BYTES))
    sys.meta_path.insert(0, _ImportTicker(heartbeat))
    _forward_logging()
    gc.disable()
    import_module("shardwright.shard.shard_task")
    channel = socket.socket(fileno=channel_fd)
    try:
        channel.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        # No task waits yet, so there is time for this: Arrow's first array imports pandas, if it can.
        import_module("pyarrow").array([])
    gc.freeze()
    gc.enable()
    # Rows are many small containers without cycles, which the default threshold scans over and over.
    gc.set_threshold(50_000, 20, 20)

    channel.setblocking(True)
    channel.set_inheritable(False)
    incoming = channel.makefile("rb")
    while header := incoming.read(FRAME_LENGTH.size):
        reply = msgspec.msgpack.encode(_run(incoming.read(FRAME_LENGTH.unpack(header)[0]), heartbeat))
        channel.sendall(FRAME_LENGTH.pack(len(reply)) + reply)
        gc.collect(1)  # The shard's last blocks hang in reference cycles, and would pile up.


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
