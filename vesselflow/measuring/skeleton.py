"""scikit-image's skeleton, with the branches that it loses put back.

Its thinning eats a branch from the tip whenever that has been worn down to a ribbon two voxels wide, which befalls bars
of even width, tubes in thick slices and bands at 45 degrees. Connections and loops survive: only tips and whole pieces
go missing.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from vesselflow.measuring.grid import Grid, label_components, least_of_each, norm

RESTORING_ROUNDS = 8  # each gives a lost subtree one more generation of branches
NEIGHBOURS = 32  # skeleton voxels that tell how wide a vessel is around a point


def spur_length(girth: np.ndarray | float, step: np.ndarray | float = 1) -> np.ndarray:
    """How far from a vessel's axis a bump may reach before it is a branch; `step` is a voxel's length that way."""
    return 2 * np.add(girth, step)


class Skeleton:
    """Sorted `voxels` of a grid, with their `positions`, their `links` and the `cells` of the mask around them.

    A voxel's `reach` is the distance to the farthest part of its cell.
    """

    def __init__(self, grid: Grid, voxels: np.ndarray) -> None:
        self.grid, self.voxels = grid, voxels
        self.positions = grid.positions(voxels)
        self.links = grid.links(voxels)
        self.cells = grid.grow(voxels)
        farthest = voxels.copy()
        farthest[self.cells.owners] = self.cells.voxels  # the last one written stays
        self.reach = norm(grid.positions(farthest) - self.positions)

    def girth(self, positions: np.ndarray) -> np.ndarray:
        """A rough radius of the vessel at points of the skeleton."""
        depth = self.grid.depth(positions)
        if self.grid.ndim == 2:
            return depth
        # In a flat vessel the skeleton can run along one edge, where the far edge says more than the near one.
        reach = np.sort(self.reach[self._around(positions, NEIGHBOURS)])
        return np.maximum(depth, 0.75 * reach[:, reach.shape[1] // 4])  # less, as the farthest voxel lies in a corner

    def _around(self, positions: np.ndarray, count: int) -> np.ndarray:
        return self._tree.query(positions, np.arange(min(count, len(self.voxels))) + 1)[1]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.positions, balanced_tree=False)

    def missing(self) -> np.ndarray:
        """Voxels to add: the deepest of each piece that has none, and a way into each part that lies far off."""
        grid = self.grid
        bare = grid.unreached()
        seeds = bare[least_of_each(label_components(len(bare), grid.links(bare)), -grid.depth(grid.positions(bare)))]

        step = grid.spacing.max()
        allowed = np.full(len(self.voxels), np.inf)
        suspects = np.flatnonzero(self.reach > spur_length(0.5, step))
        suspects = suspects[~grid.surrounded(self.voxels[suspects], self.reach[suspects] / 2 - step)]
        allowed[suspects] = spur_length(grid.depth(self.positions[suspects]), step)
        suspects = np.flatnonzero(self.reach > allowed)
        if not len(suspects):
            return seeds

        # A far side is no lost branch if the vessel is about that wide all around, which a mere remnant cannot tell.
        around = self._around(self.positions[suspects], 2 * NEIGHBOURS)
        girth = np.maximum(
            grid.depth(self.positions[around[:, ::8]]).max(axis=1), np.median(self.reach[around], axis=1)
        )
        pieces = label_components(len(self.voxels), self.links)
        remnant = 2 * np.bincount(pieces)[pieces[suspects]] < self.reach[suspects]
        lost = np.zeros(len(self.voxels), bool)
        lost[suspects] = remnant | (self.reach[suspects] > spur_length(girth, step))
        return np.concatenate([seeds, self._ways_beyond(allowed, lost)]) if lost.any() else seeds

    def _ways_beyond(self, allowed: np.ndarray, lost: np.ndarray) -> np.ndarray:
        """Ways along the middle of the mask into the parts that are farther than `allowed` from `lost` voxels."""
        grid, cells = self.grid, self.cells
        # A lost branch is shared among as many cells as it is wide, and must get one way only.
        involved = lost.copy()
        for _ in range(4):
            involved[self.links[:, involved[self.links].any(axis=0)]] = True
        members = np.flatnonzero(involved[cells.owners])
        members = members[np.argsort(cells.voxels[members])]
        voxels, owners = cells.voxels[members], cells.owners[members]
        positions = grid.positions(voxels)
        depth, distance = grid.depth(positions, slack=0.5), norm(positions - self.positions[owners])

        far = np.flatnonzero(distance > allowed[owners])
        parts = label_components(len(far), grid.links(voxels[far]))
        kept = np.isin(parts, parts[lost[owners[far]]])
        far, parts = far[kept], parts[kept]
        tips = far[least_of_each(parts, -(distance + 2 * depth)[far])]  # the middle of a tip, not its corner

        first, second = grid.links(voxels, shortcuts=True)
        cost = norm(positions[first] - positions[second]) / (depth[first] + depth[second]) ** 2
        graph = coo_array((cost, (first, second)), shape=(len(voxels), len(voxels)))
        sources = np.flatnonzero(voxels == self.voxels[owners])
        previous = dijkstra(graph, directed=False, indices=sources, return_predecessors=True, min_only=True)[1]
        ways = [tips]
        while len(tips := previous[tips[previous[tips] >= 0]]):
            ways.append(tips)
        return voxels[np.concatenate(ways)]


def find_skeleton(grid: Grid) -> Skeleton:
    skeleton = Skeleton(grid, grid.voxels_of(skeletonize(grid.cropped)))
    for _ in range(RESTORING_ROUNDS):
        if not len(missing := skeleton.missing()):
            break
        voxels = np.sort(np.concatenate([skeleton.voxels, missing]))
        skeleton = Skeleton(grid, voxels[np.diff(voxels, prepend=-1) > 0])
    return skeleton
