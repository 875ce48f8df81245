"""What is bright but no vessel. Each function draws one kind on a canvas, with an amplitude of about one."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from vesselflow.grids import blur, resample

Shape = Sequence[int]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def smooth_noise(rng: np.random.Generator, shape: Shape, cell: float | Sequence[float]) -> Tensor:
    """Noise of about unit variance that changes over `cell` pixels."""
    coarse = np.ceil(np.array(shape) / cell).astype(int) + 1
    return resample(torch.from_numpy(rng.standard_normal(coarse, np.float32)), shape) * 1.2


def _border_distance(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Signed distance, near zero at least, to the border of a ball or of an irregular body."""
    if rng.random() < 0.4:
        radius = log_uniform(rng, 9 if len(shape) == 3 else 22, 1.5 * max(shape))
        towards = rng.normal(size=len(shape))
        centre = rng.uniform(0.3, 0.7, len(shape)) * shape + towards / np.linalg.norm(towards) * radius * 0.8
        axes = torch.meshgrid(*[torch.arange(n) - float(c) for n, c in zip(shape, centre)], indexing="ij")
        return radius - torch.stack(axes).square().sum(0).sqrt()
    cell = rng.uniform(0.45, 1.2) * max(shape) if len(shape) == 3 else rng.uniform(60, 160)
    field = smooth_noise(rng, shape, cell) + rng.uniform(0, 0.05) * smooth_noise(rng, shape, 8)
    return (field - field.mean() - rng.uniform(0, 0.6)) * cell / 1.7


