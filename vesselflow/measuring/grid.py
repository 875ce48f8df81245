"""A mask as a list of voxels, so that work grows with the vessels and not with the space between them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

OUTSIDE, FREE, TAKEN, MARKED = range(4)  # states of a voxel


def label_components(count: int, links: np.ndarray) -> np.ndarray:
    """Numbers the connected components of `count` points joined by `links`, (2, n)."""
    graph = coo_array((np.ones(links.shape[1]), (links[0], links[1])), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


def least_of_each(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The index of the least value in each group that occurs, in the order of the groups."""
    order = np.lexsort((values, groups))
    return order[np.diff(groups[order], prepend=-1) != 0]


def norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)


def normalised(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors; a vector of no length stays zero."""
    return vectors / np.maximum(norm(vectors), 1e-9)[..., None]


@dataclass(frozen=True)
class Cells:
    """Mask voxels, nearest first, each with the number of the seed that is the fewest steps from it."""

    voxels: np.ndarray
    owners: np.ndarray


class Grid:
    """The bounding box of a mask that is not empty. A voxel is a flat index into that box with a margin of one.

    A position is an index into the whole mask times `spacing`.
    """

    def __init__(self, mask: np.ndarray, spacing: np.ndarray) -> None:
        self.ndim, self.shape, self.spacing = mask.ndim, mask.shape, spacing
        shadow = mask.any(axis=0)
        filled = [mask.any(axis=tuple(range(1, mask.ndim)))]
        filled += [shadow] if mask.ndim == 2 else [shadow.any(axis=1), shadow.any(axis=0)]
        box = tuple(slice(at[0], at[-1] + 1) for at in map(np.flatnonzero, filled))
        self.cropped = np.not_equal(mask[box], 0, order="C")
        self._origin = np.array([side.start - 1 for side in box])

        padded = np.pad(self.cropped, 1)
        self._strides = np.array(padded.strides)
        self.voxels = np.flatnonzero(padded)
        self._state = padded.ravel().view(np.uint8)
        # Steps through faces come first, and of those the shortest.
        steps = sorted(product((-1, 0, 1), repeat=mask.ndim), key=lambda s: (np.abs(s).sum(), np.abs(s) @ spacing))
        self._steps = np.array(steps[1:])
        self._offsets = self._steps @ self._strides

    def voxels_of(self, part: np.ndarray) -> np.ndarray:
        """The voxels that are set in an array shaped like `cropped`."""
        return (np.stack(np.unravel_index(np.flatnonzero(part), part.shape), -1) + 1) @ self._strides

    def indices(self, voxels: np.ndarray) -> np.ndarray:
        """(n, ndim) indices into the whole mask."""
        indices = np.empty((self.ndim, len(voxels)), np.intp)
        for axis, stride in enumerate(self._strides):
            indices[axis] = voxels // stride
            voxels = voxels - indices[axis] * stride
        indices += self._origin[:, None]
        return indices.T

    def positions(self, voxels: np.ndarray) -> np.ndarray:
        return self.indices(voxels) * self.spacing

    def depth(self, positions: np.ndarray) -> np.ndarray:
        """The distance to the mask's surface: the radius of the largest ball that fits there."""
        return self._surface.query(positions)[0]

    @cached_property
    def _surface(self) -> KDTree:
        faces = [
            self.positions(self.voxels[self._state[self.voxels + offset] == OUTSIDE]) + step * self.spacing / 2
            for step, offset in zip(self._steps[: 2 * self.ndim], self._offsets)
        ]
        return KDTree(np.concatenate(faces), leafsize=64, balanced_tree=False, compact_nodes=False)

    def links(self, voxels: np.ndarray, shortcuts: bool = False) -> np.ndarray:
        """Pairs (2, n) of neighbours among sorted voxels. `shortcuts` keeps the diagonals that only cut a corner."""
        before = self._state[voxels]
        self._state[voxels] = MARKED
        present = np.array([self._state[voxels + offset] == MARKED for offset in self._offsets])
        self._state[voxels] = before
        links = []
        for k in np.flatnonzero(self._offsets > 0):
            on_the_way = ((self._steps == self._steps[k]) | (self._steps == 0)).all(axis=1) & (not shortcuts)
            on_the_way[k] = False
            first = np.flatnonzero(present[k] & ~present[on_the_way].any(axis=0))
            links.append([first, np.searchsorted(voxels, voxels[first] + self._offsets[k])])
        return np.concatenate(links, axis=1)

    def grow(self, seeds: np.ndarray) -> Cells:
        """Shares the mask out among `seeds`, never across background. Parts without a seed are left out."""
        self._state[self.voxels] = FREE
        self._state[seeds] = TAKEN
        # Steps through faces give flat cells across a tube; diagonal steps only pick up what those cannot reach.
        cells = self._flood(Cells(seeds, np.arange(len(seeds))), np.s_[:], 2 * self.ndim)
        if len(cells.voxels) < len(self.voxels):
            beside = (self.unreached()[:, None] + self._offsets).ravel()
            cells = self._flood(cells, np.isin(cells.voxels, beside, kind="table"), len(self._offsets))
        return cells

    def _flood(self, cells: Cells, start: slice | np.ndarray, step_count: int) -> Cells:
        voxels, owners = [cells.voxels], [cells.owners]
        front, front_owners = cells.voxels[start], cells.owners[start]
        while len(front):
            for offset in self._offsets[:step_count]:
                ahead = front + offset
                free = np.flatnonzero(self._state[ahead] == FREE)
                voxels.append(ahead[free])
                owners.append(front_owners[free])
                self._state[voxels[-1]] = TAKEN
            front, front_owners = np.concatenate(voxels[-step_count:]), np.concatenate(owners[-step_count:])
        return Cells(np.concatenate(voxels), np.concatenate(owners))

    def unreached(self) -> np.ndarray:
        """The voxels that the latest `grow` left out."""
        return self.voxels[self._state[self.voxels] == FREE]
