"""A mask as a list of voxels, so that work grows with the vessels and not with the space between them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

OUTSIDE, FREE, TAKEN, MARKED = range(4)  # states of a voxel
BATCH = 1 << 14  # voxels whose intermediate values fit the cache
PINHOLE = 3  # voxels in the largest hole that is taken for noise, not for the inside of a loop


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

    A position is an index into the whole mask times `spacing`. The mask's `pinholes` are filled.
    """

    def __init__(self, mask: np.ndarray, spacing: np.ndarray) -> None:
        self.ndim, self.shape, self.spacing = mask.ndim, mask.shape, spacing
        shadow = np.asarray(mask.any(axis=0))
        filled = [mask.any(axis=tuple(range(1, mask.ndim)))]
        filled += [shadow] if mask.ndim == 2 else [shadow.any(axis=1), shadow.any(axis=0)]
        box = tuple(slice(at[0], at[-1] + 1) for at in map(np.flatnonzero, filled))
        self._origin = np.array([side.start - 1 for side in box])

        padded = np.zeros([side.stop - side.start + 2 for side in box], bool)
        self.cropped = padded[(slice(1, -1),) * mask.ndim]  # shares its memory with the states: read it before `grow`
        np.not_equal(mask[box], 0, out=self.cropped)
        self._strides = np.array(padded.strides)
        self.voxels = np.flatnonzero(padded)
        self._state = padded.ravel().view(np.uint8)
        # Steps through faces come first, and of those the shortest.
        steps = sorted(product((-1, 0, 1), repeat=mask.ndim), key=lambda s: (np.abs(s).sum(), np.abs(s) @ spacing))
        self._steps = np.array(steps[1:])
        self._offsets = self._steps @ self._strides
        self._faces = self._offsets[: 2 * mask.ndim]

        rim = np.concatenate([voxels + offset for voxels, offset in zip(self._exposed(), self._faces)])
        tunnels = self._fill_tunnels(rim) if mask.ndim == 3 else rim[:0]
        self.pinholes = np.union1d(tunnels, self._fill_holes(rim[self._state[rim] == OUTSIDE]))
        self.voxels = np.insert(self.voxels, np.searchsorted(self.voxels, self.pinholes), self.pinholes)

    def _exposed(self) -> list[np.ndarray]:
        """For each face, the voxels that have background behind it."""
        return [self.voxels[self._state[self.voxels + offset] == OUTSIDE] for offset in self._faces]

    def _open_faces(self, voxels: np.ndarray) -> np.ndarray:
        count = np.zeros(len(voxels), np.uint8)
        for offset in self._faces:
            count += self._state.take(voxels + offset, mode="clip") == OUTSIDE
        return count

    def _fill_tunnels(self, rim: np.ndarray) -> np.ndarray:
        """Closes tunnels a voxel wide, which bumps leave. Four walls touch already, so this joins nothing."""
        filled = []
        for _ in range(PINHOLE):
            filled.append(rim[self._open_faces(rim) <= 2])
            self._state[filled[-1]] = FREE
            rim = np.unique(filled[-1][:, None] + self._faces)
            rim = rim[self._state[rim] == OUTSIDE]
        return np.concatenate(filled)

    def _fill_holes(self, rim: np.ndarray) -> np.ndarray:
        """Closes pinholes. They are all `rim`: they touch no background that does not itself touch the mask."""
        self._state[rim] = MARKED
        tight = np.unique(rim[self._open_faces(rim) == 0])
        self._state[rim] = OUTSIDE
        self._state[tight] = MARKED
        leaks = self._open_faces(tight)
        self._state[tight] = OUTSIDE
        links = self.links(tight)
        hole = label_components(len(tight), links[:, np.isin(tight[links[1]] - tight[links[0]], self._faces)])
        filled = tight[((np.bincount(hole) <= PINHOLE) & (np.bincount(hole, leaks) == 0))[hole]]
        self._state[filled] = FREE
        return filled

    def voxels_of(self, part: np.ndarray) -> np.ndarray:
        """The voxels that are set in an array shaped like `cropped`."""
        return (np.stack(np.unravel_index(np.flatnonzero(part), part.shape), -1) + 1) @ self._strides

    def positions(self, voxels: np.ndarray) -> np.ndarray:
        """(n, ndim), laid out axis by axis."""
        positions = np.empty((self.ndim, len(voxels)))
        for start in range(0, len(voxels), BATCH):
            rest = voxels[start : start + BATCH]
            for axis, stride in enumerate(self._strides):
                index = rest // stride
                rest = rest - index * stride
                positions[axis, start : start + BATCH] = (index + self._origin[axis]) * self.spacing[axis]
        return positions.T

    def surrounded(self, voxels: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """Whether there is mask at that distance from each voxel along every axis: a quick hint of its depth."""
        inside = np.ones(len(voxels), bool)
        for stride, step in zip(self._strides, self.spacing):
            jump = np.ceil(distance / step).astype(np.intp) * stride
            for probe in (voxels - jump, voxels + jump):
                inside &= self._state.take(probe, mode="clip") != OUTSIDE
        return inside

    def depth(self, positions: np.ndarray, slack: float = 0) -> np.ndarray:
        """The distance to the mask's surface: the radius of the largest ball that fits there, or `slack` times more."""
        return self._surface.query(positions, eps=slack)[0]

    @cached_property
    def _surface(self) -> KDTree:
        exposed = self._exposed()
        faces, start = np.empty((sum(map(len, exposed)), self.ndim)), 0
        for step, voxels in zip(self._steps, exposed):
            np.add(self.positions(voxels), step * self.spacing / 2, out=faces[start : start + len(voxels)])
            start += len(voxels)
        return KDTree(faces, leafsize=128, balanced_tree=False, compact_nodes=False)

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
        cells = self._flood(Cells(seeds, np.arange(len(seeds))), np.s_[:], len(self._faces))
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
