"""The threshold that gives the best mean Dice, found in one pass over the cases."""

from collections.abc import Iterable

import numpy as np

from vesselflow.errors import InputError
from vesselflow.evaluation.chunks import chunks

# Scores are rounded up to float32 values without their last bits. That grid of "levels" needs no range in advance,
# is finer than 1 part in 8,000 at every magnitude, and bounds the memory whatever the number of cases.
_DROPPED_BITS = 10


def _to_levels(scores: np.ndarray) -> np.ndarray:
    bits = scores.astype(np.float32).view(np.int32)
    ordered = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    return -(-ordered >> _DROPPED_BITS)


def _to_score(level: int) -> float:
    return float(np.sign(level) * np.int32(abs(level) << _DROPPED_BITS).view(np.float32))


class _Tally:
    """A sum of weights for each level that has occurred, in rising order of level."""

    def __init__(self) -> None:
        self.levels = np.empty(0, np.int32)
        self.sums: np.ndarray = np.empty(0)

    def add(self, levels: np.ndarray, weights: np.ndarray) -> None:
        self.levels, slots = np.unique(np.concatenate([self.levels, levels]), return_inverse=True)
        self.sums = np.bincount(slots, np.concatenate([self.sums, weights]))


class DiceCurve:
    """Mean Dice of `score > threshold` against the threshold, over the cases added so far."""

    def __init__(self) -> None:
        self._cases = 0
        self._with_all_marked = 0.0
        self._steps = _Tally()  # How the summed Dice changes as the threshold reaches each level.

    def add(self, score: np.ndarray, truth: np.ndarray, region: np.ndarray | None = None) -> None:
        pixels, vessel = _Tally(), _Tally()
        for values, true in chunks(score, truth, region):
            levels = _to_levels(values)
            pixels.add(*np.unique(levels, return_counts=True))
            vessel.add(*np.unique(levels[true], return_counts=True))
        vessel.add(pixels.levels, np.zeros(len(pixels.levels)))
        marked, found = (np.append(np.cumsum(tally.sums[::-1])[::-1], 0.0) for tally in (pixels, vessel))
        sizes = marked + found[0]
        dice = np.divide(2 * found, sizes, out=np.ones(len(sizes)), where=sizes > 0)
        self._cases += 1
        self._with_all_marked += dice[0]
        self._steps.add(pixels.levels, np.diff(dice))

    def best(self) -> tuple[float, float]:
        """The best threshold, midway between the scores that it parts, and the mean Dice there."""
        levels = self._steps.levels
        if not len(levels):
            raise InputError("There are no pixels to fit a threshold on; give a labelled case with a non-empty region.")
        dice = self._with_all_marked + np.append(0.0, np.cumsum(self._steps.sums))
        cut = int(dice.argmax())
        # A level holds the scores above the level before it, so every threshold from `low` to `high` cuts alike.
        low = levels[cut - 1] if cut else levels[0] - 1
        high = levels[cut] - 1 if cut < len(levels) else low
        return (_to_score(low) + _to_score(high)) / 2, float(dice[cut] / self._cases)


def best_threshold(cases: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray | None]]) -> float:
    """The threshold for `score > threshold` with the best mean Dice over (score, truth, region) cases, each read once.

    Scores that differ by less than 1 part in 8,000 may not be told apart.
    """
    curve = DiceCurve()
    for case in cases:
        curve.add(*case)
    return curve.best()[0]
