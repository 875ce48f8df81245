"""The tables of segments, nodes and centreline points, in physical units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vesselflow.measuring.curves import Centrelines
from vesselflow.measuring.junctions import Nodes
from vesselflow.measuring.paths import Paths

Table = dict[str, np.ndarray]


@dataclass(frozen=True)
class Frame:
    """The link from positions to the world. They count in the finest spacing, so no unit changes the graph."""

    spacing: np.ndarray
    affine: np.ndarray | None

    @property
    def scale(self) -> float:
        return float(self.spacing.min())

    @property
    def relative_spacing(self) -> np.ndarray:
        return np.round(self.spacing / self.scale, 6)

    @property
    def size_column(self) -> str:
        return "area" if len(self.spacing) == 2 else "volume"

    def indices(self, positions: np.ndarray) -> np.ndarray:
        return positions / self.relative_spacing

    def world(self, positions: np.ndarray) -> Table:
        matrix = np.diag([*self.spacing[::-1], 1, 1][:4]) if self.affine is None else self.affine
        return dict(zip("xyz", matrix[:3, : len(self.spacing)] @ self.indices(positions).T[::-1] + matrix[:3, 3:]))


def table_rows(table: Table) -> list[dict[str, Any]]:
    """A dictionary of plain values for each row, without the cells that are NaN."""
    rows = zip(*(column.tolist() for column in table.values()))
    return [{name: value for name, value in zip(table, row) if value == value} for row in rows]


def tortuosity(paths: Paths) -> np.ndarray:
    """Length over the distance between the ends; NaN for a closed path, and 1 for a path of no length."""
    return np.divide(paths.lengths, paths.chords, out=np.where(paths.lengths > 0, np.nan, 1), where=paths.chords > 0)


def segment_table(lines: Centrelines, nodes: Nodes, frame: Frame) -> Table:
    paths, radius = lines.paths, lines.radius * frame.scale
    weights = paths.steps + np.roll(paths.steps, -1) + 1e-9  # the length that each point stands for, never none
    return {
        "segment": np.arange(paths.count),
        "start_node": nodes.of_arm[: paths.count],
        "end_node": nodes.of_arm[paths.count :],
        "length": paths.lengths * frame.scale,
        "radius_mean": paths.total(weights * radius) / paths.total(weights),
        "radius_min": np.minimum.reduceat(radius, paths.first),
        "radius_max": np.maximum.reduceat(radius, paths.first),
        "tortuosity": tortuosity(paths),
        frame.size_column: lines.volumes * frame.scale ** len(frame.spacing),
    }


def node_table(nodes: Nodes, frame: Frame) -> Table:
    return {
        "node": np.arange(len(nodes.kind)),
        "kind": nodes.kind,
        "degree": nodes.degree,
        **frame.world(nodes.positions),
        **dict(zip(("index_x", "index_y", "index_z"), frame.indices(nodes.positions).T[::-1])),
        "radius": nodes.radius * frame.scale,
        **dict(zip(("angle_min", "angle_median", "angle_max"), nodes.angles.T)),
    }


def point_table(lines: Centrelines, frame: Frame) -> Table:
    return {"segment": lines.paths.path, **frame.world(lines.paths.positions), "radius": lines.radius * frame.scale}
