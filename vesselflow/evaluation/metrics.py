"""The metrics of one case, and their mean over cases.

A share of nothing is 1, since nothing was got wrong: two empty masks have Dice and clDice 1, and an empty truth has
sensitivity and local accuracy 1. AUC alone is undefined, and None, unless both classes are present.
"""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from vesselflow.evaluation.chunks import CHUNK_SIZE, as_mask, check_shapes, chunks

METRICS = ("auc", "accuracy", "local_accuracy", "sensitivity", "specificity", "dice", "cldice")


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 1.0


class _Confusion(NamedTuple):
    tp: int
    fp: int
    fn: int
    tn: int

    @property
    def accuracy(self) -> float:
        return _share(self.tp + self.tn, sum(self))

    @property
    def sensitivity(self) -> float:
        return _share(self.tp, self.tp + self.fn)

    @property
    def specificity(self) -> float:
        return _share(self.tn, self.tn + self.fp)

    @property
    def dice(self) -> float:
        return _share(2 * self.tp, 2 * self.tp + self.fp + self.fn)


def _confusion(mask: np.ndarray, truth: np.ndarray, region: np.ndarray | None) -> _Confusion:
    counts = np.zeros(4, np.int64)
    for marked, true in chunks(mask, truth, region):
        counts += np.array([*map(np.count_nonzero, (as_mask(marked) & true, marked, true)), true.size])
    both, in_mask, in_truth, total = counts.tolist()
    return _Confusion(both, in_mask - both, in_truth - both, total - in_mask - in_truth + both)


def accuracy(mask: np.ndarray, truth: np.ndarray, region: np.ndarray | None = None) -> float:
    """The share of pixels on which mask and truth agree."""
    return _confusion(mask, truth, region).accuracy


def sensitivity(mask: np.ndarray, truth: np.ndarray, region: np.ndarray | None = None) -> float:
    """The share of the true vessel that is marked."""
    return _confusion(mask, truth, region).sensitivity


def specificity(mask: np.ndarray, truth: np.ndarray, region: np.ndarray | None = None) -> float:
    """The share of the true background that is left unmarked."""
    return _confusion(mask, truth, region).specificity


def dice(mask: np.ndarray, truth: np.ndarray, region: np.ndarray | None = None) -> float:
    """Twice the overlap over the summed sizes."""
    return _confusion(mask, truth, region).dice


def local_accuracy(mask: np.ndarray, truth: np.ndarray, region: np.ndarray | None = None) -> float:
    """Accuracy inside the truth dilated once by 3 x 3 (x 3), where the easy background cannot inflate it."""
    check_shapes(mask, truth, region)
    near = truth.astype(bool)
    for axis in range(near.ndim):  # A box is separable, and shifts are far quicker than scipy's dilation.
        along = np.moveaxis(near, axis, 0)
        along[1:] |= along[:-1]
        along[:-1] |= along[1:]
    if region is not None:
        np.logical_and(near, region, out=near)
    return accuracy(mask, truth, near)


def cldice(mask: np.ndarray, truth: np.ndarray, region: np.ndarray | None = None) -> float:
    """The harmonic mean of the shares of each one's skeleton that lie in the other (Shit et al., CVPR 2021)."""
    check_shapes(mask, truth, region)
    precision, recall = _skeleton_share(mask, truth, region), _skeleton_share(truth, mask, region)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _skeleton_share(shape: np.ndarray, cover: np.ndarray, region: np.ndarray | None) -> float:
    from scipy.ndimage import find_objects
    from skimage.morphology import skeletonize

    shape = np.logical_and(shape, True if region is None else region)
    if not shape.any():
        return 1.0
    box = find_objects(shape.view(np.uint8))[0]
    skeleton = skeletonize(shape[box])
    # Thinning in 3D can erase a bar of even width altogether, which must not count as fully covered.
    return sensitivity(cover[box], skeleton if skeleton.any() else shape[box])


def auc(score: np.ndarray, truth: np.ndarray, region: np.ndarray | None = None) -> float | None:
    """The exact area under the ROC curve: the chance that a vessel pixel outscores a background one, ties half."""
    vessel = np.concatenate([values[true] for values, true in chunks(score, truth, region)])
    vessel.sort()
    half_wins = pairs = 0
    # Each piece is searched for every vessel score, so pieces at least that long keep the time linear.
    for values, true in chunks(score, truth, region, max(CHUNK_SIZE, vessel.size)):
        background = np.sort(values[~true])
        half_wins += int(background.searchsorted(vessel, "left").sum() + background.searchsorted(vessel, "right").sum())
        pairs += background.size * vessel.size
    return half_wins / (2 * pairs) if pairs else None


def score_case(
    mask: np.ndarray, truth: np.ndarray, score: np.ndarray | None = None, region: np.ndarray | None = None
) -> dict[str, float | None]:
    """All of `METRICS` for one case. `auc` is None without a score map."""
    counts = _confusion(mask, truth, region)
    return {
        "auc": None if score is None else auc(score, truth, region),
        "accuracy": counts.accuracy,
        "local_accuracy": local_accuracy(mask, truth, region),
        "sensitivity": counts.sensitivity,
        "specificity": counts.specificity,
        "dice": counts.dice,
        "cldice": cldice(mask, truth, region),
    }


def mean_row(rows: Iterable[Mapping[str, Any]]) -> dict[str, float | None]:
    """The mean of each metric over the rows that have a value for it, or None. Other columns are left out."""
    rows = list(rows)
    columns = {
        name: [row[name] for row in rows if row.get(name) is not None]
        for name in METRICS
        if any(name in row for row in rows)
    }
    return {name: fmean(values) if values else None for name, values in columns.items()}
