"""MetaImage and nrrd, through SimpleITK, and the calls to it that DICOM shares."""

import math
import threading
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from vesselflow.errors import InputError
from vesselflow.io.geometry import LPS_TO_RAS, Geometry, Placement
from vesselflow.io.header import Header, cause
from vesselflow.io.textheader import UNIT_KEY, data_files, stated_unit

_LOCK = threading.Lock()  # the MetaImage, nrrd and DICOM libraries inside ITK keep global state
_READERS = {"meta": "MetaImageIO", "nrrd": "NrrdImageIO", "dicom": "GDCMImageIO"}


def _file_name(path: Path) -> str:
    try:
        return str(path).encode().decode()
    except UnicodeError:  # SimpleITK would abort the process
        raise InputError("the path is not valid UTF-8; rename it") from None


def _reader(path: Path, format: str) -> Any:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_READERS[format])
    reader.SetFileName(_file_name(path))
    return reader


def read_information(path: Path, format: str) -> Any:
    """A reader that knows the size, position and tags of the file."""
    reader = _reader(path, format)
    with _LOCK:
        reader.ReadImageInformation()
    return reader


def read_voxels(path: Path, format: str) -> np.ndarray:
    """(components, *axes), with the axes in array order."""
    with _LOCK:
        image = _reader(path, format).Execute()
    array = sitk.GetArrayFromImage(image)
    return np.moveaxis(array, -1, 0) if array.ndim > image.GetDimension() else array[None]


def itemsize(reader: Any) -> int:
    return sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()


def ras_affine(reader: Any) -> np.ndarray:
    dimensions = reader.GetDimension()
    count = min(dimensions, 3)
    steps = np.reshape(reader.GetDirection(), (dimensions, dimensions)) * reader.GetSpacing()
    affine = np.eye(4)
    affine[:count, :count] = steps[:count, :count]
    affine[:count, 3] = reader.GetOrigin()[:count]
    return LPS_TO_RAS @ affine


def open_itk(path: Path, format: str) -> Header:
    reader = read_information(path, format)
    sizes, components = reader.GetSize(), reader.GetNumberOfComponents()
    placement = Placement(sizes[:3][::-1], ras_affine(reader), stated_unit(path))
    geometry = Geometry.placed(placement, ".mha" if format == "meta" else ".nrrd")

    def decode() -> np.ndarray:
        if missing := [file for file in data_files(path) if not file.is_file()]:
            raise InputError(f"its data file {missing[0].name} is missing; put it beside the header")
        return read_voxels(path, format)

    channels = components * math.prod(sizes[3:])
    rgb = channels == components and channels in (3, 4) and reader.GetPixelID() == sitk.sitkVectorUInt8
    return Header(geometry, decode, channels, itemsize(reader), rgb, rgb and channels == 4)


def write_itk(path: Path, array: np.ndarray, geometry: Geometry, software: str) -> None:
    """`array` is (C, *spatial). Only masks are compressed: floats shrink little and slowly."""
    placement = geometry.placement or Placement(geometry.shape, geometry.affine, geometry.unit)
    voxels = np.moveaxis(array.reshape(-1, *placement.shape), 0, -1)
    image = sitk.GetImageFromArray(voxels if len(array) > 1 else voxels[..., 0], isVector=len(array) > 1)
    count = len(placement.shape)
    affine = LPS_TO_RAS @ placement.affine
    spacing = np.linalg.norm(affine[:count, :count], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:count, :count] / spacing).ravel().tolist())
    image.SetOrigin(affine[:count, 3].tolist())
    image.SetMetaData("Software", software)
    image.SetMetaData(UNIT_KEY, placement.unit)
    with _LOCK:
        try:
            sitk.WriteImage(image, _file_name(path), useCompression=array.itemsize == 1, compressionLevel=1)
        except RuntimeError as error:
            raise OSError(cause(error)) from error
