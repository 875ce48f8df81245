"""The time and the memory that one call takes."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

import psutil
import torch

from vesselflow.allocator import release_memory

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
    release_memory()  # Or the call would reuse, unseen, what earlier ones have freed.
    if gpu:
        torch.cuda.reset_peak_memory_stats()
    process, done = psutil.Process(), Event()
    before = process.memory_info().rss

    def watch() -> int:
        peak = before
        while not done.wait(SAMPLE_SECONDS):
            peak = max(peak, process.memory_info().rss)
        return peak

    with ThreadPoolExecutor(1) as pool:  # The call stays in this thread, since others have heaps of their own.
        watching = pool.submit(watch)
        try:
            timing = timed(call)
        finally:
            done.set()
    memory = {"peak MB": (watching.result() - before) >> 20}
    return timing, memory | ({"torch's GPU MB": torch.cuda.max_memory_allocated() >> 20} if gpu else {})
