"""Peak memory and time of `vesselflow segment`, with default outputs, on 448 x 448 x 128 and on ten times that.

The volume is a drawn one, repeated, so no part of it is empty. By default it is float32 with thick slices, which makes
the network's grid larger than the input's. Runs on Linux and macOS.
"""

import argparse
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHAPE = (128, 448, 448)
BLOCK = (128, 112, 112)
ALLOWED_BYTES, ALLOWED_BYTES_PER_VOXEL = 1.5e9, 16


def write_volume(path: Path, shape: tuple[int, ...], dtype: str, spacing: list[float]) -> None:
    import nibabel
    import numpy as np

    from vesselflow.drawing import phantom

    block = (200 * phantom(BLOCK, 0)[0]).astype(dtype)
    volume = np.pad(block, [(0, size - part) for size, part in zip(shape, BLOCK)], mode="symmetric")
    nibabel.save(nibabel.Nifti1Image(volume.T, np.diag([*spacing, 1]), dtype=dtype), path)


def segment(path: Path, more: list[str]) -> tuple[float, float, float]:
    """Peak resident bytes, seconds, and CPU seconds."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "vesselflow", "segment", str(path), "--out", str(path.parent), "--device", "cpu"]
    _, status, usage = os.wait4((process := subprocess.Popen(command + more)).pid, 0)
    process.returncode = status
    if status:
        raise SystemExit("vesselflow segment failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak, time.perf_counter() - start, usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10], help="multiples of 448 x 448 x 128")
    parser.add_argument("--dtype", default="float32", choices=("int16", "float32", "float64"))
    parser.add_argument("--spacing", nargs=3, type=float, default=[0.5, 0.5, 1.5], metavar=("X", "Y", "Z"))
    parser.add_argument("--float32", action="store_true", help="run the network as a CPU without bfloat16 does")
    options = parser.parse_args()
    lines, within = ["volume              peak GB  allowed GB  seconds  CPU seconds"], True
    for times in options.times:
        shape = (SHAPE[0] * times, *SHAPE[1:])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "volume.nii")
            # In a process of its own, because a child's peak starts from its parent's.
            writer = multiprocessing.Process(target=write_volume, args=(path, shape, options.dtype, options.spacing))
            writer.start()
            writer.join()
            peak, seconds, cpu_seconds = segment(path, ["--float32"] * options.float32)
        allowed = ALLOWED_BYTES + ALLOWED_BYTES_PER_VOXEL * math.prod(shape)
        within &= peak < allowed
        size = " x ".join(map(str, shape[::-1]))
        lines.append(f"{size:<18}{peak / 1e9:9.2f}{allowed / 1e9:12.2f}{seconds:9.1f}{cpu_seconds:13.1f}")
    print(*lines, sep="\n")
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
