"""The filters as enhancers, at their best: after the product's own preparation, with scales chosen on labels."""

import hashlib
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from scripts.experiments.cases import Case, Sample
from scripts.experiments.filters import CANDIDATE_SCALES, FILTERS, PAPER_SCALES, ScaleSpace
from scripts.experiments.runs import Runs
from scripts.experiments.scoring import organ
from scripts.experiments.training import Reader
from vesselflow.io import Scan
from vesselflow.preparation import Preparation, prepare

RIDGE_FILTERS = tuple(name for name in FILTERS if name != "intensity")
KEPT_PIXELS = 45_000_000  # Of prepared images, with their responses: about 3 GB.
CHOICE_PIXELS = 1_200_000  # Of one image, on which scales are compared.
CHOICE_STRIDE = 3  # Neighbouring pixels say much the same, and each run of scales has to sort them.


def _block(truth: np.ndarray) -> tuple[slice, ...]:
    """The whole image, or a block of at most `CHOICE_PIXELS` around the middle of its vessels."""
    size = list(truth.shape)
    while math.prod(size) > CHOICE_PIXELS:
        size[size.index(max(size))] -= 1
    middle = np.nan_to_num(ndimage.center_of_mass(truth))
    corner = np.clip(middle - np.divide(size, 2), 0, np.subtract(truth.shape, size)).astype(int)
    return tuple(slice(start, start + length) for start, length in zip(corner, size))


class Baselines:
    """Keeps the images last prepared, so that filters and sets share their responses.

    Args:
        choose_on: the number of fitting cases, evenly spread, on which scales are chosen. Thresholds use all.
    """

    def __init__(self, runs: Runs, choose_on: int) -> None:
        self.runs, self.choose_on = runs, choose_on
        self._kept: dict[tuple, tuple[ScaleSpace, Preparation]] = {}
        self._blocks: dict[ScaleSpace, ScaleSpace] = {}

    def _prepared(
        self, image: np.ndarray, spacing: tuple[float, ...] | None, region: np.ndarray | None
    ) -> tuple[ScaleSpace, Preparation]:
        array, roi = Scan.from_array(image, spacing).array, organ(region)
        key = hashlib.sha256(array.data).digest(), array.shape, spacing, roi is None
        if key not in self._kept:
            while sum(space.image.size for space, _ in self._kept.values()) > KEPT_PIXELS:
                self._blocks.pop(self._kept.pop(next(iter(self._kept)))[0], None)
            working, record = prepare(torch.from_numpy(array), spacing, roi=None if roi is None else torch.tensor(roi))
            self._kept[key] = ScaleSpace(working[0].numpy()), record
        return self._kept[key]

    def _example(self, sample: Sample) -> tuple[ScaleSpace, np.ndarray, np.ndarray]:
        """A labelled case on the working grid."""
        space, preparation = self._prepared(sample.image, sample.spacing, sample.region)
        assert sample.truth is not None
        inside = np.ones_like(sample.truth) if sample.region is None else sample.region
        truth, region = (
            preparation.to_working(torch.tensor(mask), space.image.shape).numpy() for mask in (sample.truth, inside)
        )
        block = _block(truth & region)
        if space.image.size > CHOICE_PIXELS:
            space = self._blocks.setdefault(space, ScaleSpace(space.image[block]))
        counted = np.indices(space.image.shape, np.int32).sum(0) % CHOICE_STRIDE == 0
        return space, truth[block], region[block] & counted

    def scales(self, name: str, cases: Sequence[Case], read: Reader, protocol: str) -> list[float]:
        """The best run of scales. Sparse points have no Dice to choose by, so they get the paper's."""
        if name == "intensity":
            return [0]
        if cases[0].points:
            return list(PAPER_SCALES)
        chosen = cases[:: math.ceil(len(cases) / self.choose_on)]
        return self.runs.remember(
            f"scales-{name}",
            (chosen, protocol, CANDIDATE_SCALES),
            lambda: FILTERS[name].choose(self._example(read(case)) for case in chosen).scales,
        )

    def _enhance(
        self,
        name: str,
        scales: Sequence[float],
        image: np.ndarray,
        spacing: tuple[float, ...] | None,
        region: np.ndarray | None,
    ) -> np.ndarray:
        space, preparation = self._prepared(image, spacing, region)
        return preparation.restore(torch.from_numpy(FILTERS[name](space, scales))[None])[0].numpy()

    def enhancer(self, name: str, scales: Sequence[float]) -> partial[np.ndarray]:
        return partial(self._enhance, name, scales)
