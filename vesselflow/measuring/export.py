"""Measurements as files: CSV tables, GraphML, and centrelines as VTK polydata."""

from pathlib import Path

import numpy as np

from vesselflow.io import atomic_path, write_table
from vesselflow.measuring.measurements import Measurements
from vesselflow.measuring.tables import table_rows


def write_measurements(folder: str | Path, name: str, measurements: Measurements) -> list[Path]:
    """Writes the tables as NAME_segments.csv and so on, NAME_graph.graphml and NAME_centrelines.vtk."""
    import networkx

    tables = {"segments": measurements.segments, "nodes": measurements.nodes, "regions": measurements.regions}
    written = [
        write_table(Path(folder, f"{name}_{kind}.csv"), table_rows(table), list(table))
        for kind, table in tables.items()
        if table is not None
    ]
    graph, centrelines = Path(folder, f"{name}_graph.graphml"), Path(folder, f"{name}_centrelines.vtk")
    with atomic_path(graph) as partial:
        networkx.write_graphml(measurements.graph, partial)
    with atomic_path(centrelines) as partial:
        partial.write_bytes(_polydata(measurements))
    return [*written, graph, centrelines]


def _polydata(measurements: Measurements) -> bytes:
    """Legacy VTK, binary and so big-endian, with a polyline for each segment. Slicer reads the space from the title."""
    points, segments = measurements.centrelines, measurements.segments
    sizes, count = np.bincount(points["segment"]), len(points["segment"])
    lines = np.insert(np.arange(count), np.cumsum(sizes) - sizes, sizes)

    def block(header: str, values: np.ndarray, dtype: str) -> bytes:
        return f"{header}\n".encode() + values.astype(dtype).tobytes() + b"\n"

    blocks = [
        f"# vtk DataFile Version 3.0\ncentrelines SPACE={measurements.space}\nBINARY\nDATASET POLYDATA\n".encode(),
        block(f"POINTS {count} double", np.stack([points[axis] for axis in "xyz"], -1), ">f8"),
    ]
    if count:
        blocks += [
            block(f"LINES {len(sizes)} {len(lines)}", lines, ">i4"),
            block(f"POINT_DATA {count}\nSCALARS radius float\nLOOKUP_TABLE default", points["radius"], ">f4"),
            block(f"CELL_DATA {len(sizes)}\nSCALARS segment int\nLOOKUP_TABLE default", segments["segment"], ">i4"),
        ]
    return b"".join(blocks)
