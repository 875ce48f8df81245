"""Working on two small inputs at a time, so that one is read or written while the other is computed."""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from vesselflow.errors import InputError
from vesselflow.io import Source, read_shape

Job = TypeVar("Job")
Result = TypeVar("Result")

LANES = 2  # each has all of torch's threads, since another number of them would round differently
SMALL = 10_000_000  # pixels; two larger inputs could pass the memory limit of one


def is_small(source: Source) -> bool:
    try:
        return source.kind == "file" and math.prod(read_shape(source)) <= SMALL
    except InputError:
        return False  # it fails again in its turn


def in_lanes(
    work: Callable[[Job], Result], jobs: Sequence[Job], small: Callable[[Job], bool]
) -> Generator[Result, None, None]:
    """The result of each job, in order. One that is not `small` runs alone, in the caller's thread.

    Close the generator: that drops the jobs that wait, and lets those under way finish.
    """
    pool, started = ThreadPoolExecutor(LANES), deque[Future[Result]]()
    try:
        for index, job in enumerate(jobs):
            shared = index > 0 and small(job)  # the first loads the modules and the weights for the rest
            if shared:
                started.append(pool.submit(work, job))
            while len(started) > LANES * shared:
                yield started.popleft().result()
            if not shared:
                yield work(job)
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
