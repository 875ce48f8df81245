"""How an image's real vessels look, so that the drawn ones can resemble them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vesselflow.grids import blur, grow, roughness

PROBE_SIGMA = 0.7  # smoothing against noise, which is taken out of the blur again


@dataclass(frozen=True)
class Style:
    share: float = 0.1  # of the region that is vessel
    contrast: float = 4.0  # of the brighter vessels, in units of the prepared image
    blur: float = 0.8  # sigma of their edges, in working pixels
    speckle: float = 0.0  # their grain beyond the background's, relative to their brightness


def read_style(image: Tensor, vessels: Tensor, region: Tensor) -> Style:
    """From a prepared (*spatial) image, a boolean guess at its vessels, and its region."""
    if vessels.sum() < 50 or min(image.shape) < 3:
        return Style()
    dims = image.ndim
    smooth = blur(image, PROBE_SIGMA, dims)
    near = grow(vessels, 1, dims)

    def high(values: Tensor, share: float) -> float:
        return float(values.kthvalue(math.ceil(share * len(values))).values)

    contrast = max(1.0, high(smooth[vessels], 0.9))
    slope = torch.stack([torch.gradient(smooth, dim=axis)[0][near] for axis in range(dims)]).square().sum(0).sqrt()
    # A step of height c under a Gaussian of width s has a greatest slope of c / (s sqrt(2 pi)).
    width = contrast / (math.sqrt(2 * math.pi) * max(1e-3, high(slope, 0.93)))
    sharp = math.sqrt(max(0.0, width**2 - PROBE_SIGMA**2 - 0.5))  # 0.5: the pixel and the central difference
    core = ~grow(~vessels, dims - 1, dims)  # a sharp wall is rough too
    rough, inside, outside = roughness(image), core[..., 1:-1, 1:-1], (region & ~near)[..., 1:-1, 1:-1]
    excess = (rough[inside].mean().square() - 1.5 * rough[outside].mean().square()).nan_to_num().clamp(min=0).sqrt()
    speckle = float(2 * excess / smooth[core].mean().nan_to_num().clamp(min=1))
    share = float(vessels.sum() / region.sum().clamp(min=1))
    return Style(share, contrast, min(1.6, max(0.4, sharp)), min(0.5, speckle))
