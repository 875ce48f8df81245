"""From a skeleton's voxels to a graph of vessels: spurs go, and what is one junction becomes one node."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vesselflow.measuring.grid import dot, label_components, least_of_each, norm, normalised
from vesselflow.measuring.paths import trace
from vesselflow.measuring.skeleton import Skeleton, spur_length

CROSSING_BEND = np.radians(35)  # most that a vessel may turn on either side of a crossing
SHALLOWEST_CROSSING = np.radians(20)
TIDYING_ROUNDS = 10


@dataclass
class Network:
    """Points of a skeleton and their links, traced into `paths`; `points` numbers the points along those."""

    skeleton: Skeleton
    voxels: np.ndarray
    positions: np.ndarray
    links: np.ndarray
    _girth: np.ndarray  # NaN until it is asked for

    def __post_init__(self) -> None:
        self.points, self.paths = trace(self.positions, self.links)
        self.arm_points = self.points[self.paths.tips]
        self.arm_degrees = np.bincount(self.links.ravel(), minlength=len(self.voxels))[self.arm_points]

    def girth(self, points: np.ndarray) -> np.ndarray:
        wanted = np.zeros(len(self.voxels), bool)
        wanted[points] = True
        if (wanted := wanted & np.isnan(self._girth)).any():
            self._girth[wanted] = self.skeleton.girth(self.positions[wanted])
        return self._girth[points]

    @cached_property
    def arm_radii(self) -> np.ndarray:
        """The radius of the junction that each arm leaves; 0 where it leaves none."""
        radii = np.zeros(len(self.arm_points))
        radii[self.arm_degrees > 2] = self.girth(self.arm_points[self.arm_degrees > 2])
        return radii

    def without(self, dropped: np.ndarray, fused: np.ndarray) -> "Network":
        """Takes the `dropped` paths away, and draws each of the `fused` ones together into one point."""
        path, count = self.paths.path, len(self.voxels)
        pairs, pair_path = np.stack([self.points[:-1], self.points[1:]]), path[1:]
        linked = path[:-1] == pair_path
        group = label_components(count, pairs[:, linked & fused[pair_path]])
        links = np.sort(group[pairs[:, linked & ~dropped[pair_path]]], axis=0)
        keys = np.sort((links[0] * count + links[1])[links[0] != links[1]])
        links = np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], count))

        sizes = np.bincount(group)
        positions = np.stack([np.bincount(group, axis) / sizes for axis in self.positions.T], -1)
        chosen = np.empty(len(sizes), np.intp)
        chosen[group] = np.arange(count)
        members = np.flatnonzero(sizes[group] > 1)
        central = members[least_of_each(group[members], norm(self.positions[members] - positions[group[members]]))]
        chosen[group[central]] = central

        kept = np.zeros(len(sizes), bool)
        kept[group[self.points[~dropped[path]]]] = kept[group[self.arm_points[self.arm_degrees > 1]]] = True
        chosen, links = chosen[kept], (np.cumsum(kept) - 1)[links]
        return Network(self.skeleton, self.voxels[chosen], positions[kept], links, self._girth[chosen])


def build_network(skeleton: Skeleton) -> Network:
    unknown = np.full(len(skeleton.voxels), np.nan)
    network = Network(skeleton, skeleton.voxels, skeleton.positions, skeleton.links, unknown)
    for _ in range(TIDYING_ROUNDS):
        spurs = _spurs(network)
        knots = _knots(network, spurs)
        if not (spurs.any() or knots.any()):
            break
        network = network.without(spurs, knots)
    crossings = _crossings(network)
    return network.without(np.zeros_like(crossings), crossings) if crossings.any() else network


def _spurs(network: Network) -> np.ndarray:
    """Paths from a junction to a free end that hardly leave the vessel."""
    paths, degrees = network.paths, network.arm_degrees
    skeleton, lengths = network.skeleton, np.tile(paths.lengths, 2)
    # A flat vessel has spurs longer than its depth, but those are as wide as they are long.
    own_reach = paths.total(skeleton.reach[np.searchsorted(skeleton.voxels, network.voxels[network.points])])
    girth = np.maximum(network.arm_radii, np.tile(own_reach / paths.sizes, 2))
    limit = spur_length(girth, np.tile(paths.lengths / (paths.sizes - 1), 2))
    short = (np.tile(paths.chords, 2) < limit) & (lengths < 2 * limit)
    arms = np.flatnonzero((degrees > 2) & (np.roll(degrees, paths.count) == 1) & short)
    # A junction keeps its two longest arms, or round after round would wear a vessel down from its tip.
    arms = arms[np.lexsort((lengths[arms], network.arm_points[arms]))]
    junctions = network.arm_points[arms]
    rank = np.arange(len(arms)) - np.searchsorted(junctions, junctions)
    spurs = np.zeros(paths.count, bool)
    spurs[arms[rank < degrees[arms] - 2] % paths.count] = True
    return spurs


def _knots(network: Network, spurs: np.ndarray) -> np.ndarray:
    """Paths that stay inside a junction, and rings too small to go round a hole."""
    paths = network.paths
    start, end = network.arm_points.reshape(2, -1)
    radius = network.arm_radii.reshape(2, -1).max(axis=0)
    # Counted without spurs, since a row of bumps would otherwise draw a whole vessel into one point.
    degrees = np.bincount(network.arm_points, np.tile(~spurs, 2))
    between_junctions = (degrees[start] > 2) & (degrees[end] > 2)
    inside = between_junctions & ((paths.sizes <= 3) | (paths.lengths < radius))
    tiny_ring = (start == end) & (degrees[start] > 1) & (paths.sizes > 2) & (paths.sizes <= 6)
    return inside | tiny_ring


def _crossings(network: Network) -> np.ndarray:
    """Paths between two forks that are really the overlap of two vessels, each of which carries straight on."""
    paths, arm_points = network.paths, network.arm_points
    start, end = arm_points.reshape(2, -1)
    bridges = np.flatnonzero((network.arm_degrees.reshape(2, -1) == 3).all(axis=0) & (start != end))

    own = np.stack([bridges, bridges + paths.count], -1)
    order = np.argsort(arm_points)
    arms = order[np.searchsorted(arm_points[order], arm_points[own])[..., None] + np.arange(3)]
    arms = arms[arms != own[..., None]].reshape(-1, 2, 2)  # bridge, fork, outer arm
    anchors, directions = paths.headings(arms, network.arm_radii[arms])

    def straightness(partners: list[int]) -> np.ndarray:
        across = normalised(anchors[:, 1, partners] - anchors[:, 0])
        return np.minimum(-dot(directions[:, 0], across), dot(directions[:, 1, partners], across)).min(axis=1)

    straight = np.maximum(straightness([0, 1]), straightness([1, 0]))
    # The shallower the angle, the longer two vessels overlap.
    angle = np.arccos(np.clip(dot(directions[:, :, 0], directions[:, :, 1]), -1, 1)).min(axis=1)
    overlap = network.arm_radii[own].sum(axis=1) / np.tan(np.clip(angle, SHALLOWEST_CROSSING, np.pi / 2) / 2)
    bridges = bridges[(straight > np.cos(CROSSING_BEND)) & (paths.lengths[bridges] < overlap + 3)]

    # A fork belongs to one crossing at most: that with the shortest bridge.
    forks, claims = np.concatenate([start[bridges], end[bridges]]), np.tile(bridges, 2)
    return np.bincount(claims[least_of_each(forks, paths.lengths[claims])], minlength=paths.count) == 2
