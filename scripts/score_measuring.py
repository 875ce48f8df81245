"""Scores `vesselflow.measuring` on public data, and times it.

    python scripts/score_measuring.py DATA_ROOT [--masks OUT] [--half test] [--only junctions|tubetk|speed|scaling]

OUT holds NAME_mask.png for the pictures of that half of DRIVE, as `vesselflow segment` writes them.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

from scripts.experiments.tubetk import rasterise, read_tubes, total_length
from vesselflow.io import read_mask
from vesselflow.measuring import measure

TOLERANCE = 5  # pixels
TUBETK_SHAPE, TUBETK_SPACING = (128, 448, 448), (0.8, 0.513393, 0.513393)


def load(path: Path) -> np.ndarray:
    return np.asarray(read_mask(path).array[0])


def matches(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Counts of matched, found and true points, where each point is matched at most once."""
    partners = maximum_bipartite_matching(csr_array(cdist(found, truth) <= TOLERANCE))
    return np.array([np.count_nonzero(partners >= 0), len(found), len(truth)])


def junction_counts(masks: list[Path], labels: Path) -> np.ndarray:
    """The pooled counts of `matches`, with a row each for all junctions, bifurcations and crossings."""
    counts = np.zeros((3, 3), int)
    for path in masks:
        nodes = measure(load(path)).nodes
        points = np.stack([nodes["index_y"], nodes["index_x"]], -1)
        marked = loadmat(next(labels.glob(f"{path.name[:2]}_*.mat")))
        found = [points[nodes["kind"] == kind] for kind in ("bifurcation", "crossing")]
        truth = [marked[key] - 1.0 for key in ("BiffPos", "CrossPos")]  # MATLAB counts from 1
        counts += [matches(np.concatenate(found), np.concatenate(truth)), *map(matches, found, truth)]
    return counts


def score_junctions(root: Path, masks: Path | None, half: str) -> None:
    drive = root / "DRIVE" / half
    sets = {"first observer": drive.glob("1st_manual/*.gif"), "second observer": drive.glob("2nd_manual/*.gif")}
    if masks:
        sets[str(masks)] = masks.glob(f"*_{half}_mask.png")
    print(f"Junctions on DRIVE's {half} half, within {TOLERANCE} px")
    for name, pattern in sets.items():
        if paths := sorted(pattern):
            matched, found, true = junction_counts(paths, root / "DRIVE_junctions").T
            f1 = 2 * matched / (found + true)
            print(
                f"  {name}, {len(paths)} masks: F1 {f1[0]:.3f} (precision {matched[0] / max(found[0], 1):.3f}, recall"
                f" {matched[0] / true[0]:.3f}); bifurcations alone {f1[1]:.3f}, crossings alone {f1[2]:.3f}"
            )


def tubetk(root: Path) -> tuple[np.ndarray, float]:
    """Subject 003's tubes as exact spheres, and their length."""
    tubes = read_tubes(root / "TubeTK" / "Normal003_VascularNetwork_rebuilt.tre.gz")
    return rasterise(tubes, TUBETK_SHAPE, TUBETK_SPACING, exact=True), total_length(tubes)


def score_tubetk(root: Path) -> None:
    mask, true = tubetk(root)
    length = measure(mask, TUBETK_SPACING).summary["length"]
    print(f"TubeTK 003: {length:.0f} mm measured, {true:.0f} mm in the .tre file ({length / true - 1:+.1%})")


def timed(name: str, mask: np.ndarray, spacing: tuple[float, ...] | None = None) -> None:
    runs = []
    for _ in range(3):
        start, kernel_start = time.process_time(), os.times().system
        segments = measure(mask, spacing).summary["segments"]
        runs.append((time.process_time() - start, os.times().system - kernel_start))
    seconds, kernel = sorted(runs)[1]
    print(
        f"  {name}: {segments} segments in {seconds:.3f} s of CPU ({kernel:.2f} s in the kernel);"
        f" {seconds / mask.size * 1e9:.0f} ns a voxel, {seconds / segments * 1e6:.1f} us a segment"
    )


def score_speed(root: Path) -> None:
    print("Speed, median of three")
    timed("DRIVE 21", load(root / "DRIVE/training/1st_manual/21_manual1.gif"))
    timed("HRF 01_h", load(root / "HRF/manual1/01_h.tif"))
    timed("TubeTK 003", tubetk(root)[0], TUBETK_SPACING)
    timed("vesselNN lowerRes", load(next(root.glob("vesselNN/labels/*lowerRes*"))), (5, 1.59, 1.59))


def score_scaling() -> None:
    print("Scaling on lattices of vessels 3 wide and 16 apart, median of three")
    for ndim, cells in ((2, 22), (2, 71), (2, 224), (3, 7), (3, 15), (3, 32)):
        on_line = [axis % 16 // 3 == 3 for axis in np.ogrid[(slice(16 * cells + 4),) * ndim]]
        timed(f"{ndim}D", np.asarray(sum(axis.astype(np.uint8) for axis in on_line) >= ndim - 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds DRIVE, DRIVE_junctions, HRF, TubeTK and vesselNN")
    parser.add_argument("--masks", type=Path)
    parser.add_argument("--half", choices=("training", "test"), default="test")
    parser.add_argument("--only", choices=("junctions", "tubetk", "speed", "scaling"))
    options = parser.parse_args()
    if options.masks and not any(options.masks.glob(f"*_{options.half}_mask.png")):
        parser.error(f"{options.masks} has no NN_{options.half}_mask.png; segment that half of DRIVE into it")
    parts = {
        "junctions": lambda: score_junctions(options.root, options.masks, options.half),
        "tubetk": lambda: score_tubetk(options.root),
        "speed": lambda: score_speed(options.root),
        "scaling": score_scaling,
    }
    for name in [options.only] if options.only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
