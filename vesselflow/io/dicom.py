"""DICOM files and series. SimpleITK decodes each file; slices are grouped, ordered and checked here."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from vesselflow.errors import InputError
from vesselflow.io import itk
from vesselflow.io.formats import head
from vesselflow.io.geometry import LPS_TO_RAS, PIXELS, Geometry, Placement
from vesselflow.io.header import Header, blaming
from vesselflow.io.stack import gather

# The only tags that are kept. None of them names a patient, and the UIDs never leave this module.
_TAGS = {
    "instance_uid": "0008|0018",
    "modality": "0008|0060",
    "frame_time": "0018|1063",
    "frame_times": "0018|1065",
    "detector_spacing": "0018|1164",
    "series_uid": "0020|000e",
    "series_number": "0020|0011",
    "instance_number": "0020|0013",
    "position": "0020|0032",
    "orientation": "0020|0037",
    "spacing": "0028|0030",
}
# Storage classes without pixels: directories, waveforms, presentation states, raw data, reports, documents, RT plans.
_NOT_AN_IMAGE = rb"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.((9|11|88|104)\.|66(?!\.4)|481\.[3-9]))"
_SAME_PLACE_MM = 1e-3
_UNEVEN = 0.1  # of the usual step: more than positions rounded to text can explain


@dataclass(frozen=True, eq=False)
class _File:
    path: Path
    tags: dict[str, str]
    shape: tuple[int, ...]  # (frames, rows, columns)
    components: int
    itemsize: int
    affine: np.ndarray
    positioned: bool  # a single slice that says where it lies
    unit: str


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?", text)]


def _describe(path: Path) -> _File:
    status = path.stat()
    return _described(path, status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=8192)  # headers are read to find the series, and needed again to read it
def _described(path: Path, *version: int) -> _File:
    reader = itk.read_information(path, "dicom")
    tags = {name: reader.GetMetaData(tag).strip() if reader.HasMetaDataKey(tag) else "" for name, tag in _TAGS.items()}
    shape = (*reader.GetSize(), 1)[:3][::-1]
    affine = itk.ras_affine(reader)
    # ITK ignores these tags in some storage classes, such as the secondary captures that masks are saved as.
    position, orientation = _numbers(tags["position"]), _numbers(tags["orientation"])
    spacing = _numbers(tags["spacing"] or tags["detector_spacing"])
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    directions = affine[:3, :3] / steps
    positioned = shape[0] == 1 and len(position) == 3 and len(orientation) == 6
    if positioned:
        row, column = orientation[:3], orientation[3:]
        directions = LPS_TO_RAS[:3, :3] @ np.column_stack([row, column, np.cross(row, column)])
        affine[:3, 3] = LPS_TO_RAS[:3, :3] @ position
    stated = len(spacing) == 2 and min(spacing) > 0
    if stated:
        steps[:2] = spacing[::-1]
    affine[:3, :3] = directions / np.linalg.norm(directions, axis=0) * steps
    unit = "mm" if stated or not np.allclose(steps[:2], 1) else PIXELS
    return _File(path, tags, shape, reader.GetNumberOfComponents(), itk.itemsize(reader), affine, positioned, unit)


def group_series(paths: Iterable[Path]) -> list[tuple[list[Path], str]]:
    """Splits one folder's DICOM files into images, each with its series number. A broken file stands alone."""
    groups: dict[object, list[Path]] = defaultdict(list)
    numbers: dict[object, str] = {}
    planes: dict[object, list[np.ndarray]] = defaultdict(list)
    for path in paths:
        try:
            with blaming(path):
                file = _describe(path)
        except InputError:
            if not re.search(_NOT_AN_IMAGE, head(path, 512)):
                groups[path].append(path)
            continue
        key: object = path
        if file.positioned:  # a series may hold a localiser in another plane
            series = (file.tags["series_uid"], file.tags["series_number"], file.shape, file.components)
            plane, known = file.affine[:3, :2], planes[series]
            index = next((i for i, other in enumerate(known) if np.abs(plane - other).max() < 1e-3), len(known))
            known[index : index + 1] = [plane]
            key = (series, index)
        groups[key].append(path)
        numbers[key] = "".join(re.findall(r"\d", file.tags["series_number"]))
    return [(files, numbers.get(key, "")) for key, files in groups.items()]


