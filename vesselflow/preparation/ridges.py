"""Read the vessels' polarity and scale off an image's scale space."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from vesselflow.grids import resample

POINTS = 60_000  # per scale
LEVELS = 11  # half octaves, from a sigma of one pixel
COARSE_DISCOUNT = 0.82  # per level: coarse levels have few samples, and show organs more than vessels
ONSET = 0.25  # share of the peak energy at which the finest vessels count as present


def _neighbourhoods(level: Tensor, region: Tensor | None) -> tuple[Tensor, Tensor]:
    """The (3, ..., 3, points) values around evenly spread points, and whether each point counts."""
    dims, step = level.ndim, math.ceil((level.numel() / POINTS) ** (1 / level.ndim))
    for axis in range(dims):
        level = level.unfold(axis, 3, step)
    values = level.permute(*range(dims, 2 * dims), *range(dims)).flatten(dims)
    if region is None:
        return values, values.new_ones(values.shape[-1], dtype=torch.bool)
    return values, region[(slice(1, -1, step),) * dims].flatten() > 0.9


def _ridge_strength(around: Tensor) -> Tensor:
    """(2, points): how much the middle of each neighbourhood is the centre of a bright, and of a dark, tube."""
    dims = around.ndim - 1
    axes = np.eye(dims, dtype=int)

    def at(offset: np.ndarray) -> Tensor:
        return around[tuple((1 + offset).tolist())]

    centre = at(0 * axes[0])
    hessian = centre.new_empty(dims, dims, len(centre))
    slope = torch.zeros_like(centre)
    for i, a in enumerate(axes):
        hessian[i, i] = at(a) + at(-a) - 2 * centre
        slope += (at(a) - at(-a)).square() / 4
    for (i, a), (j, b) in itertools.combinations(enumerate(axes), 2):
        hessian[i, j] = hessian[j, i] = (at(a + b) + at(-a - b) - at(a - b) - at(b - a)) / 4
    curvature = _eigenvalues(hessian)
    bright = -curvature[-2] - curvature[-1].abs()
    dark = curvature[1] - curvature[0].abs()
    return (torch.stack([bright, dark]) - 0.7 * slope.sqrt()).clamp(min=0)  # the slope rejects edges


def _eigenvalues(matrix: Tensor) -> Tensor:
    """Ascending eigenvalues of symmetric (d, d, N) matrices, in closed form: LAPACK is 20 times slower."""
    dims = len(matrix)
    mean = sum((matrix[i, i] for i in range(1, dims)), matrix[0, 0]) / dims
    m = matrix - mean * torch.eye(dims, device=matrix.device)[..., None]
    size = m.square().sum((0, 1)).sqrt()
    if dims == 2:
        return torch.stack([mean - size / math.sqrt(2), mean + size / math.sqrt(2)])
    m = m / (size + 1e-20)
    determinant = (m[0] * torch.linalg.cross(m[1], m[2], dim=0)).sum(0)
    angle = (determinant * math.sqrt(54)).clamp(-1, 1).acos() / 3
    return torch.stack([mean + size * math.sqrt(2 / 3) * (angle + k * 2 * math.pi / 3).cos() for k in (1, 2, 0)])


def ridge_spectrum(grey: Tensor, region: Tensor | None) -> Tensor:
    """(levels, 2): the energy in bright and in dark tubes at sigmas of 1, 1.41, 2, ... pixels."""
    samples, level, shape = [], grey, grey.shape
    for index in range(LEVELS):
        size = [round(n / 2 ** (index / 2)) for n in shape]
        if min(size) < 3 or max(size) < 12:
            break
        level = resample(level, size, 0.71 if index else 1.0, torch.float16)
        if region is not None and index:
            region = resample(region, size, 0.71, torch.float16)
        samples.append(_neighbourhoods(level, region))
    if not samples:
        return torch.zeros(1, 2)
    around, counted = zip(*samples)  # all levels in one pass, since most are too small to be worth their own
    energy = (_ridge_strength(torch.cat(around, -1).float()) * torch.cat(counted)).square_()
    return torch.stack([part.mean(1) for part in energy.split([len(part) for part in counted], 1)]).cpu()


def read_polarity(spectrum: Tensor) -> str:
    """Noise and texture hold bright and dark ridges alike; vessels tip the balance."""
    balance = (spectrum[:, 0] - spectrum[:, 1]) / (spectrum.sum(1) + 1e-3 * spectrum.max() + 1e-20)
    vote = (balance * balance.abs() * COARSE_DISCOUNT ** torch.arange(len(spectrum))).sum()
    return "bright" if vote >= 0 else "dark"


def read_coarseness(spectrum: Tensor, polarity: str) -> float:
    """How many times the image can be shrunk before its finest vessels suffer, in steps of a quarter octave."""
    ours, theirs = spectrum.T if polarity == "bright" else spectrum.T.flip(0)
    excess = ((ours - 1.2 * theirs).clamp(min=0) * COARSE_DISCOUNT ** torch.arange(len(spectrum))).tolist()
    onset = ONSET * max(excess)
    level = next(index for index, energy in enumerate(excess) if energy >= onset)
    if level == 0:
        return 1.0
    crossing = level - (excess[level] - onset) / (excess[level] - excess[level - 1])
    quarters = round(2 * (crossing - 0.6))
    return 2 ** (quarters / 4) if quarters > 1 else 1.0
