"""Every file format, in one place: finding inputs, reading them, pairing them with labels, and writing results."""

from vesselflow.io.atomic import atomic_path
from vesselflow.io.geometry import Geometry, Scan
from vesselflow.io.labels import read_mask, read_regions
from vesselflow.io.memory import check_memory
from vesselflow.io.pairing import pair
from vesselflow.io.reading import read, read_geometry, read_map, read_shape
from vesselflow.io.search import find_masks, find_sources
from vesselflow.io.source import Source
from vesselflow.io.tables import read_table, write_table
from vesselflow.io.writing import output_path, write_map, write_mask, write_picture

__all__ = [
    "Geometry",
    "Scan",
    "Source",
    "atomic_path",
    "check_memory",
    "find_masks",
    "find_sources",
    "output_path",
    "pair",
    "read",
    "read_geometry",
    "read_map",
    "read_mask",
    "read_regions",
    "read_shape",
    "read_table",
    "write_map",
    "write_mask",
    "write_picture",
    "write_table",
]
