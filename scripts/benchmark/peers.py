"""The filters to beat, each from an array in memory to an array in memory, at five scales.

They are told the channel and the polarity, and keep to the input's grid. We have to find all three.
"""

from collections.abc import Callable
from functools import partial, reduce
from importlib.util import find_spec

import numpy as np
import SimpleITK as sitk
from skimage import filters

from scripts.benchmark.inputs import Input
from scripts.experiments.filters import PAPER_SCALES

Peer = Callable[[Input], np.ndarray]


def _grey(item: Input) -> np.ndarray:
    return (item.image[..., 1] if len(item.shape) == 2 else item.image).astype(np.float32, copy=False)


def objectness(item: Input) -> np.ndarray:
    """At its fastest: without the scale normalisation that the experiments add."""
    source = sitk.GetImageFromArray(_grey(item))
    smoothed = (sitk.SmoothingRecursiveGaussian(source, float(scale)) for scale in PAPER_SCALES)
    measure = partial(sitk.ObjectnessMeasure, objectDimension=1, brightObject=len(item.shape) == 3)
    return sitk.GetArrayFromImage(reduce(sitk.Maximum, map(measure, smoothed)))


def scikit_image(name: str, item: Input) -> np.ndarray:
    return getattr(filters, name)(_grey(item), PAPER_SCALES, black_ridges=len(item.shape) == 2)


def cucim(name: str, item: Input) -> np.ndarray:
    import cupy
    from cucim.skimage import filters

    return getattr(filters, name)(cupy.asarray(_grey(item)), PAPER_SCALES, black_ridges=len(item.shape) == 2).get()


def fast_peers(gpu: bool) -> dict[str, Peer]:
    names = ("sato", "frangi") if gpu and find_spec("cucim") else ()
    return {"SimpleITK": objectness} | {f"cuCIM {name.title()}": partial(cucim, name) for name in names}


SLOW_PEERS: dict[str, Peer] = {name.title(): partial(scikit_image, name) for name in ("sato", "frangi")}
