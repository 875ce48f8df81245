"""Centrelines to pixels: brightness with partial volume, the true mask, and the true fields."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vesselflow.drawing.trees import Branch, grow_tree
from vesselflow.flow.fields import RADIUS_RANGE, encode_flow

# A vessel thinner than a pixel is still marked one pixel wide, as people mark it.
THINNEST_MARK = {2: 0.5, 3: 0.65}
DOME = 0.85  # a projected tube has faded away a little before its wall
HALO = 1.75
FORK_EMPHASIS = 10.0  # forks are a small part of a tree, and all that the branch fields can be learnt from


@dataclass(frozen=True)
class Tubes:
    ink: Tensor  # (*shape) brightness, about 1 in a wide tube
    depth: Tensor  # (*shape) pixels inside the nearest tube's wall, down to -HALO outside it
    peak: Tensor  # (*shape) that tube's brightness on its axis
    radius: Tensor  # (*shape) and its radius
    nearest: Tensor  # (*shape) the row of `fields` and `emphasis` that holds at each covered pixel
    fields: Tensor  # (points, field_channels) as the network should predict them
    emphasis: Tensor  # (points,) how often a pixel of that point deserves to be taught


def _table(branches: Sequence[Branch]) -> dict[str, Tensor]:
    """One row for each centreline point. A fork is one more, which claims the pixels around it."""
    rows: dict[str, list[np.ndarray]] = {name: [] for name in ("at", "radius", "u", "arms", "look", "fork")}
    for branch in branches:
        index = np.arange(len(branch.radii))
        if branch.children is not None:
            index = np.append(index, index[-1])
        fork = np.arange(len(index)) == len(branch.radii)
        arms = np.repeat(branch.headings[index, None], 2, 1)
        if branch.children is not None:
            arms[-1] = branch.children
        look = np.broadcast_to((branch.brightness, branch.stripe), (len(index), 2))
        values = branch.points[index], branch.radii[index], -branch.headings[index], arms, look, fork
        for column, value in zip(rows.values(), values):
            column.append(value)
    return {name: torch.from_numpy(np.concatenate(parts)).float() for name, parts in rows.items()}


def rasterise(branches: Sequence[Branch], shape: Sequence[int], roundness: float = 0.0, fading: float = 0.0) -> Tubes:
    """Draw tubes as the union of balls along their centrelines.

    Args:
        roundness: 0 for a flat top, as in a section; 1 for the projection of a cylinder.
        fading: brightness goes with the radius to this power.
    """
    dims, size = len(shape), torch.tensor(shape)
    table = _table(branches)
    at, radii = table["at"], table["radius"]
    visible = ((at > -radii[:, None] - 1) & (at < size + radii[:, None])).all(1)
    reach = (radii + HALO).ceil().long() * visible
    margin = 2 * int(reach.max())  # a border spares every stamp a bounds check
    padded = size + 2 * margin
    strides = torch.tensor([int(padded[axis + 1 :].prod()) for axis in range(dims)])
    ink, wall = torch.zeros(int(padded.prod())), torch.full((int(padded.prod()),), -HALO)
    claim = torch.zeros(len(ink), dtype=torch.long)
    brightness = table["look"][:, 0] * (radii / radii.max().clamp(2.5, 6)).clamp(max=1) ** fading
    for extent in reach[visible].unique().tolist():
        rows = (reach == extent).nonzero()[:, 0]
        stencil = torch.cartesian_prod(*[torch.arange(-extent, extent + 1)] * dims)
        stencil = stencil[stencil.square().sum(1) <= (extent + 0.5) ** 2]
        centre, radius = at[rows].round(), radii[rows, None]
        distance = torch.cdist(at[rows] - centre, stencil.float())
        index = (((centre.long() + margin) @ strides)[:, None] + stencil @ strides).flatten()
        dome = (1 - (distance / (DOME * radius + 0.55)).square()).clamp(min=0).sqrt()
        value = (radius + 0.5 - distance).clamp(0, 1) * (1 - roundness + roundness * dome) * brightness[rows, None]
        ink.scatter_reduce_(0, index, value.flatten(), "amax")
        depth = radius.clamp(min=THINNEST_MARK[dims]) - distance
        wall.scatter_reduce_(0, index, depth.flatten(), "amax")
        rank = depth + HALO + table["fork"][rows, None] * 4 * (0.8 * radius + 0.8 - distance).clamp(min=0)
        claim.scatter_reduce_(0, index, ((rank.clamp(min=0) * 1024).long() << 24 | rows[:, None]).flatten(), "amax")
    window = tuple(slice(margin, margin + n) for n in shape)
    ink, depth, nearest = (flat.view(*padded)[window] for flat in (ink, wall, claim & (1 << 24) - 1))
    stripes = table["look"][:, 1] * (radii - 1.5).clamp(0, 1)
    if stripes.any():
        off_axis = 1 - depth / radii[nearest]
        ink = ink * (1 - stripes[nearest] * torch.exp(-(off_axis / 0.35).square()))
    half_maximum = (DOME * radii + 0.55) * math.sqrt(1 - (1 - 0.5 / max(0.5, roundness)) ** 2)
    fields = encode_flow(
        radii.minimum(half_maximum) if roundness > 0.5 else radii, table["u"], table["arms"], table["fork"] > 0
    )
    emphasis = (1 + FORK_EMPHASIS * table["fork"]) / radii ** (dims - 1.5)
    return Tubes(
        ink.contiguous(),
        depth.contiguous(),
        brightness[nearest],
        radii[nearest],
        nearest.contiguous(),
        fields,
        emphasis,
    )


def draw_tubes(rng: np.random.Generator, shape: Sequence[int], share: float) -> Tubes:
    """Random trees, which cross each other, until they fill about `share` of a canvas."""
    dims = len(shape)
    widest = rng.uniform(5.5, 1.08 * RADIUS_RANGE[1]) if rng.random() < 0.2 else rng.uniform(3.5 - dims / 2, 5.5)
    ball, size = (2.0 if dims == 2 else math.pi), np.array(shape)
    branches: list[Branch] = []
    filled = 0.0
    for count in range(20):
        tree = grow_tree(rng, shape, 0.9 * (widest / 0.9) ** rng.random() if count else widest)
        branches += tree
        for branch in tree:
            inside = branch.radii[((branch.points > 0) & (branch.points < size)).all(1)]
            filled += ball * (inside ** (dims - 1)).sum() * max(0.5, branch.radii[0] / 3)
        if count and filled > share * size.prod():
            break
    projected = dims == 2 and rng.random() < 0.7
    roundness = rng.uniform(0.5, 1) if projected else rng.uniform(0, 0.6 if dims == 2 else 0.25)
    return rasterise(branches, shape, roundness, rng.uniform(0.5, 0.9) if projected else rng.uniform(0, 0.7))
