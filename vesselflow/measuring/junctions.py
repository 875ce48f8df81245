"""The nodes of the finished graph: their kinds and their angles."""

from dataclasses import dataclass

import numpy as np

from vesselflow.measuring.grid import dot, least_of_each
from vesselflow.measuring.paths import Paths
from vesselflow.measuring.topology import Network

STRAIGHT_ON = np.radians(120)  # least angle between two arms of a vessel that passes through a crossing


@dataclass(frozen=True)
class Nodes:
    """One entry for each node, except `of_arm`, which gives the node that each arm of the centrelines leaves."""

    of_arm: np.ndarray
    point: np.ndarray  # of the centrelines
    kind: np.ndarray
    degree: np.ndarray
    positions: np.ndarray
    radius: np.ndarray
    angles: np.ndarray  # (nodes, 3): least, median and greatest angle between two arms, in degrees; NaN at an end


def find_nodes(network: Network, paths: Paths, radius: np.ndarray) -> Nodes:
    """`paths` and `radius` are the smooth centrelines of `network`."""
    arms = np.arange(2 * paths.count)
    # A speck is a single point of the network, yet its segment has two ends.
    keys = np.where(network.arm_degrees <= 1, len(network.voxels) + arms, network.arm_points)
    _, some_arm, of_arm, degree = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    node_radius = np.zeros(len(degree))
    np.maximum.at(node_radius, of_arm, radius[paths.tips])

    first, second = _pairs_of_arms(of_arm, degree)
    directions = paths.headings(arms, network.arm_radii)[1]
    between = np.arccos(np.clip(dot(directions[first], directions[second]), -1, 1))

    ranked = np.degrees(between[np.lexsort((between, of_arm[first]))])
    pair_counts = degree * (degree - 1)
    junctions = degree > 2
    starts, counts = (np.cumsum(pair_counts) - pair_counts)[junctions], pair_counts[junctions]
    angles = np.full((len(degree), 3), np.nan)
    median = (ranked[starts + counts // 2 - 1] + ranked[starts + counts // 2]) / 2
    angles[junctions] = np.stack([ranked[starts], median, ranked[starts + counts - 1]], -1)

    # At a crossing, at least four arms and the arms most nearly opposite to them choose each other.
    best = least_of_each(first, -between)
    best = best[between[best] > STRAIGHT_ON]
    partner = np.full(len(arms), -1)
    partner[first[best]] = second[best]
    passing = np.bincount(of_arm, (partner >= 0) & (partner[partner] == arms))
    kind = np.select([degree == 1, degree == 2, passing >= 4], ["end", "ring", "crossing"], "bifurcation")
    point = paths.tips[some_arm]
    return Nodes(of_arm, point, kind, degree, paths.positions[point], node_radius, angles)


def _pairs_of_arms(of_arm: np.ndarray, degree: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every ordered pair of different arms that leave the same node."""
    order, counts = np.argsort(of_arm), degree[of_arm]
    first = np.repeat(np.arange(len(of_arm)), counts)
    rank = np.arange(len(first)) - (np.cumsum(counts) - counts)[first]
    second = order[(np.cumsum(degree) - degree)[of_arm[first]] + rank]
    return first[first != second], second[first != second]
