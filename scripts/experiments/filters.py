"""The classical baselines, on a prepared image (one channel, bright vessels, equal spacing), with sigmas in pixels.

Each filter is a maximum over single-scale responses, so every range of scales can be tried from one pass.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from skimage import feature, filters

from vesselflow.evaluation import DiceCurve

PAPER_SCALES = (1, 2, 3, 4, 5)
CANDIDATE_SCALES = (0.7, 1, 1.5, 2, 3, 4, 5, 7)
_HYBRID_GAMMA = 15  # scikit-image's default.

Responses = Callable[[np.ndarray, Sequence[float]], Iterator[np.ndarray]]


class Choice(NamedTuple):
    scales: tuple[float, ...]
    threshold: float
    dice: float


@dataclass(frozen=True)
class Filter:
    """`responses` yields one map per scale, and `finish` turns their maximum into the score."""

    responses: Responses
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray

    def __call__(self, image: np.ndarray, scales: Sequence[float] = PAPER_SCALES) -> np.ndarray:
        return self.finish(reduce(np.maximum, self.responses(image.astype(np.float32), scales)))

    def choose(
        self,
        cases: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray | None]],
        scales: Sequence[float] = CANDIDATE_SCALES,
    ) -> Choice:
        """The run of consecutive `scales` and the threshold with the best mean Dice on (image, truth, region) cases."""
        curves: dict[tuple[float, ...], DiceCurve] = defaultdict(DiceCurve)
        for image, truth, region in cases:
            inside = ... if region is None else region.astype(bool)
            maxima: list[np.ndarray] = []  # One for each run that ends at the present scale.
            for last, response in enumerate(self.responses(image.astype(np.float32), scales)):
                maxima.append(response[inside].copy())
                for first, maximum in enumerate(maxima):
                    np.maximum(maximum, maxima[-1], out=maximum)
                    curves[tuple(scales[first : last + 1])].add(self.finish(maximum), truth[inside])
        return max((Choice(run, *curve.best()) for run, curve in curves.items()), key=lambda choice: choice.dice)


def _frangi(image: np.ndarray, scales: Sequence[float]) -> Iterator[np.ndarray]:
    # scikit-image takes gamma from the first scale. Taking it at sigma 1 gives the same for runs that start there,
    # and makes each scale's response independent of the run.
    hessian = feature.hessian_matrix(image, 1, mode="reflect", use_gaussian_derivatives=True)
    gamma = np.linalg.norm(feature.hessian_matrix_eigvals(hessian), axis=0).max() / 2 or 1.0
    return (filters.frangi(image, [scale], gamma=gamma, black_ridges=False) for scale in scales)


def _sato(image: np.ndarray, scales: Sequence[float]) -> Iterator[np.ndarray]:
    return (filters.sato(image, [scale], black_ridges=False) for scale in scales)


def _meijering(image: np.ndarray, scales: Sequence[float]) -> Iterator[np.ndarray]:
    return (filters.meijering(image, [scale], black_ridges=False) for scale in scales)


def _hybrid_hessian(image: np.ndarray, scales: Sequence[float]) -> Iterator[np.ndarray]:
    # scikit-image's `hessian` is Frangi's measure with its zeros set to 1. Bright vessels are those zeros when it
    # looks for dark ridges; the other way round it marks the background.
    return (filters.frangi(image, [scale], gamma=_HYBRID_GAMMA, black_ridges=True) for scale in scales)


def _objectness(image: np.ndarray, scales: Sequence[float]) -> Iterator[np.ndarray]:
    source, gamma = sitk.GetImageFromArray(image), float(image.std()) or 1.0
    for scale in scales:
        # Times sigma squared, the second derivatives of all scales are comparable (Lindeberg 1998).
        smooth = sitk.SmoothingRecursiveGaussian(source, float(scale)) * float(scale) ** 2
        yield sitk.GetArrayFromImage(
            sitk.ObjectnessMeasure(smooth, 0.5, 0.5, gamma, scaleObjectnessMeasure=False, objectDimension=1)
        )


def _intensity(image: np.ndarray, scales: Sequence[float]) -> Iterator[np.ndarray]:
    yield image


FILTERS = {
    "frangi": Filter(_frangi),
    "sato": Filter(_sato),
    "meijering": Filter(_meijering),
    "hessian": Filter(_hybrid_hessian, lambda maximum: np.where(maximum > 0, maximum, np.float32(1))),
    "objectness": Filter(_objectness),
    "intensity": Filter(_intensity),
}
