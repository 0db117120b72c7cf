"""Send and receive pickled objects over a socket. Any wait can time out, even within a message."""

from __future__ import annotations

import io
import socket
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
import pyarrow as pa

_LENGTH_BYTES = 8


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pa.Table) and value.num_columns:  # Pickling a slice would send its whole block.
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, value.schema) as writer:
                writer.write_table(value)
            return _table, (sink.getvalue(),)
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor:  # Much faster than torch's own way, and no /dev/shm.
            try:
                return _tensor, (value.numpy(),)
            except (TypeError, RuntimeError):
                return NotImplemented
        return super().reducer_override(value)


def _table(data: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def _tensor(array: Any) -> Any:
    import torch

    return torch.from_numpy(array)


def encode(value: object) -> memoryview:
    buffer = io.BytesIO()
    buffer.seek(_LENGTH_BYTES)
    _Pickler(buffer, protocol=5).dump(value)
    message = buffer.getbuffer()
    message[:_LENGTH_BYTES] = (len(message) - _LENGTH_BYTES).to_bytes(_LENGTH_BYTES)
    return message


def send(connection: socket.socket, message: memoryview, waiting: Callable[[], None] = lambda: None) -> None:
    """`waiting` is called whenever the socket's timeout passes, and gives up by raising."""
    while message:
        try:
            message = message[connection.send(message) :]
        except TimeoutError:
            waiting()


def receive(connection: socket.socket, waiting: Callable[[], None] = lambda: None) -> bytearray:
    return _exactly(connection, int.from_bytes(_exactly(connection, _LENGTH_BYTES, waiting)), waiting)


def _exactly(connection: socket.socket, size: int, waiting: Callable[[], None]) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        try:
            count = connection.recv_into(rest)
        except TimeoutError:
            waiting()
            continue
        if not count:
            raise ConnectionResetError
        rest = rest[count:]
    return data