def spots(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Lesions, cells and nodules: round or a little oval, sharp or soft, bright or dark."""
    canvas, dims = torch.zeros(*shape), len(shape)
    typical, bright = log_uniform(rng, 1, 9), rng.choice([0.15, 0.6, 1.0, 1.0])
    for _ in range(int(min(90, 3 + math.prod(shape) * rng.uniform(0.004, 0.03) / (3 * typical**dims)))):
        radius, centre = typical * log_uniform(rng, 0.6, 1.7), rng.random(dims) * shape
        box = [(max(0, int(c - 2 * radius - 2)), min(n, int(c + 2 * radius + 3))) for c, n in zip(centre, shape)]
        offsets = np.stack(np.meshgrid(*[np.arange(*ends) - c for ends, c in zip(box, centre)], indexing="ij"), -1)
        distance = np.linalg.norm(offsets @ (np.eye(dims) + rng.normal(0, 0.15, (dims, dims))), axis=-1)
        spot = np.clip((radius - distance) / max(1, radius * rng.uniform(-0.5, 1.2)) + 0.5, 0, 1)
        gain = rng.uniform(0.3, 1.2) * (1 if rng.random() < bright else -1)
        canvas[tuple(slice(*ends) for ends in box)] += torch.from_numpy(gain * spot)
    return canvas


def balls(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Organs, cysts and tumours, as bright and as wide as any vessel."""
    canvas = torch.zeros(*shape)
    for _ in range(rng.integers(5, 12)):
        radius = rng.uniform(2, rng.choice([6, 16]))
        axes = [(torch.arange(n) - rng.uniform(0.15, 0.85) * n) * rng.uniform(0.88, 1.12) for n in shape]
        distance = torch.stack(torch.meshgrid(*axes, indexing="ij")).square().sum(0).sqrt()
        softness = max(1, radius * rng.uniform(-3, 2.2))
        canvas = canvas.maximum(((radius - distance) / softness + 0.5).clamp(0, 1) * rng.uniform(0.8, 1.3))
    return canvas


def patches(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Ragged bleeds and exudates. The dark ones leave bright gaps between them."""
    cell = rng.uniform(4, 14)
    field = smooth_noise(rng, shape, cell) + 0.3 * smooth_noise(rng, shape, cell / 2)
    field = field + 0.5 * smooth_noise(rng, shape, 50)
    if rng.random() < 0.5:
        return ((field - rng.uniform(1.7, 2.6)) * rng.uniform(0.8, 2.5)).clamp(0, 1) * 0.8
    return -((field - rng.uniform(0.8, 2.2)) * 2.5).clamp(0, 1)


def edges(rng: np.random.Generator, shape: Shape) -> Tensor:
    """An organ's border, as it looks once the background is subtracted: a step that fades on both sides."""
    distance = _border_distance(rng, shape)
    step = (distance / log_uniform(rng, 0.3, 2)).sigmoid()
    return (step - rng.uniform(0, 1) * (distance / rng.uniform(8, 16)).sigmoid()) * rng.choice([-1.0, 1.0])


def rims(rng: np.random.Generator, shape: Shape) -> Tensor:
    """The overshoot along a dark body such as the optic disc: a ridge with a cliff on one side only."""
    distance = _border_distance(rng, shape)
    step = (distance / rng.uniform(0.5, 2)).sigmoid()
    return (1 - step) * (distance.clamp(max=0) / rng.uniform(4, 14)).exp() * rng.uniform(0.1, 0.5) - step


def sheets(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Membranes, or the layers of skull and scalp. In a picture a sheet is a line, so only volumes get them."""
    distance, canvas, offset = _border_distance(rng, shape), torch.zeros(*shape), 0.0
    for _ in range(rng.integers(1, 4)):
        half = log_uniform(rng, 0.5, 3.5)
        layer = (half + 0.5 - (distance - offset).abs()).clamp(0, 1) * rng.uniform(0.6, 1.2)
        texture = 1 + rng.uniform(0, 0.5) * smooth_noise(rng, shape, rng.uniform(3, 16))
        canvas += layer * texture.clamp(min=0) * (1 if offset == 0 or rng.random() < 0.7 else -0.6)
        offset += half + rng.uniform(2, 7)
    return canvas


def organ(rng: np.random.Generator, shape: Shape) -> Tensor:
    """A lumpy, folded body that is brightest at its border, under layers as of skull and scalp."""
    distance = _border_distance(rng, shape) + rng.uniform(-4, 8)
    lumpy = distance + rng.uniform(0, 2.5) * smooth_noise(rng, shape, rng.uniform(8, 20))
    body = (lumpy / rng.uniform(0.4, 1.5)).sigmoid() * (-lumpy.clamp(min=0) / rng.uniform(8, 50)).exp()
    folds = (-(smooth_noise(rng, shape, rng.uniform(12, 30)) / 0.12).square()).exp()
    canvas, depth = body * (1 - rng.uniform(0, 0.7) * folds) * rng.uniform(0.4, 1), rng.uniform(2, 6)
    for _ in range(rng.integers(0, 4)):
        half = log_uniform(rng, 0.6, 3) * (1 + 0.3 * smooth_noise(rng, shape, 14))
        texture = 1 + rng.uniform(0.1, 0.45) * smooth_noise(rng, shape, rng.uniform(3, 12))
        canvas += (half + 0.5 - (distance + depth + 2).abs()).clamp(0, 1) * texture * rng.uniform(0.5, 1.1)
        depth += rng.uniform(3.5, 8)
    return canvas - rng.uniform(0, 0.2)


def stripes(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Faint parallel streaks, as of nerve fibres or muscle."""
    cells = np.full(len(shape), rng.uniform(1.5, 4))
    cells[rng.integers(len(shape))] = rng.uniform(15, 50)
    streaks = smooth_noise(rng, shape, cells.tolist())
    shear = torch.arange(shape[-1]) + (torch.arange(shape[-2])[:, None] * rng.uniform(-1, 1)).long()
    streaks = blur(streaks.gather(-1, (shear % shape[-1]).expand(*shape)), 0.6, len(shape))
    return 0.1 * streaks * smooth_noise(rng, shape, 60).clamp(0, 1)


def mottling(rng: np.random.Generator, shape: Shape) -> Tensor:
    return 0.1 * smooth_noise(rng, shape, log_uniform(rng, 2, 20))


# How likely a canvas is to hold each kind, in 2D and in 3D.
KINDS: dict[Callable[[np.random.Generator, Shape], Tensor], tuple[float, float]] = {
    spots: (0.6, 0.35),
    balls: (0.1, 0.15),
    patches: (0.6, 0.1),
    edges: (0.4, 0.3),
    rims: (0.35, 0.15),
    sheets: (0.0, 0.55),
    stripes: (0.3, 0.15),
    mottling: (0.5, 0.4),
}


def draw_decoys(rng: np.random.Generator, shape: Shape) -> Tensor:
    canvas = torch.zeros(*shape)
    for kind, odds in KINDS.items():
        if rng.random() < odds[len(shape) - 2]:
            canvas += kind(rng, shape) * rng.uniform(0.4, 1.2)
    return blur(canvas, round(rng.uniform(0.3, 0.9), 1), len(shape))
