"""Refusing an image that would not fit, from its header alone."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from vesselflow.errors import InputError

BASE_BYTES = 1.5e9
BYTES_PER_VOXEL = 16
_NEGLIGIBLE_BYTES = 64e6  # on a machine that is short of the base itself, small images are still worth trying


def _cgroup_limits(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> Iterator[int]:
    """The limits of a container or a batch job, on this process's group and on those above it (v2, then v1)."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            for file in (root / level / "memory.max", root / "memory" / level / "memory.limit_in_bytes"):
                if file.exists() and (text := file.read_text().strip()).isdigit():
                    yield int(text)


def memory_limit() -> int:
    """The bytes that this process may use in all, counting those that it already holds."""
    import psutil

    process = psutil.Process()
    limits = [psutil.virtual_memory().available + process.memory_info().rss, *_cgroup_limits()]
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [process.rlimit(psutil.RLIMIT_AS)[0], process.rlimit(psutil.RLIMIT_DATA)[0]]
    return min(limit for limit in limits if limit > 0)


def check_memory(shape: Sequence[int], bytes_per_voxel: int = BYTES_PER_VOXEL) -> None:
    """Raises InputError, with the estimate, if an image of this spatial shape cannot be processed here."""
    voxel_bytes = math.prod(shape) * bytes_per_voxel
    if voxel_bytes > _NEGLIGIBLE_BYTES and BASE_BYTES + voxel_bytes > (limit := memory_limit()):
        raise InputError(
            f"{' x '.join(map(str, reversed(shape)))} voxels need about {(BASE_BYTES + voxel_bytes) / 1e9:,.1f} GB of "
            f"memory and {limit / 1e9:.1f} GB is available; crop or downsample the image, or use a larger machine"
        )
