"""Freed memory is kept for reuse until it is released, and large tensors ask for huge pages."""

import os
import platform
import subprocess
import sys

import pytest

from vesselflow.allocator import HUGE_PAGES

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


ADVICE = """
import torch, vesselflow
def advised():
    return sum("hg" in line.split() for line in open("/proc/self/smaps") if line.startswith("VmFlags"))
before = advised()
tensor = torch.empty(1 << 26)
print(advised() > before)
"""


@pytest.mark.skipif(not HUGE_PAGES.is_dir(), reason="the kernel has no huge pages")
@pytest.mark.parametrize(("setting", "advised"), [({}, "True"), ({"THP_MEM_ALLOC_ENABLE": "0"}, "False")])
def test_large_tensors_ask_for_huge_pages_unless_the_user_says_no(monkeypatch, setting, advised):
    monkeypatch.delenv("THP_MEM_ALLOC_ENABLE", raising=False)
    found = subprocess.check_output([sys.executable, "-c", ADVICE], env=os.environ | setting, text=True)
    assert found.strip() == advised
