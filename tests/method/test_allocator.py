"""Freed memory is reused during large work, and given back after it."""

import platform
import subprocess
import sys

import pytest

PROBE = """
import psutil
from vesselflow.allocator import reusing_memory
def resident():
    return psutil.Process().memory_info().rss >> 20
before = resident()
with reusing_memory(large=True):
    block = b"x" * (150 << 20)
    del block
    during = resident()
print(during - before, resident() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_large_work_keeps_freed_memory_only_while_it_lasts():
    during, after = map(int, subprocess.check_output([sys.executable, "-c", PROBE]).split())
    assert during > 140 and after < 10
