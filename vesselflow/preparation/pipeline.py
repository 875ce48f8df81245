"""From an image as stored to what the network sees, and from the network's grid back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vesselflow.errors import InputError
from vesselflow.flow.fields import RADIUS_RANGE
from vesselflow.grids import resample, resample_rows, slabs, thin_out
from vesselflow.preparation.field_of_view import find_aperture, find_unmasked
from vesselflow.preparation.intensity import CHANNELS, bridge_holes, choose_channel, fill_outside, flatten, standardise
from vesselflow.preparation.ridges import read_coarseness, read_polarity, ridge_spectrum

MAX_GROWTH = 2.0  # of the voxel count, when thick slices are made isotropic
# People outline a vessel to the pixel, so on a picture finer than the working grid their line is tighter.
TIGHTENING = 1.4
MIN_EXTENT = 160  # working pixels along the longest axis, below which an image is not shrunk


@dataclass(frozen=True)
class Preparation:
    """What was read off an image or given for it, and the way back to its grid."""

    shape: tuple[int, ...]
    box: tuple[slice, ...]  # the part of the input that the working image covers
    region: Tensor | None  # on the input's grid: where results are kept
    pixel: float  # the working grid's isotropic spacing, in the input's unit
    tightening: float  # the odds of being vessel on the working grid, over those on the input's
    channel: str
    polarity: str
    field_of_view: str

    def choices(self) -> dict[str, str | float]:
        low, high = (round(radius * self.pixel, 4) for radius in RADIUS_RANGE)
        return {
            "channel": self.channel,
            "polarity": self.polarity,
            "field_of_view": self.field_of_view,
            "radius_min": low,
            "radius_max": high,
        }

    def to_working(self, mask: Tensor, shape: Sequence[int], dtype: torch.dtype = torch.bool) -> Tensor:
        """A mask on the input's grid, with or without channels, brought to the working grid of `shape`."""
        channels = (slice(None),) * (mask.ndim - len(shape))
        return resample(mask[channels + self.box], shape, dtype=dtype)

    def restore(self, field: Tensor, threshold: float | None = None) -> Tensor:
        """A (C, *working) field on the input's grid, zero outside the region.

        It is float32, or with a `threshold` the boolean `field > threshold`, which is never held whole as floats.
        """
        dtype = torch.float32 if threshold is None else torch.bool
        result = torch.zeros(len(field), *self.shape, dtype=dtype, device=field.device)
        window = result[(slice(None), *self.box)]
        for rows in slabs(window.shape[1:]):
            part = resample_rows(field, window.shape[1:], rows)
            window[:, rows] = part if threshold is None else part > threshold
            if self.region is not None:
                window[:, rows] *= self.region[self.box][rows].to(field.device)
        return result

    def loosen(self, probability: Any) -> Any:
        """The probability on the working grid that stands for this one, a float or a tensor, on the input's."""
        return probability * self.tightening / (1 + probability * (self.tightening - 1))

    def restore_score(self, name: str, score: Tensor, threshold: float | None = None) -> Tensor:
        """`restore` for the "probability" or the "vesselness", within its range: the cubic overshoots."""
        if threshold is not None:
            return self.restore(score, self.loosen(threshold) if name == "probability" else threshold)
        restored = self.restore(score).clamp_(0, 1 if name == "probability" else None)
        if name == "probability" and self.tightening != 1:
            restored /= self.tightening - restored * (self.tightening - 1)
        return restored


def _both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first & second


def _bounding_box(region: Tensor | None, shape: Sequence[int], margin: int = 8) -> tuple[slice, ...]:
    if region is None or not region.any():
        return tuple(slice(0, size) for size in shape)
    box = []
    for axis, size in enumerate(shape):
        used = region.view(torch.uint8).amax([a for a in range(len(shape)) if a != axis]).nonzero()
        box.append(slice(max(0, int(used[0]) - margin), min(size, int(used[-1]) + 1 + margin)))
    return tuple(box)


