"""Freed memory is kept for reuse until it is released."""

import platform
import subprocess
import sys

import pytest

PROBE = """
import psutil
from vesselflow.allocator import release_memory, reuse_memory
def resident():
    return psutil.Process().memory_info().rss >> 20
reuse_memory()
before = resident()
blocks = [b"x" * (20 << 20) for _ in range(4)]
del blocks
kept = resident()
release_memory()
print(kept - before, resident() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_freed_memory_is_kept_until_it_is_released():
    kept, released = map(int, subprocess.check_output([sys.executable, "-c", PROBE]).split())
    assert kept > 70 and released < 10
