"""The classical baselines, on a prepared image (one channel, bright vessels, equal spacing), with sigmas in pixels.

Each filter is a maximum over single-scale responses, so every range of scales can be tried from one pass.

Frangi, Sato, Meijering and the hybrid Hessian give scikit-image's results, which a test checks. They are stated here
over one set of eigenvalues, because scikit-image would compute those anew for each filter, with kernels of 100 sigmas
at the small scales, and that is nearly all of the experiments' time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from skimage.feature import hessian_matrix_eigvals

from vesselflow.evaluation import DiceCurve

PAPER_SCALES = (1, 2, 3, 4, 5)
CANDIDATE_SCALES = (0.7, 1, 1.5, 2, 3, 4, 5, 7)
_HYBRID_GAMMA = 15  # scikit-image's default.


class ScaleSpace:
    """An image, and what has been computed of it at each scale."""

    def __init__(self, image: np.ndarray) -> None:
        self.image = image.astype(np.float32)
        self._eigenvalues: dict[float, np.ndarray] = {}
        self._objectness: dict[float, np.ndarray] = {}

    def eigenvalues(self, scale: float) -> np.ndarray:
        """Of the Hessian, negated so that they are positive across a bright tube: (d, *spatial), greatest first."""

        def slope(values: np.ndarray, axis: int) -> np.ndarray:
            order = [int(other == axis) for other in range(values.ndim)]
            return ndimage.gaussian_filter(values, scale / 2**0.5, order, truncate=8)

        if scale not in self._eigenvalues:
            slopes = [slope(-self.image, axis) for axis in range(self.image.ndim)]
            pairs = combinations_with_replacement(range(self.image.ndim), 2)
            self._eigenvalues[scale] = hessian_matrix_eigvals([slope(slopes[first], second) for first, second in pairs])
        return self._eigenvalues[scale]

    def objectness(self, scale: float) -> np.ndarray:
        if scale not in self._objectness:
            # Times sigma squared, the second derivatives of all scales are comparable (Lindeberg 1998).
            smooth = (
                sitk.SmoothingRecursiveGaussian(sitk.GetImageFromArray(self.image), float(scale)) * float(scale) ** 2
            )
            gamma = float(self.image.std()) or 1.0
            self._objectness[scale] = sitk.GetArrayFromImage(
                sitk.ObjectnessMeasure(smooth, 0.5, 0.5, gamma, scaleObjectnessMeasure=False, objectDimension=1)
            )
        return self._objectness[scale]


def _as_space(image: np.ndarray | ScaleSpace) -> ScaleSpace:
    return image if isinstance(image, ScaleSpace) else ScaleSpace(image)


class Choice(NamedTuple):
    scales: tuple[float, ...]
    threshold: float
    dice: float


@dataclass(frozen=True)
class Filter:
    """`response` gives the map of one scale, and `finish` turns the maximum of those into the score."""

    response: Callable[[ScaleSpace, float], np.ndarray]
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray

    def __call__(self, image: np.ndarray | ScaleSpace, scales: Sequence[float] = PAPER_SCALES) -> np.ndarray:
        space = _as_space(image)
        return self.finish(reduce(np.maximum, (self.response(space, scale) for scale in scales)))

    def choose(
        self,
        cases: Iterable[tuple[np.ndarray | ScaleSpace, np.ndarray, np.ndarray | None]],
        scales: Sequence[float] = CANDIDATE_SCALES,
    ) -> Choice:
        """The run of consecutive `scales` and the threshold with the best mean Dice on (image, truth, region) cases."""
        curves: dict[tuple[float, ...], DiceCurve] = defaultdict(DiceCurve)
        for image, truth, region in cases:
            space, inside = _as_space(image), ... if region is None else region.astype(bool)
            maxima: list[np.ndarray] = []  # One for each run that ends at the present scale.
            for last, scale in enumerate(scales):
                maxima.append(self.response(space, scale)[inside].copy())
                for first, maximum in enumerate(maxima):
                    np.maximum(maximum, maxima[-1], out=maximum)
                    curves[tuple(scales[first : last + 1])].add(self.finish(maximum), truth[inside])
        return max((Choice(run, *curve.best()) for run, curve in curves.items()), key=lambda choice: choice.dice)


def _frangi_measure(eigenvalues: np.ndarray, gamma: float) -> np.ndarray:
    """Frangi et al. 1998, with alpha and beta of 0.5. It vanishes unless all the eigenvalues across are positive."""
    along, *rest = np.take_along_axis(eigenvalues, np.argsort(np.abs(eigenvalues), 0), 0)
    across = np.maximum(rest, 1e-10)
    not_a_blob = np.exp(-2 * along**2 / across.prod(0) ** (2 / len(across)))
    not_a_plate = 1 - np.exp(-2 * (across[0] / across[1]) ** 2) if len(across) == 2 else 1
    return not_a_blob * not_a_plate * (1 - np.exp(-np.square(eigenvalues).sum(0) / (2 * gamma**2)))


def _frangi(space: ScaleSpace, scale: float) -> np.ndarray:
    # scikit-image takes gamma from the first scale. Taking it at sigma 1 gives the same for runs that start there,
    # and makes each scale's response independent of the run.
    gamma = float(np.square(space.eigenvalues(1)).sum(0).max()) ** 0.5 / 2
    return _frangi_measure(space.eigenvalues(scale), gamma or 1.0)


def _sato(space: ScaleSpace, scale: float) -> np.ndarray:
    """Sato et al. 1998: the geometric mean of the curvatures across the tube."""
    across = space.eigenvalues(scale)[:-1].clip(0)
    return scale**2 * across.prod(0) ** (1 / len(across))


def _meijering(space: ScaleSpace, scale: float) -> np.ndarray:
    """Meijering et al. 2004: each eigenvalue takes a share of the others, and the one of greatest size counts."""
    eigenvalues = space.eigenvalues(scale)
    top, bottom = (own + (eigenvalues.sum(0) - own) / (len(eigenvalues) + 1) for own in eigenvalues[[0, -1]])
    response = np.where(top >= -bottom, top, 0)
    return response / (response.max() or 1)


def _hybrid_hessian(space: ScaleSpace, scale: float) -> np.ndarray:
    # scikit-image's `hessian` is Frangi's measure with its zeros set to 1. Bright vessels are those zeros when it
    # looks for dark ridges; the other way round it marks the background.
    return _frangi_measure(-space.eigenvalues(scale)[::-1], _HYBRID_GAMMA)


FILTERS = {
    "frangi": Filter(_frangi),
    "sato": Filter(_sato),
    "meijering": Filter(_meijering),
    "hessian": Filter(_hybrid_hessian, lambda maximum: np.where(maximum > 0, maximum, np.float32(1))),
    "objectness": Filter(ScaleSpace.objectness),
    "intensity": Filter(lambda space, scale: space.image),
}
