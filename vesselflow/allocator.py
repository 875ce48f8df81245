"""Fewer page faults on Linux.

glibc hands freed blocks straight back to the system. Faulting their pages in again, for each layer of the network,
takes up to a third of the time on a CPU. So small blocks are reused, and large ones come in huge pages.
"""

import ctypes
import os
import platform
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
# A higher MAPPED speeds volumes up no further, and fragments the heap by half a gigabyte.
MAPPED, KEPT = 32 << 20, 128 << 20
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def ask_for_huge_pages() -> None:
    """torch reads this when it makes its first tensor, and warns if the kernel has no such pages."""
    if HUGE_PAGES.is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def reuse_memory() -> None:
    """From now on, blocks under `MAPPED` bytes come from the heap, whose free end may grow to `KEPT` bytes."""
    if _libc:
        _libc.mallopt(M_MMAP_THRESHOLD, MAPPED)
        _libc.mallopt(M_TRIM_THRESHOLD, KEPT)


def release_memory() -> None:
    """Give back all that is free, including the holes in the heap."""
    if _libc:
        _libc.malloc_trim(0)
