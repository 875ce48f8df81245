"""From a mask to its tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import minimum_filter

from vesselflow.errors import InputError
from vesselflow.measuring.curves import Centrelines, fit_centrelines
from vesselflow.measuring.figures import zone_figures
from vesselflow.measuring.grid import Grid
from vesselflow.measuring.junctions import Nodes, find_nodes
from vesselflow.measuring.paths import Paths
from vesselflow.measuring.skeleton import find_skeleton
from vesselflow.measuring.tables import Frame, Table, node_table, point_table, segment_table, table_rows
from vesselflow.measuring.topology import build_network

if TYPE_CHECKING:
    import networkx

WIDEST = {2: 512, 3: 128}  # voxels; thinning takes a pass over the image for each layer of the widest part


@dataclass(frozen=True)
class Measurements:
    """What `measure` found. A table maps column names to arrays, as `pandas.DataFrame` takes it.

    `centrelines` has a row for each point, in order along each segment: `segment`, `x`, `y`, `z`, `radius`.
    """

    summary: dict[str, Any]
    segments: Table
    nodes: Table
    regions: Table | None
    centrelines: Table
    _shape: tuple[int, ...]
    _grid: Grid | None
    _lines: Centrelines
    _frame: Frame

    @property
    def space(self) -> str:
        """The convention of x, y and z. ITK and its viewers lay out an image that has no position along LPS."""
        return "LPS" if self._frame.affine is None else "RAS"

    def radius_map(self) -> np.ndarray:
        """A float32 array of the mask's shape: the radius of the vessel at each of its voxels, and 0 outside."""
        radius = np.zeros(self._shape, np.float32)
        if (grid := self._grid) is not None:
            values = self._lines.mask_radius * self._frame.scale
            for voxels, value in ((self._lines.mask_voxels, values), (grid.pinholes, 0)):
                radius[tuple(np.rint(grid.positions(voxels) / grid.spacing).astype(np.intp).T)] = value
        return radius

    @cached_property
    def graph(self) -> "networkx.MultiGraph":
        """Nodes and segments with their columns as attributes. An edge's key is its segment's number."""
        import networkx

        graph = networkx.MultiGraph(unit=self.summary["unit"])
        graph.add_nodes_from((row.pop("node"), row) for row in table_rows(self.nodes))
        graph.add_edges_from(
            (row.pop("start_node"), row.pop("end_node"), row["segment"], row) for row in table_rows(self.segments)
        )
        return graph


def measure(
    mask: np.ndarray,
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
    affine: np.ndarray | None = None,
    regions: np.ndarray | None = None,
) -> Measurements:
    """Measures the vessels of a (y, x) or (z, y, x) mask, in which whatever is not 0 is vessel.

    `spacing` follows the array's axes and is in `unit`, by default mm; without it everything is in px. `affine` takes
    the voxel index (x, y, z, 1) to RAS, in which positions are given; without it they are index times spacing.
    `regions` is a map of whole numbers of the mask's shape, where 0 is no region.
    """
    mask = np.asarray(mask)
    unit = "px" if spacing is None else unit or "mm"
    frame = Frame(np.ones(mask.ndim) if spacing is None else np.array(spacing, float), affine)
    _check(mask, frame.spacing)
    counted = None if regions is None else _count_labels(regions, mask.shape)

    grid = Grid(mask, frame.relative_spacing) if mask.any() else None
    lines, nodes = _nothing(mask.ndim) if grid is None else _trace_vessels(grid)
    paths = lines.paths
    everywhere, vessel = np.zeros(len(paths.path), np.intp), np.array([np.count_nonzero(mask)])
    summary = table_rows(zone_figures(lines, nodes, frame, everywhere, np.array([mask.size]), vessel))[0]
    tables = [segment_table(lines, nodes, frame), node_table(nodes, frame)]

    if regions is not None and counted is not None:
        labels, sizes = counted
        nearest = np.clip(np.rint(frame.indices(paths.positions)), 0, np.array(mask.shape) - 1).astype(np.intp)
        zone = np.searchsorted(labels, regions[tuple(nearest.T)])
        vessel = np.bincount(np.searchsorted(labels, regions[mask != 0]), minlength=len(labels))
        columns = {"region": labels, f"region_{frame.size_column}": sizes * frame.spacing.prod()}
        columns |= zone_figures(lines, nodes, frame, zone, sizes, vessel)
        tables[0]["region"] = labels[zone[paths.middle]]
        tables[1]["region"] = labels[zone[nodes.point]]
        tables.append({name: values[labels != 0] for name, values in columns.items()})

    segments, node_columns, *by_region = (
        table | {"unit": np.full(len(table[next(iter(table))]), unit)} for table in tables
    )
    return Measurements(
        {"unit": unit, **summary},
        segments,
        node_columns,
        by_region[0] if by_region else None,
        point_table(lines, frame),
        mask.shape,
        grid,
        lines,
        frame,
    )


def _check(mask: np.ndarray, spacing: np.ndarray) -> None:
    if mask.ndim not in (2, 3) or not mask.size:
        raise InputError(f"The mask has shape {mask.shape}; give a (y, x) picture or a (z, y, x) volume.")
    if spacing.shape != (mask.ndim,) or not (np.isfinite(spacing) & (spacing > 0)).all():
        raise InputError(f"The spacing is {spacing.tolist()}; give {mask.ndim} positive numbers, one for each axis.")
    if mask.dtype != bool and np.count_nonzero(mask == (mask.max() or mask.min())) not in (
        np.count_nonzero(mask),
        mask.size,
    ):
        raise InputError("The mask has values other than 0 and one for vessel; threshold or segment the image first.")
    widest = WIDEST[mask.ndim]
    sample = mask[(slice(None, None, widest // 16),) * mask.ndim] != 0
    if minimum_filter(sample, 17, mode="constant").any():
        raise InputError(f"The mask has a solid part over {widest} voxels wide, which is no vessel; is it inverted?")


def _count_labels(regions: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values of a label map, and the number of voxels of each."""
    if regions.shape != shape:
        raise InputError(f"The label map has shape {regions.shape} and the mask {shape}; put both on the same grid.")
    flat = regions.ravel()
    runs = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))  # far fewer to sort than voxels
    labels, label_of_run = np.unique(flat[runs], return_inverse=True)
    if not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise InputError("The label map holds values that are not whole numbers; give one number for each region.")
    return labels.astype(np.int64), np.bincount(label_of_run, np.diff(runs, append=len(flat)))


def _trace_vessels(grid: Grid) -> tuple[Centrelines, Nodes]:
    network = build_network(find_skeleton(grid))
    lines = fit_centrelines(network)
    return lines, find_nodes(network, lines.paths, lines.radius)


def _nothing(ndim: int) -> tuple[Centrelines, Nodes]:
    numbers, values, positions = np.zeros(0, np.intp), np.zeros(0), np.zeros((0, ndim))
    lines = Centrelines(Paths(positions, numbers), values, values, numbers, values)
    return lines, Nodes(numbers, numbers, np.zeros(0, str), numbers, positions, values, np.zeros((0, 3)))
