"""Where a vessel with a free end stops. Thinning stops short of the tip, or veers into one of its corners."""

import numpy as np

from vesselflow.measuring.grid import Grid, dot, normalised

ROUND_TIP = {2: 1 - np.pi / 4, 3: 1 / 3}  # share of the last radius of a tube that rounding its tip takes away


def cross_section(radius: np.ndarray, ndim: int) -> np.ndarray:
    return 2 * radius if ndim == 2 else np.pi * radius**2


def find_tips(
    grid: Grid, start: np.ndarray, heading: np.ndarray, radius: np.ndarray, voxels: np.ndarray, tip: np.ndarray
) -> np.ndarray:
    """Carries vessels on from `start` to the face of a flat tip, the centre of a round one, or the edge of the image.

    `voxels` are the positions of the mask beyond the starts, and `tip` says to which vessel each belongs.
    """
    count, offsets = len(start), voxels - start[tip]
    for _ in range(2):  # once more, with a heading that has followed the vessel's bend
        facing, ahead = heading, dot(offsets, heading[tip])
        voxel = np.maximum(np.abs(facing * grid.spacing).max(axis=1), 0.5)
        reach = voxel / 2
        np.maximum.at(reach, tip, ahead + voxel[tip] / 2)

        # The last stretch says where the vessel's middle is, and by its volume whether it is cut off or rounded.
        stretch = np.clip(radius, voxel, np.maximum(reach, voxel))
        weights = np.clip((ahead - (reach - stretch)[tip]) / voxel[tip] + 0.5, 0, 1)
        amount = np.bincount(tip, weights, count) + 1e-9
        middle = np.stack([np.bincount(tip, weights * axis, count) / amount for axis in offsets.T], -1)
        aside = middle - dot(middle, facing)[:, None] * facing
        # An arc turns by twice as much as its chord does.
        bend = aside / np.maximum(reach - stretch / 2, 2 * voxel)[:, None]
        heading = normalised(facing + 2 * bend)

    shortfall = stretch - amount * grid.spacing.prod() / cross_section(radius, grid.ndim)
    # Voxel steps take a little off any oblique tip, and at a radius of a voxel or two flat and round look alike.
    setback = np.clip((shortfall - voxel / 5) / ROUND_TIP[grid.ndim], np.minimum(radius / 2, 1), radius)
    edges = np.where(facing > 0, np.array(grid.shape) - 0.5, -0.5) * grid.spacing
    to_edge = np.divide(edges - start, facing, out=np.full_like(start, np.inf), where=facing != 0).min(axis=1)
    leaves = to_edge < reach + 0.25
    along = np.maximum(np.where(leaves, np.minimum(to_edge, reach), reach - setback), 0)
    return start + along[:, None] * (facing + bend * ~leaves[:, None])
