"""The time and the memory that one call takes."""

import ctypes
import gc
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import psutil
import torch

SAMPLE_SECONDS = 0.002


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float


def timed(call: Callable[[], object]) -> Timing:
    start, cpu_start = time.perf_counter(), time.process_time()
    call()
    return Timing(time.perf_counter() - start, time.process_time() - cpu_start)


def with_peak_memory(call: Callable[[], object], gpu: bool = False) -> tuple[Timing, dict[str, int]]:
    """Also how far the resident memory rose, as sampled during the call, and the peak of torch's on a GPU."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # Or the call would reuse, unseen, what earlier ones have freed.
        ctypes.CDLL(None).malloc_trim(0)
    if gpu:
        torch.cuda.reset_peak_memory_stats()
    process = psutil.Process()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(timed, call)
        while wait([running], SAMPLE_SECONDS).not_done:
            peak = max(peak, process.memory_info().rss)
    memory = {"peak MB": (peak - before) >> 20}
    return running.result(), memory | ({"torch's GPU MB": torch.cuda.max_memory_allocated() >> 20} if gpu else {})
