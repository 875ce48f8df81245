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
NEIGHBOURHOOD = 32  # skeleton voxels that tell how wide a vessel is around a point


def spur_length(girth: np.ndarray) -> np.ndarray:
    """How far from the axis, in units of the finest spacing, a bump may reach before it counts as a branch."""
    return 2 * girth + 2


class Skeleton:
    """Sorted `voxels` of a grid, with their `positions`, their `links` and the `cells` of the mask around them."""

    def __init__(self, grid: Grid, voxels: np.ndarray) -> None:
        self.grid, self.voxels = grid, voxels
        self.positions = grid.positions(voxels)
        self.links = grid.links(voxels)
        self.cells = grid.grow(voxels)
        farthest = voxels.copy()
        farthest[self.cells.owners] = self.cells.voxels  # the last one written stays
        self._reach = norm(grid.positions(farthest) - self.positions)

    def girth(self, positions: np.ndarray) -> np.ndarray:
        """A rough radius of the vessel at points of the skeleton."""
        depth = self.grid.depth(positions)
        return depth if self.grid.ndim == 2 else np.maximum(depth, self._usual_reach(self._around(positions)))

    def _around(self, positions: np.ndarray) -> np.ndarray:
        return self._tree.query(positions, np.arange(min(NEIGHBOURHOOD, len(self.voxels))) + 1)[1]

    def _usual_reach(self, around: np.ndarray) -> np.ndarray:
        """In a flat vessel the skeleton can run along one edge, where the far edge says more than the near one."""
        return 0.75 * np.sort(self._reach[around])[:, around.shape[1] // 4]  # the farthest voxel lies in a corner

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.positions, balanced_tree=False)

    def missing(self) -> np.ndarray:
        """Voxels to add: the deepest of each piece that has none, and a way into each part that lies far off."""
        grid = self.grid
        bare = grid.unreached()
        seeds = bare[least_of_each(label_components(len(bare), grid.links(bare)), -grid.depth(grid.positions(bare)))]

        allowed = np.full(len(self.voxels), np.inf)
        suspects = np.flatnonzero(self._reach > spur_length(np.array(0.5)))
        allowed[suspects] = spur_length(grid.depth(self.positions[suspects]))
        suspects = np.flatnonzero(self._reach > allowed)
        if not len(suspects):
            return seeds

        # A far side is no lost branch if the vessel is about that wide all around, which a mere remnant cannot tell.
        around = self._around(self.positions[suspects])
        girth = np.maximum(grid.depth(self.positions[around[:, ::4]]).max(axis=1), self._usual_reach(around))
        pieces = label_components(len(self.voxels), self.links)
        remnant = 2 * np.bincount(pieces)[pieces[suspects]] < self._reach[suspects]
        lost = np.zeros(len(self.voxels), bool)
        lost[suspects] = remnant | (self._reach[suspects] > spur_length(girth))
        return np.concatenate([seeds, self._ways_beyond(allowed, lost)]) if lost.any() else seeds

    def _ways_beyond(self, allowed: np.ndarray, lost: np.ndarray) -> np.ndarray:
        """Ways along the middle of the mask into the parts that are farther than `allowed` from `lost` voxels."""
        grid, cells = self.grid, self.cells
        # A lost branch is shared among as many cells as it is wide, and must get one way only.
        involved = lost.copy()
        for _ in range(NEIGHBOURHOOD // 4):
            involved[self.links[:, involved[self.links].any(axis=0)]] = True
        members = np.flatnonzero(involved[cells.owners])
        members = members[np.argsort(cells.voxels[members])]
        voxels, owners = cells.voxels[members], cells.owners[members]
        positions = grid.positions(voxels)
        depth, distance = grid.depth(positions), norm(positions - self.positions[owners])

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
