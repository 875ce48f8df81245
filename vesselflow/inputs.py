"""From what the user named, and the options that say how to read it, to arrays on one grid."""

import logging
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from vesselflow.errors import InputError
from vesselflow.io import Geometry, Scan, Source, atomic_path, find_sources, read, read_mask
from vesselflow.io.header import Header
from vesselflow.io.reading import Channel, Readable, as_source, chosen_channels

logger = logging.getLogger(__name__)

SAMPLE_SHAPE = (96, 128, 128)
SAMPLE_VOXEL = 0.5  # mm


def sample_picture() -> Path:
    """The fundus photograph that comes with scikit-image (CC0)."""
    return Path(str(files("skimage") / "data" / "retina.jpg"))


def sample_volume(folder: Path) -> Path:
    """A drawn tree of tubes, written into `folder` unless it is there."""
    import nibabel

    from vesselflow.drawing import phantom

    path = folder / "phantom.nii.gz"
    if not path.exists():
        volume = nibabel.Nifti1Image(phantom(SAMPLE_SHAPE, 0)[0].T, np.diag([SAMPLE_VOXEL] * 3 + [1]))
        with atomic_path(path) as partial:
            nibabel.save(volume, partial)
    return path


def find_inputs(
    dataset_dir: Any, *, stack: bool = False, exclude: Any = (), sample: Callable[[], Path] = sample_picture
) -> list[Source]:
    """The images in one input or a list of them, which may be MONAI's {"image": path} items. None is the sample."""
    if dataset_dir is None:
        dataset_dir = sample()
        logger.info("No input was named, so this runs on the built-in sample, %s", dataset_dir)
    if isinstance(dataset_dir, list | tuple):
        dataset_dir = [item["image"] if isinstance(item, Mapping) else item for item in dataset_dir]
    return find_sources(dataset_dir, stack=stack, exclude=exclude)


def read_scan(
    image: Readable | np.ndarray,
    *,
    channel: Channel = None,
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
) -> Scan:
    """A file, series or array with the user's channel, and `spacing` in the array's axis order."""
    if isinstance(image, np.ndarray):
        scan = Scan.from_array(image, spacing, unit)
        if channel is None:
            return scan
        header = Header(scan.geometry, lambda: scan.array, len(scan.array), rgb=len(scan.array) == 3)
        return Scan(chosen_channels(header, scan.array, channel), scan.geometry)
    source = as_source(image)
    return respaced(read(source, channel=channel), source, spacing, unit)


def respaced(scan: Scan, source: Source, spacing: Sequence[float] | None, unit: str | None) -> Scan:
    try:
        return Scan(scan.array, scan.geometry.with_spacing(spacing, unit))
    except InputError as error:
        raise InputError(f"{source.label}: {error}") from None


def _turned_like(scan: Scan, geometry: Geometry) -> np.ndarray:
    """The array with its axes swapped and flipped, if that makes its voxels coincide with the grid's in the world.

    Converters often store a label in another orientation than its scan. Any other header is taken for a careless one.
    """
    from nibabel import orientations

    array, ours, theirs = scan.array[0], geometry.placement, scan.geometry.placement
    if ours is None or theirs is None or not array.ndim == len(geometry.shape) == 3:
        return array
    to_grid = np.linalg.pinv(ours.affine) @ theirs.affine
    turn = orientations.io_orientation(to_grid)
    if np.isnan(turn).any():
        return array
    rest = to_grid @ orientations.inv_ornt_aff(turn, array.shape[::-1]) - np.eye(4)
    coincide = (np.abs(rest[:3]) @ [*geometry.shape[::-1], 1] < 0.5).all()
    return np.ascontiguousarray(orientations.apply_orientation(array.T, turn).T) if coincide else array


def read_partner(
    partner: Readable | np.ndarray, geometry: Geometry, reader: Callable[[Readable], Scan] = read_mask
) -> np.ndarray:
    """The label, region or score map that goes with an image, on its grid."""
    if isinstance(partner, np.ndarray):
        name, array = "the region", np.ascontiguousarray(partner != 0 if reader is read_mask else partner)
    else:
        source = as_source(partner)
        name, array = source.label, _turned_like(reader(source), geometry)
    if array.shape != geometry.shape:
        theirs, ours = (" x ".join(map(str, shape[::-1])) for shape in (array.shape, geometry.shape))
        raise InputError(f"{name}: is {theirs} but its image is {ours}; put both on one grid")
    return array
