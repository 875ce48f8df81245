"""Many polylines in one array, so that each operation treats all of them at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from vesselflow.measuring.grid import label_components, norm, normalised

ARM_LENGTH = 6  # least length, in units of the finest spacing, over which a direction is taken


@dataclass(frozen=True)
class Paths:
    """`positions` (n, ndim) in order along the paths; `path` (n,) numbers them from 0, rising and without gaps.

    A path has two arms: arm p leaves the first point of path p, and arm p + count leaves its last point.
    """

    positions: np.ndarray
    path: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.path)

    @property
    def count(self) -> int:
        return len(self.sizes)

    @cached_property
    def last(self) -> np.ndarray:
        return np.cumsum(self.sizes) - 1

    @cached_property
    def first(self) -> np.ndarray:
        return self.last - self.sizes + 1

    @property
    def middle(self) -> np.ndarray:
        return (self.first + self.last) // 2

    @cached_property
    def tips(self) -> np.ndarray:
        """The point that each arm leaves."""
        return np.concatenate([self.first, self.last])

    @cached_property
    def steps(self) -> np.ndarray:
        """The distance from the point before; 0 at the first point of a path."""
        steps = norm(np.diff(self.positions, axis=0, prepend=self.positions[:1]))
        steps[self.first] = 0
        return steps

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.total(self.steps)

    @cached_property
    def chords(self) -> np.ndarray:
        return norm(self.positions[self.last] - self.positions[self.first])

    @cached_property
    def arc(self) -> np.ndarray:
        """Length along all paths laid end to end, with a gap of 1 between them."""
        return np.cumsum(self.steps) + self.path

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.path, values, self.count)

    def along(self, arms: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """The positions at a distance along some arms, or at their far end if they are shorter."""
        distance = np.minimum(distance, self.lengths[arms % self.count])
        arc = self.arc[self.tips[arms]] + np.where(arms < self.count, distance, -distance)
        return np.stack([np.interp(arc, self.arc, axis) for axis in self.positions.T], -1)

    def headings(self, arms: np.ndarray, radius: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A point on each arm and the arm's direction there, just outside a junction of the given radius."""
        lengths = self.lengths[arms % self.count]
        start = np.minimum(radius, lengths / 3)
        near, far = self.along(arms, start), self.along(arms, start + np.maximum(3 * radius, ARM_LENGTH))
        return (near + far) / 2, normalised(far - near)


def trace(positions: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, Paths]:
    """Cuts a graph into paths at every point that has not two links. Returns the paths' point numbers and the paths.

    A ring is cut at one of its points, and a point without links becomes a path from itself to itself.
    """
    count = len(positions)
    degree = np.bincount(links.ravel(), minlength=count)
    links = np.concatenate([links, np.tile(np.flatnonzero(degree == 0), (2, 1))], axis=1)
    cut = degree != 2
    for _ in range(2):  # the second time only if there are rings
        # Each link gets its own copy of a cut point, which leaves plain chains.
        at_cut = cut[links]
        points = np.concatenate([np.arange(count), links[at_cut]])
        chains = links.copy()
        chains[at_cut] = np.arange(count, len(points))
        chain = label_components(len(points), chains)
        heads = np.zeros(chain.max() + 1, np.intp)
        heads[chain] = np.arange(len(points))
        rings = heads[heads < count]
        if cut[rings].all():
            break
        cut[rings] = True

    # One search, from a root that is joined to the head of every chain, puts them all in order.
    root, heads = len(points), heads[heads >= count]
    rows, columns = np.concatenate([chains, [np.full(len(heads), root), heads]], axis=1)
    graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(root + 1, root + 1))
    order = breadth_first_order(graph, root, directed=False, return_predecessors=False)[1:]
    order = order[np.argsort(chain[order], kind="stable")]
    path = np.cumsum(np.diff(chain[order], prepend=-1) != 0) - 1
    return points[order], Paths(positions[points[order]], path)