def _open_file(file: _File) -> Header:
    cine = file.tags["frame_time"] or file.tags["frame_times"] or file.tags["modality"] in ("XA", "RF", "US")
    frames = file.shape[0] if cine and not file.tags["position"] and file.affine[2, 3] == 0 else 1
    shape = (file.shape[0] // frames, *file.shape[1:])
    geometry = Geometry.placed(Placement(shape, file.affine, file.unit), ".nii.gz")
    rgb = file.components == 3 and frames == 1

    def decode() -> np.ndarray:
        voxels = _voxels(file)
        return voxels.max(axis=0) if frames > 1 else voxels  # a channel is then a frame, so colour has to go

    return Header(geometry, decode, frames if frames > 1 else file.components, file.itemsize, rgb)


def _voxels(file: _File) -> np.ndarray:
    """ITK applies a fractional rescale slope in float64, which 16 stored bits do not need."""
    voxels = itk.read_voxels(file.path, "dicom")
    return voxels.astype(np.float32) if voxels.dtype == np.float64 else voxels


def _by_position(files: Sequence[_File]) -> list[list[_File]]:
    """The files at each position along the slices' normal: one each, or one for each time point or echo."""
    normal = np.cross(files[0].affine[:3, 0], files[0].affine[:3, 1])
    normal /= np.linalg.norm(normal)
    places: list[list[_File]] = []
    for file in sorted(files, key=lambda file: float(normal @ file.affine[:3, 3])):
        if not places or normal @ (file.affine[:3, 3] - places[-1][0].affine[:3, 3]) > _SAME_PLACE_MM:
            places.append([])
        if not any(file.tags == other.tags and file.tags["instance_uid"] for other in places[-1]):  # not a mere copy
            places[-1].append(file)
    return [sorted(place, key=lambda file: _numbers(file.tags["instance_number"])) for place in places]


def _slice_step(slices: Sequence[_File]) -> np.ndarray:
    """The vector from one slice to the next, which a tilted gantry takes off the normal."""
    steps = np.diff([file.affine[:3, 3] for file in slices], axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    usual = np.sort(lengths)[(len(lengths) - 1) // 2]
    worst = int(np.argmax(np.abs(lengths - usual)))
    if abs(lengths[worst] - usual) > _UNEVEN * usual:
        raise InputError(
            f"there is a gap of {lengths[worst]:.4g} mm between {slices[worst].path.name} and "
            f"{slices[worst + 1].path.name}, where other slices are {usual:.4g} mm apart; "
            "add the missing slices, or resample the series to even spacing"
        )
    return steps.mean(axis=0)


def open_dicom(paths: Sequence[Path]) -> Header:
    if len(paths) == 1:
        return _open_file(_describe(paths[0]))
    places = _by_position([_describe(path) for path in paths])
    first, repeats = places[0][0], max(map(len, places))
    if short := [place for place in places if len(place) < repeats]:
        raise InputError(
            f"some positions have {repeats} slices but that of {short[0][0].path.name} has {len(short[0])}; "
            "add the missing slices, or put each acquisition in a folder of its own"
        )
    affine = first.affine.copy()
    if len(places) > 1:
        affine[:3, 2] = _slice_step([place[0] for place in places])
    geometry = Geometry.placed(Placement((len(places), *first.shape[1:]), affine, first.unit), ".nii.gz")

    def read_place(place: list[_File]) -> np.ndarray:
        slices = []
        for file in place:
            with blaming(file.path.name):
                slices.append(_voxels(file)[:, 0])
        return np.concatenate(slices)

    def decode() -> np.ndarray:
        return gather(map(read_place, places), len(places))

    return Header(geometry, decode, repeats * first.components, first.itemsize, first.components == 3 and repeats == 1)
