"""NIfTI-1 and NIfTI-2, through nibabel."""

import math
import zlib
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from vesselflow.errors import InputError
from vesselflow.io.formats import head, open_bytes
from vesselflow.io.geometry import MILLIMETRES_PER, PIXELS, Geometry, Placement
from vesselflow.io.header import Header

# All that an output inherits. Descriptions, file names and extensions may identify a patient.
_PLACING_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_UNIT_CODES = {"m": 1, "mm": 2, "um": 3}
_LONGEST_NIFTI1_AXIS = 32767
_CHUNK_BYTES = 1 << 22


def open_nifti(path: Path) -> Header:
    start = head(path, nibabel.Nifti2Header.sizeof_hdr)
    kinds: list[Any] = [kind for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header) if kind.may_contain_header(start)]
    if not kinds:
        raise InputError("has no whole NIfTI header; copy or export it again")
    header = kinds[0](start[: kinds[0].sizeof_hdr])
    sizes, dtype = (*header.get_data_shape(), 1)[: max(2, header["dim"][0])], header.get_data_dtype()
    channels = math.prod(sizes[3:])
    affine = header.get_best_affine()
    unit = next((name for name, code in _UNIT_CODES.items() if code == header["xyzt_units"] % 8), None)
    if unit is None:  # millimetres by convention, unless the spacing too was left at its default
        unit = PIXELS if np.allclose(np.linalg.norm(affine[:3, :3], axis=0), 1, rtol=0, atol=1e-7) else "mm"
    fields = {name: header[name].copy() for name in _PLACING_FIELDS}
    placement = Placement((sizes if channels == 1 else sizes[:3])[::-1], affine, unit, fields)
    geometry = Geometry.placed(placement, ".nii.gz" if path.suffix.lower() == ".gz" else ".nii")

    def decode() -> np.ndarray:
        with open_bytes(path) as stream:
            array = nibabel.arrayproxy.ArrayProxy(stream, header, mmap=False).get_unscaled().T
            stream.read(1)  # gzip tests its checksum only at the end
        if dtype.names:
            return np.stack([array[colour] for colour in dtype.names])
        slope, intercept = header.get_slope_inter()
        if slope is not None and (slope, intercept) != (1, 0):
            array = array.astype(np.result_type(array.dtype, np.float32), copy=False)
            array *= slope
            array += intercept
        return array

    colours = len(dtype.names or ())
    rgb = channels == 1 if colours else sizes[3:] == (1, 3) and dtype == np.uint8  # the latter is how ITK saves it
    return Header(
        geometry, decode, channels * (colours or 1), 1 if colours else dtype.itemsize, rgb, rgb and colours == 4
    )


def _output_header(placement: Placement, channels: int, dtype: np.dtype) -> Any:
    fields = placement.nifti_fields
    wide = max(placement.shape) > _LONGEST_NIFTI1_AXIS or (fields and fields["pixdim"].itemsize == 8)
    header: Any = nibabel.Nifti2Header() if wide else nibabel.Nifti1Header()
    sizes = placement.shape[::-1]
    header.set_data_shape(sizes if channels == 1 else (*(*sizes, 1)[:3], 1, channels))
    header.set_data_dtype(dtype)
    header.set_data_offset(header.single_vox_offset)
    if channels > 1:
        header.set_intent("vector")
    if fields:
        for name, value in fields.items():
            header[name] = value
        return header
    unit = {"nm": "um", "cm": "mm"}.get(placement.unit, placement.unit)
    scale = 1.0 if unit == PIXELS else MILLIMETRES_PER[placement.unit] / MILLIMETRES_PER[unit]
    affine = np.diag([scale, scale, scale, 1.0]) @ placement.affine
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header["xyzt_units"] = _UNIT_CODES.get(unit, 0)
    return header


def write_nifti(path: Path, array: np.ndarray, geometry: Geometry, software: str) -> None:
    """`array` is (C, *spatial) and C-contiguous, which is already NIfTI's order of voxels."""
    placement = geometry.placement or Placement(geometry.shape, geometry.affine, geometry.unit)
    header = _output_header(placement, len(array), array.dtype)
    header["descrip"] = software
    start = header.binaryblock.ljust(header.single_vox_offset, b"\0")
    voxels = array.reshape(-1).data.cast("B")
    with path.open("wb") as stream:
        if path.suffix != ".gz":
            stream.writelines([start, voxels])
            return
        # Run-length matching alone is several times faster than gzip's level 1, and as small for masks and floats.
        packer = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS, strategy=zlib.Z_RLE)
        stream.write(packer.compress(start))
        stream.writelines(packer.compress(voxels[at : at + _CHUNK_BYTES]) for at in range(0, len(voxels), _CHUNK_BYTES))
        stream.write(packer.flush())
