"""From stored values to one grey channel, and from that to contrast against the local background."""

import numpy as np
import torch
from torch import Tensor

from vesselflow.grids import blur, resample, resample_rows, roughness, slabs, thin_out

CHANNELS = ("red", "green", "blue")
SAMPLE = 200_000  # elements that a statistic of the whole image is taken from
LIMIT = 3e4  # keeps outliers finite in float16
NOISY = 10  # a volume is smoothed if its brightest voxels are fewer sigmas of noise than this
PROBE = 64  # half the side of the central window whose noise is read
CELL = 4  # working pixels per cell of the background estimate
BACKGROUND_SIGMA = 5.0  # in cells


def choose_channel(image: Tensor) -> int:
    """Green, where blood absorbs most, unless another channel of (C, *spatial) holds far more detail."""
    if len(image) == 1:
        return 0
    samples = torch.stack([thin_out(channel, SAMPLE // 4) for channel in image]).float().nan_to_num(0, 0, 0)
    detail = samples.diff(dim=-1).abs().flatten(1).mean(1)
    return int(detail.argmax()) if detail.max() > 3 * detail[1] else 1


def standardise(grey: Tensor) -> tuple[Tensor, Tensor | None]:
    """Remove offset and scale. Returns float16 values, and which were finite (None if all)."""
    sample = thin_out(grey, SAMPLE).double()
    sample = sample[sample.isfinite()]
    centre = float(sample.median()) if len(sample) else 0.0
    # The mean deviation survives a hot pixel, and unlike the median one it is not zero on sparse images.
    spread = float((sample - centre).abs().mean()) if len(sample) else 0.0
    spread = spread or float(grey.double().sub_(centre).nan_to_num_(0, 0, 0).abs_().max()) or 1.0
    result, finite = torch.empty(grey.shape, dtype=torch.float16, device=grey.device), None
    for rows in slabs(grey.shape):
        part = (grey[rows].to(torch.promote_types(grey.dtype, torch.float32) if grey.is_floating_point()
                              else torch.float32) - centre).div_(spread)  # fmt: skip
        if grey.is_floating_point() and not part.sum().isfinite():
            finite = torch.ones_like(result, dtype=torch.bool) if finite is None else finite
            finite[rows] = part.isfinite()
            part.nan_to_num_(0, 0, 0)
        result[rows] = part.clamp_(-LIMIT, LIMIT)
    return result, finite


def bridge_holes(grey: Tensor, known: Tensor, steps: int = 8) -> Tensor:
    """Copy values into the unknown pixels nearby, in place, so that a hole does not cut a vessel into blobs.

    Returns the pixels that now have a value.
    """
    known = known.clone()
    for axis in list(range(grey.ndim)) * steps:
        size, before = grey.shape[axis] - 1, known.clone()
        for source, target in ((0, 1), (1, 0)):
            reached = before.narrow(axis, source, size) & ~known.narrow(axis, target, size)
            grey.narrow(axis, target, size)[reached] = grey.narrow(axis, source, size)[reached]
            known.narrow(axis, target, size).logical_or_(reached)
    return known


def _extrapolate(weighted: Tensor, weight: Tensor) -> Tensor:
    """weighted / weight, taken from ever coarser grids where the weight vanishes."""
    if weight.numel() == 1:
        return weighted / weight.clamp(min=1e-12)
    half = [(size + 1) // 2 for size in weight.shape]
    coarse = _extrapolate(resample(weighted, half, 0.7), resample(weight, half, 0.7))
    return (weighted + 0.02 * resample(coarse, weight.shape)) / (weight + 0.02)


def fill_outside(grey: Tensor, region: Tensor) -> Tensor:
    """Continue the image smoothly beyond `region`, in place, so that its border is no edge."""
    cell = max(2 * (grey.ndim - 1), max(grey.shape) // 160)
    coarse = [max(1, size // cell) for size in grey.shape]
    filling = _extrapolate(resample(grey.mul_(region), coarse, 0.7), resample(region, coarse, 0.7))
    for rows in slabs(grey.shape):
        grey[rows] = torch.where(region[rows], grey[rows], resample_rows(filling, grey.shape, rows))
    return grey


def _background(cells: Tensor) -> Tensor:
    """A local mean that discounts what is brighter than it, so that wide and dense vessels do not raise it."""
    background = blur(cells, 2 * BACKGROUND_SIGMA, cells.ndim)
    for sigma in (2 * BACKGROUND_SIGMA, BACKGROUND_SIGMA, BACKGROUND_SIGMA):
        excess = cells - background
        below = excess.clamp(max=0).mean().abs() + 1e-9
        weight = 1 / (1 + (excess.clamp(min=0) / (3 * below)) ** 2)
        total, mass = blur(torch.stack([cells * weight, weight]), sigma, cells.ndim)
        background = total / mass
    return background


def flatten(grey: Tensor, region: Tensor | None, black: float | None) -> Tensor:
    """Contrast of bright vessels against the local background, in units of the background's own variation.

    Works in place. With `black`, the level of no light, the contrast is also divided by the illumination.
    """
    cells = resample(grey, [max(1, size // CELL) for size in grey.shape], 0.5)
    background = _background(cells)
    gain = None
    if black is not None:
        light = (background - black).abs() + 1e-6
        gain = (light.median() / light).clamp(0.4, 2.5)
    for rows in slabs(grey.shape):
        part = grey[rows] - resample_rows(background, grey.shape, rows)
        grey[rows] = (part if gain is None else part * resample_rows(gain, grey.shape, rows)).clamp_(-LIMIT, LIMIT)
    sample, noise = _sample(grey, region), pixel_noise(grey)
    # The 3D network works at half resolution and cuts the image itself, so it cannot smooth heavy noise away.
    if grey.ndim == 3 and 0 < (brightest := float(sample.quantile(0.999))) < NOISY * noise:
        grey = resample(grey, grey.shape, round(min(0.6, 3 * noise / brightest), 2), grey.dtype)
        sample, noise = _sample(grey, region), pixel_noise(grey)
    return grey.div_(max(variation(sample), noise)).clamp_(-LIMIT, LIMIT)


def _sample(grey: Tensor, region: Tensor | None) -> Tensor:
    sample = thin_out(grey, SAMPLE).float()
    return sample[inside] if region is not None and (inside := thin_out(region, SAMPLE)).any() else sample.flatten()


def pixel_noise(image: Tensor) -> float:
    """The sigma of white noise, from the median roughness. Noise that was clipped at black has no dark side to read."""
    if min(image.shape[-2:]) < 3:
        return 0.0
    rows, columns = (slice(max(0, size // 2 - PROBE), size // 2 + PROBE) for size in image.shape[-2:])
    planes = image[:: 1 + len(image) // 8] if image.ndim == 3 else image
    return 1.2 * float(roughness(planes[..., rows, columns]).median())


def variation(contrast: Tensor) -> float:
    """The spread of the background, read from the dark side where there are no vessels.

    An image with no noise has none, so the brightest values set a floor.
    """
    low, middle, top = np.quantile(contrast.cpu().numpy(), [0.07, 0.4, 0.999]).tolist()  # torch's sorts it all
    return max(2 * (middle - low), (top - middle) / 25, 1e-2 * float(contrast.abs().mean()), 1e-3)
