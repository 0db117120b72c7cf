"""Map a range of a file. Unlike `mmap.mmap`, this keeps no descriptor open, so thousands can live at once."""

from __future__ import annotations

import ctypes
import mmap
import os

import pyarrow as pa

# A smaller range is cheaper to copy than to map.
_LEAST_MAPPED = 32 << 10

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self._range = address, size
        self._unmap = _libc.munmap  # Globals may be gone when the interpreter exits.

    def __del__(self) -> None:
        self._unmap(*self._range)


def file_range(descriptor: int, start: int, size: int, mapped: bool) -> pa.Buffer:
    """Bytes that the file is known to have. They are copied where the system will not map them."""
    if mapped and size >= _LEAST_MAPPED:
        lead = start % mmap.PAGESIZE
        address = _libc.mmap(None, size + lead, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, start - lead)
        if address != -1:
            return pa.foreign_buffer(address + lead, size, _Mapping(address, size + lead))
    buffer = pa.allocate_buffer(size)
    view, done = memoryview(buffer), 0
    while done < size:
        if not (count := os.preadv(descriptor, [view[done:]], start + done)):
            raise EOFError("it is cut short")
        done += count
    return buffer
