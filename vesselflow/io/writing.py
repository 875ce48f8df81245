"""Writing masks, maps and pictures: atomically, on the input's grid, and marked as ours."""

import os
from pathlib import Path

import numpy as np

from vesselflow.io.atomic import atomic_path
from vesselflow.io.formats import stamp
from vesselflow.io.geometry import Geometry
from vesselflow.io.pictures import write_png

_FIXED_SUFFIXES = {"overlay": ".png", "segments": ".csv", "nodes": ".csv", "graph": ".graphml"}


def output_path(folder: str | os.PathLike, name: str, kind: str, geometry: Geometry) -> Path:
    """`folder/NAME_kind.*`, with the suffix that this kind of output has for an input of this geometry."""
    suffix = ".tif" if geometry.suffix == ".png" and kind != "mask" else geometry.suffix
    return Path(folder) / f"{name}_{kind}{_FIXED_SUFFIXES.get(kind, suffix)}"


def _write(folder: str | os.PathLike, name: str, kind: str, array: np.ndarray, geometry: Geometry) -> Path:
    if geometry.shape not in (array.shape, array.shape[1:]):
        raise ValueError(f"the {kind} of {name} has shape {array.shape}, which is not on the grid {geometry.shape}")
    array = np.ascontiguousarray(array).reshape(-1, *geometry.shape)
    path = output_path(folder, name, kind, geometry)
    with atomic_path(path) as partial:
        if path.suffix == ".png":
            write_png(partial, array[0] * np.uint8(255), stamp(kind), geometry)
        elif path.suffix == ".tif":
            from vesselflow.io.tiff import write_tiff

            write_tiff(partial, array, geometry, stamp(kind))
        elif path.suffix in (".mha", ".nrrd"):
            from vesselflow.io.itk import write_itk

            write_itk(partial, array, geometry, stamp(kind))
        else:
            from vesselflow.io.nifti import write_nifti

            write_nifti(partial, array, geometry, stamp(kind))
    return path


def write_mask(folder: str | os.PathLike, name: str, mask: np.ndarray, geometry: Geometry) -> Path:
    """Writes `NAME_mask.*`: 0 and 255 in a PNG, and 0 and 1 in any other format."""
    return _write(folder, name, "mask", np.asarray(mask, dtype=bool).view(np.uint8), geometry)


def write_map(folder: str | os.PathLike, name: str, kind: str, array: np.ndarray, geometry: Geometry) -> Path:
    """Writes `NAME_kind.*` as float32. `array` has the spatial shape, or is (C, *spatial)."""
    return _write(folder, name, kind, np.asarray(array, dtype=np.float32), geometry)


def write_picture(path: str | os.PathLike, rgb: np.ndarray) -> Path:
    """Writes a uint8 (H, W, 3) picture as PNG."""
    with atomic_path(path) as partial:
        write_png(partial, rgb, stamp("picture"))
    return Path(path)
