"""Resampling and smoothing on regular grids of any dimension.

Both are separable, and run as banded matrix products: on a CPU that is several times faster than a one-channel
convolution. The first axis is worked through in slabs, so a volume is never held twice in float32.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

# Output samples per matrix product, which keeps the cost linear in an axis's length. A GPU wants few, large products.
BAND = {"cpu": 64, "cuda": 1024}
SLAB = 1 << 22  # elements converted to float32 at a time


def slabs(shape: Sequence[int], elements: int = SLAB) -> Iterator[slice]:
    """Slices of the first axis that each hold about `elements`."""
    step = max(1, elements // max(1, math.prod(shape[1:])))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


@lru_cache(maxsize=2048)
def _weights(
    size_in: int, size_out: int, sigma: float, start: int, stop: int, device: torch.device
) -> tuple[slice, Tensor]:
    """The input range that outputs start..stop draw on, and their (outputs, inputs) weights."""
    step = size_in / size_out
    unit = max(1.0, step)  # a coarser output widens the kernel, against aliasing
    reach = 3 * sigma * step + 0.5 if sigma else 2 * unit
    with torch.inference_mode(False):  # cached, and used in training too
        centres = (torch.arange(start, stop, dtype=torch.float64) + 0.5) * step - 0.5
        low, high = max(0, math.ceil(centres[0] - reach)), min(size_in, math.floor(centres[-1] + reach) + 1)
        distance = (torch.arange(low, high) - centres[:, None]).abs()
        if sigma:
            weights = torch.exp(-0.5 * (distance / (sigma * step)) ** 2)
        else:  # Keys' cubic
            t = distance / unit
            weights = torch.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)
        weights = weights * (distance < reach)
        return slice(low, high), (weights / weights.sum(1, keepdim=True)).float().to(device)


def _along(x: Tensor, axis: int, size: int, sigma: float, rows: slice) -> Tensor:
    if size == x.shape[axis] and not sigma:
        return x.narrow(axis, rows.start, rows.stop - rows.start).float()
    flat = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    parts, step = [], BAND[x.device.type]
    for start in range(rows.start, rows.stop, step):
        span, weights = _weights(x.shape[axis], size, sigma, start, min(start + step, rows.stop), x.device)
        band = flat[:, span].float()
        parts.append((band[..., 0] @ weights.T)[..., None] if flat.shape[2] == 1 else weights @ band)
    joined = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
    return joined.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


def resample_rows(x: Tensor, shape: Sequence[int], rows: slice, sigma: float = 0.0) -> Tensor:
    """The part `rows` of the first spatial axis of `resample(x, shape, sigma)`, in float32."""
    first = x.ndim - len(shape)
    for axis, size in enumerate(shape, first):
        x = _along(x, axis, size, sigma, rows if axis == first else slice(0, size))
    return x


def resample(x: Tensor, shape: Sequence[int], sigma: float = 0.0, dtype: torch.dtype = torch.float32) -> Tensor:
    """Resize the last `len(shape)` axes so that the outer edges of the two grids coincide.

    The kernel is cubic, or a Gaussian of `sigma` output samples. A boolean `dtype` cuts the result at one half.
    """
    first = x.ndim - len(shape)
    parts = list(slabs((shape[0], max(math.prod(shape[1:]), math.prod(x.shape[first:]) // shape[0]))))

    def part(rows: slice) -> Tensor:
        values = resample_rows(x, shape, rows, sigma)
        return values > 0.5 if dtype == torch.bool else values

    if len(parts) == 1 and (sigma or x.shape[first:] != tuple(shape)):  # then it is no view of x
        return part(parts[0]).to(dtype).contiguous()
    result = torch.empty(*x.shape[:first], *shape, dtype=dtype, device=x.device)
    for rows in parts:
        result.narrow(first, rows.start, rows.stop - rows.start).copy_(part(rows))
    return result


def blur(x: Tensor, sigma: float, spatial_dims: int) -> Tensor:
    """Gaussian smoothing of the last `spatial_dims` axes, renormalised at the borders."""
    return resample(x, x.shape[-spatial_dims:], sigma)


def grow(mask: Tensor, steps: int, spatial_dims: int) -> Tensor:
    """Dilate a boolean mask, or a map of values, with a box of half-width `steps`."""
    for axis in list(range(-spatial_dims, 0)) * steps:
        before, mask, size = mask, mask.clone(), mask.shape[axis] - 1
        for source, target in ((0, 1), (1, 0)):
            grown = mask.narrow(axis, target, size)
            torch.maximum(grown, before.narrow(axis, source, size), out=grown)
    return mask


def close_gaps(mask: Tensor, steps: int) -> Tensor:
    """Fill narrow gaps in a boolean mask, but not the one between a shape and the frame."""
    grown = grow(pad(mask, [steps] * 2 * mask.ndim), steps, mask.ndim)
    return ~grow(~grown, steps, mask.ndim)[(slice(steps, -steps),) * mask.ndim]


def roughness(image: Tensor) -> Tensor:
    """The mixed second difference, which smooth tubes hardly have and noise does. The last two axes lose their ends."""
    return image.float().diff(dim=-1, n=2).diff(dim=-2, n=2).abs() / 4.8  # the noise's sigma, on average


def thin_out(x: Tensor, count: int) -> Tensor:
    """At most about `count` evenly strided elements of x, keeping its axes."""
    step = math.ceil((x.numel() / count) ** (1 / x.ndim))
    return x[(slice(None, None, step),) * x.ndim]
