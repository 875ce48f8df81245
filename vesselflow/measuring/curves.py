"""Smooth centrelines and radii.

Each point of the network owns a thin slice of its vessel. The slices' centroids trace the axis to a fraction of a
voxel, wherever the thinning happened to run, and their volume per length is the cross-section, whatever the spacing.
"""

from dataclasses import dataclass

import numpy as np

from vesselflow.measuring.grid import Grid, dot, norm, normalised
from vesselflow.measuring.paths import Paths
from vesselflow.measuring.tips import cross_section, find_tips
from vesselflow.measuring.topology import Network

HOOK = 1.5  # length over which thinning veers towards a corner, for each unit of depth that it loses
THINNEST_SLICE = 0.25  # guards divisions where a curve stalls
TRACE = 1e-3


@dataclass(frozen=True)
class Centrelines:
    """A path for each segment from node to node, with a `radius` at each point and a volume for each path.

    `mask_radius` is the radius of the vessel to which each of `mask_voxels` belongs.
    """

    paths: Paths
    radius: np.ndarray
    volumes: np.ndarray
    mask_voxels: np.ndarray
    mask_radius: np.ndarray


class _Window:
    """Sliding sums over `half` points to each side, which stop at the ends of each path."""

    def __init__(self, paths: Paths, half: np.ndarray) -> None:
        index, path = np.arange(len(paths.path)), paths.path
        self._start = np.maximum(index - half[path], paths.first[path])
        self._stop = np.minimum(index + half[path], paths.last[path]) + 1
        self._index = (index - paths.first[path]).astype(float)

    def sum(self, values: np.ndarray) -> np.ndarray:
        running = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
        np.cumsum(values, axis=-1, out=running[..., 1:])
        return running.take(self._stop, axis=-1) - running.take(self._start, axis=-1)

    def line(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Value and slope of a line fitted to (ndim, n) values. Unlike a mean, it does not pull a path's ends in."""
        index, total = self._index, self.sum(weights)
        centre, mean = self.sum(weights * index) / total, self.sum(weights * values) / total
        variance = self.sum(weights * index**2) / total - centre**2
        covariance = self.sum(weights * index * values) / total - centre * mean
        slope = covariance / np.where(self._stop - self._start > 1, variance, np.inf)
        return mean + slope * (index - centre), slope


def fit_centrelines(network: Network) -> Centrelines:
    grid, paths, points = network.skeleton.grid, network.paths, network.points
    free = network.arm_degrees <= 1
    girth = network.girth(points[paths.middle])
    hooks = np.zeros(len(free))
    hooks[free] = HOOK * np.maximum(np.tile(girth, 2)[free] - grid.depth(paths.positions[paths.tips[free]]), 0)
    seeded = np.flatnonzero(_within(paths, *_inner_range(paths, hooks)))
    uses = np.bincount(points[seeded], minlength=len(network.voxels))
    cells = grid.grow(network.voxels[uses > 0])
    cell = (np.cumsum(uses > 0) - 1)[points[seeded]]
    shares = np.bincount(cells.owners)[cell] / uses[points[seeded]]  # a junction's own cell goes to all its paths
    volumes = np.bincount(paths.path[seeded], shares) * grid.spacing.prod()

    # A trunk is a path without its stretches in junctions and near tips, where slices are no true cross-sections.
    low, high = _inner_range(paths, np.where(free, hooks + np.tile(girth, 2), network.arm_radii))
    in_trunk = _within(paths, low, high)
    rough = Paths(paths.positions[in_trunk], paths.path[in_trunk])
    point_of_cell = np.empty(cell.max() + 1, np.intp)
    point_of_cell[cell] = seeded
    owner = point_of_cell[cells.owners]
    nearest = (np.cumsum(in_trunk) - 1)[np.clip(np.arange(len(points)), low[paths.path], high[paths.path])][owner]
    mask_positions = grid.positions(cells.voxels).T
    trunks, radius = _fit_trunks(grid, rough, mask_positions, nearest, in_trunk[owner])
    roomy = (rough.sizes > 2)[rough.path]  # fewer slices say nothing about a cross-section
    radius = np.where(roomy, radius, girth[rough.path])
    trunks = Paths(np.where(roomy[:, None], trunks.positions, rough.positions), rough.path)

    nodes, arms = paths.positions[paths.tips], np.flatnonzero(free)
    start, tip_radius = trunks.positions[trunks.tips[arms]], radius[trunks.tips[arms]]
    chord = nodes[arms] - np.roll(nodes, paths.count, axis=0)[arms]
    heading = np.where(roomy[trunks.tips[arms], None], start - trunks.along(arms, 2 * tip_radius + 2), chord)
    tip_of_slice = np.full(len(radius), -1)
    tip_of_slice[trunks.tips[arms]] = np.arange(len(arms))
    tip = tip_of_slice[nearest]
    nodes[arms] = find_tips(grid, start, normalised(heading), tip_radius, mask_positions[:, tip >= 0].T, tip[tip >= 0])
    return Centrelines(*_joined(trunks, radius, nodes), volumes, cells.voxels, radius.astype(np.float32)[nearest])


def _joined(trunks: Paths, radius: np.ndarray, nodes: np.ndarray) -> tuple[Paths, np.ndarray]:
    """Trunks with each arm's node added at its end, and their radii."""
    path = np.repeat(np.arange(trunks.count), trunks.sizes + 2)
    whole, whole_radius = Paths(np.empty((len(path), nodes.shape[1])), path), np.empty(len(path))
    inner = _within(whole, whole.first + 1, whole.last - 1)
    whole.positions[inner], whole.positions[whole.tips] = trunks.positions, nodes
    whole_radius[inner], whole_radius[whole.tips] = radius, radius[trunks.tips]
    return whole, whole_radius


def _within(paths: Paths, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    index = np.arange(len(paths.path))
    return (index >= low[paths.path]) & (index <= high[paths.path])


def _inner_range(paths: Paths, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last point of each path beyond its arms' margins. The middle third always stays."""
    before, after = np.minimum(margins.reshape(2, -1), paths.lengths / 3)
    low = np.searchsorted(paths.arc, paths.arc[paths.first] + before - 1e-6)
    high = np.searchsorted(paths.arc, paths.arc[paths.last] - after + 1e-6) - 1
    return np.minimum(low, high), high


def _radius(section: np.ndarray, ndim: int) -> np.ndarray:
    return (section / cross_section(np.ones(1), ndim)) ** (1 / (ndim - 1))


def _fit_trunks(
    grid: Grid, rough: Paths, voxels: np.ndarray, nearest: np.ndarray, beside: np.ndarray
) -> tuple[Paths, np.ndarray]:
    """Smooth curves through the middle of the mask, and the radius at each of their points.

    Each of the (ndim, n) voxel positions has a `nearest` point of the `rough` trunks, and lies `beside` it or beyond.
    """
    count, even = len(rough.path), np.ones(len(rough.path))

    def slices(index: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centroids and volumes. A trace of the rough point keeps an empty slice defined."""
        index = np.where(counted, index, count)
        sizes = np.bincount(index, minlength=count + 1)[:count] + TRACE
        sums = np.stack([np.bincount(index, axis, count + 1)[:count] for axis in voxels]) + TRACE * rough.positions.T
        return sums / sizes, sizes * grid.spacing.prod()

    centroids, volume = slices(nearest, beside)
    step = np.maximum(rough.lengths / np.maximum(rough.sizes - 1, 1), 1)
    # The window must span a vessel's width, and the stairs that the coarsest axis makes.
    span = np.maximum(1.25 * _radius(rough.total(volume) / rough.sizes / step, grid.ndim), 2 * grid.spacing.max())
    window = _Window(rough, np.maximum(np.rint(span / step), 3).astype(np.intp))

    # Cells follow the grid's axes. Cut the vessel again, square to a first curve.
    curve, slope = window.line(window.line(centroids, volume)[0], even)
    slope /= np.maximum(norm(slope.T), THINNEST_SLICE) ** 2
    place = (np.arange(count) - dot(curve.T, slope.T))[nearest]
    for axis, rate in zip(voxels, slope):
        place += axis * rate[nearest]
    place = np.floor(place + 0.5).astype(np.intp)
    on_trunk = (place >= rough.first[rough.path][nearest]) & (place <= rough.last[rough.path][nearest])
    centroids, volume = slices(place, on_trunk)

    curve, slope = window.line(window.line(centroids, volume)[0], even)
    curve += 2 * (curve - window.line(curve, even)[0])  # each of the two passes cut corners as much as a third does
    thickness = np.maximum(norm(slope.T), THINNEST_SLICE)
    section = window.sum(window.sum(volume)) / window.sum(window.sum(thickness))
    return Paths(np.ascontiguousarray(curve.T), rough.path), _radius(section, grid.ndim)
