"""Reusing freed memory.

glibc hands freed blocks straight back to the system. Faulting their pages in again, for each layer of the network,
takes up to a third of a picture's time on a CPU. Other allocators are left alone.
"""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
# A higher MAPPED speeds volumes up no further, and fragments the heap by half a gigabyte.
MAPPED, KEPT = 32 << 20, 128 << 20

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_memory() -> None:
    """From now on, blocks under `MAPPED` bytes come from the heap, whose free end may grow to `KEPT` bytes."""
    if _libc:
        _libc.mallopt(M_MMAP_THRESHOLD, MAPPED)
        _libc.mallopt(M_TRIM_THRESHOLD, KEPT)


def release_memory() -> None:
    """Give back all that is free, including the holes in the heap."""
    if _libc:
        _libc.malloc_trim(0)
