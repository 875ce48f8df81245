"""Reusing freed memory.

glibc hands large blocks straight back to the system. Faulting their pages in again, for each layer of each tile,
takes up to a third of the time on a CPU.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
# Bytes: the least block that is mapped on its own, and the most free memory that is kept.
BUSY = (192 << 20, 1 << 30)
IDLE = (32 << 20, 128 << 20)  # near where glibc's own adjustment ends, which any setting turns off for good

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _set(mapped: int, kept: int) -> None:
    if _libc:
        _libc.mallopt(M_MMAP_THRESHOLD, mapped)
        _libc.mallopt(M_TRIM_THRESHOLD, kept)


def release_memory() -> None:
    if _libc:
        _libc.malloc_trim(0)


@contextmanager
def reusing_memory(large: bool) -> Iterator[None]:
    """Small work leaves its memory for the next call. `large` work gives it back when it ends."""
    _set(*(BUSY if large else IDLE))
    try:
        yield
    finally:
        if large:
            _set(*IDLE)
            release_memory()
