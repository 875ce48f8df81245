"""VESSEL12's sparse truth: voxels marked as vessel or not, in chest CT inside a lung mask."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vesselflow import evaluation
from vesselflow.errors import InputError

LUNG_WINDOW = (-900, 250)  # Hounsfield units.


@dataclass(frozen=True)
class Points:
    """Annotated voxels: `indices` (N, 3) as z, y, x, and `vessel` (N,) boolean."""

    indices: np.ndarray
    vessel: np.ndarray

    def sample(self, volume: np.ndarray) -> np.ndarray:
        return volume[tuple(self.indices.T)]


def read_points(path: str | Path, shape: tuple[int, ...]) -> Points:
    """Reads rows of 0-based `x,y,z,label` for a scan of `shape` (z, y, x). Blank rows and that header are skipped."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); give VESSEL12's annotation file.") from error
    rows = []
    for number, line in enumerate(lines, 1):
        cells = " ".join(next(csv.reader([line.replace(";", ",")], skipinitialspace=True))).lower().split()
        if not cells or cells == ["x", "y", "z", "label"]:
            continue
        try:
            x, y, z, label = map(_whole_number, cells)
        except ValueError:
            raise InputError(f"{path}, line {number}: {line[:40]!r} is not x,y,z,label in whole numbers.") from None
        if label not in (0, 1):
            raise InputError(f"{path}, line {number}: the label is {label}; use 1 for vessel and 0 for the rest.")
        if not all(0 <= index < size for index, size in zip((z, y, x), shape)):
            raise InputError(f"{path}, line {number}: {x, y, z} is outside the scan, {shape[::-1]}; count from 0.")
        rows.append((z, y, x, label))
    if not rows:
        raise InputError(f"{path}: holds no points; expected rows of x,y,z,label.")
    table = np.array(rows)
    return Points(table[:, :3], table[:, 3] == 1)


def _whole_number(cell: str) -> int:
    if not float(cell).is_integer():
        raise ValueError(cell)
    return int(float(cell))


def clip_to_lungs(scan: np.ndarray, lungs: np.ndarray) -> np.ndarray:
    """The scan clipped to the lung window, as float32, with the window's floor outside the lungs."""
    clipped = np.clip(scan.astype(np.float32), *LUNG_WINDOW)
    clipped[lungs == 0] = LUNG_WINDOW[0]
    return clipped


def score_points(marked: np.ndarray, vessel: np.ndarray, score: np.ndarray) -> dict[str, float | None]:
    """The metrics that sparse truth allows, from the mask and the score map sampled at the points."""
    return {
        "auc": evaluation.auc(score, vessel),
        "accuracy": evaluation.accuracy(marked, vessel),
        "sensitivity": evaluation.sensitivity(marked, vessel),
        "specificity": evaluation.specificity(marked, vessel),
    }
