"""The figures that describe a whole image, or each region of it."""

import numpy as np

from vesselflow.measuring.curves import Centrelines
from vesselflow.measuring.grid import label_components
from vesselflow.measuring.junctions import Nodes
from vesselflow.measuring.tables import Frame, Table, tortuosity

SMALLEST_BOX = 4  # voxels of the coarsest axis; below that every centreline is a line


def zone_figures(
    lines: Centrelines, nodes: Nodes, frame: Frame, zone: np.ndarray, voxels: np.ndarray, vessel_voxels: np.ndarray
) -> Table:
    """A row for each zone of the image, given each centreline point's `zone` and each zone's counts of voxels."""
    paths, count, voxel_size = lines.paths, len(voxels), frame.spacing.prod()

    def total(where: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(where, weights, count)

    def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return np.divide(above, below, out=np.zeros(count), where=below > 0)

    node_zone = zone[nodes.point]
    kinds = {f"{kind}s": total(node_zone[nodes.kind == kind]) for kind in ("bifurcation", "crossing", "end")}

    # The graph of all centreline points, in which a node is one vertex, cut wherever it leaves a zone.
    vertex = np.arange(len(zone))
    vertex[paths.tips] = len(zone) + nodes.of_arm
    vertex_zone = np.concatenate([zone, node_zone])
    inside = np.flatnonzero((paths.path[:-1] == paths.path[1:]) & (zone[:-1] == zone[1:]))
    component = label_components(len(vertex_zone), np.stack([vertex[inside], vertex[inside + 1]]))
    used = np.bincount(vertex, minlength=len(vertex_zone)) > 0
    component_zone = np.full(len(component), -1)
    component_zone[component[used]] = vertex_zone[used]
    components = total(component_zone[component_zone >= 0])

    length = total(zone, paths.steps)
    open_steps = np.where(paths.chords[paths.path] > 0, paths.steps, 0)
    chord_shares = open_steps / np.nan_to_num(tortuosity(paths), nan=1)[paths.path]
    by_zone = np.split(paths.positions[np.argsort(zone, kind="stable")], np.cumsum(total(zone))[:-1])
    smallest = SMALLEST_BOX * frame.relative_spacing.max()
    return {
        "segments": total(zone[paths.middle]),
        "junctions": kinds["bifurcations"] + kinds["crossings"],
        **kinds,
        "loops": total(zone[inside]) - total(vertex_zone[used]) + components,
        "components": components,
        "length": length * frame.scale,
        frame.size_column: vessel_voxels * voxel_size,
        "density": vessel_voxels / voxels,
        "length_density": length * frame.scale / (voxels * voxel_size),
        "calibre_mean": 2 * frame.scale * ratio(total(zone, paths.steps * lines.radius), length),
        "tortuosity_mean": ratio(total(zone, open_steps), total(zone, chord_shares)),
        "fractal_dimension": np.array([box_dimension(points, smallest) for points in by_zone]),
    }


def box_dimension(points: np.ndarray, smallest: float) -> float:
    """The slope of log(boxes that hold a point) over log(1 / side), or 0 if the points span too few sides.

    The bounding cube is halved again and again, so that a straight line always fills whole boxes.
    """
    columns = np.ascontiguousarray(points.T)
    extent = np.ptp(columns, axis=1).max() if len(points) else 0
    if extent < 8 * smallest:
        return 0.0
    finest = int(np.log2(extent / smallest))
    boxes = ((columns - columns.min(axis=1, keepdims=True)) * (2**finest / extent)).astype(np.intp)
    boxes, shape, counts = np.minimum(boxes, 2**finest - 1), (2**finest,) * len(columns), []
    for _ in range(finest - 1):  # down to four boxes a side
        keys = np.sort(np.ravel_multi_index(tuple(boxes), shape))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        counts.append(len(keys))
        boxes = np.array(np.unravel_index(keys, shape)) // 2
    return float(-np.polyfit(np.arange(len(counts)), np.log2(counts), 1)[0])