def _check(image: Tensor, spacing: Sequence[float], polarity: str | None, radius: Sequence[float] | None) -> None:
    shape = tuple(image.shape[1:])
    if len(shape) not in (2, 3) or min(shape) < 1 or len(image) not in (1, 3):
        raise InputError(f"expected a grey or RGB image in 2D or 3D, got {len(image)} channels of shape {shape}")
    if len(spacing) != len(shape) or not all(0 < step < math.inf for step in spacing):
        raise InputError(f"spacing must be {len(shape)} positive numbers for this image, got {tuple(spacing)}")
    if polarity not in (None, "bright", "dark"):
        raise InputError(f"polarity must be 'bright' or 'dark', got {polarity!r}")
    if radius is not None and not (len(radius) == 2 and 0 < radius[0] <= radius[1] < math.inf):
        raise InputError(f"radius must be MIN MAX with 0 < MIN <= MAX, got {tuple(radius)}")


def prepare(
    image: Tensor,
    spacing: Sequence[float] | None = None,
    *,
    polarity: str | None = None,
    radius: Sequence[float] | None = None,
    roi: Tensor | None = None,
    field_of_view: bool = True,
) -> tuple[Tensor, Preparation]:
    """Make vessels bright, on a flat background of unit variation, on an isotropic grid that suits their width.

    Args:
        image: (C, *spatial) of any real type, with C of 1 or 3.
        spacing: along each spatial axis; one pixel if None.
        polarity: "bright" or "dark" vessels; read off the image if None.
        radius: the least and greatest vessel radius, in the unit of `spacing`; read off the image if None.
        roi: (*spatial) boolean region to keep to.
        field_of_view: whether to look for an aperture or a zeroed background.

    Returns:
        The (1, *working) float16 image, and the record of how it was made.
    """
    shape = tuple(image.shape[1:])
    spacing = (1.0,) * len(shape) if spacing is None else spacing
    _check(image, spacing, polarity, radius)
    if roi is not None and roi.shape != shape:
        raise InputError(f"the region has shape {tuple(roi.shape)}, but the image has {shape}")
    channel = choose_channel(image)
    grey, finite = standardise(image[channel])

    view = find_aperture(image) if field_of_view and len(shape) == 2 else None
    black = None if view is None else float(thin_out(grey, 50_000)[~thin_out(view.region, 50_000)].nanmedian())
    if view is None and field_of_view and (roi is None or len(shape) == 2):
        view = find_unmasked(image[channel])
    region = _both(_both(finite, roi), None if view is None else view.region)
    valued = None if finite is None else bridge_holes(grey, finite)
    trusted = _both(_both(valued, roi), None if view is None else view.trusted)
    box = _bounding_box(region, shape)
    if trusted is not None:
        trusted = trusted[box]
        grey = fill_outside(grey[box].contiguous(), trusted)
    extent = [size * step for size, step in zip(grey.shape, spacing)]

    def on_grid(pixel: float) -> tuple[Tensor, Tensor | None]:
        size = tuple(max(1, round(length / pixel)) for length in extent)
        if size == grey.shape:
            return grey, trusted
        inside = None if trusted is None else resample(trusted, size, dtype=torch.bool)
        return resample(grey, size, dtype=torch.float16), inside

    pixel = max(min(spacing), (math.prod(spacing) / MAX_GROWTH) ** (1 / len(shape)))
    grey, trusted = on_grid(pixel)
    if polarity is None or radius is None:
        spectrum = ridge_spectrum(grey, trusted)
        polarity = polarity or read_polarity(spectrum)
    if radius is None:
        pixel *= min(read_coarseness(spectrum, polarity), max(1.0, max(grey.shape) / MIN_EXTENT))
    else:
        pixel = max(pixel, math.sqrt(math.prod(radius) / math.prod(RADIUS_RANGE)), radius[1] / RADIUS_RANGE[1])
    grey, trusted = on_grid(pixel)
    if polarity == "dark":
        grey, black = grey.neg_(), None if black is None else -black

    name = CHANNELS[channel] if len(image) == 3 else "grey"
    tightening = (pixel / min(spacing)) ** TIGHTENING if len(shape) == 2 else 1.0
    record = Preparation(shape, box, region, pixel, tightening, name, polarity, "whole" if view is None else view.kind)
    return flatten(grey, trusted, black)[None], record
