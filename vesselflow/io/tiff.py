"""TIFF pictures and stacks, with ImageJ or OME spacing, through tifffile."""

import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from vesselflow.errors import InputError
from vesselflow.io.formats import open_bytes
from vesselflow.io.geometry import MILLIMETRES_PER, PIXELS, Geometry, unit_named
from vesselflow.io.header import Header, upright, upright_order

logger = logging.getLogger(__name__)

_UNNAMED_AXES = "IQ"  # tifffile's letters for pages whose meaning the file does not state
_MOST_CHANNELS = 7  # ImageJ's limit for a composite.
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # their decoder turns YCbCr into RGB
_CUT_SHORT = "the file ends before its last page does; copy or export it again"

Spacing = tuple[tuple[float, ...] | None, str]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with open_bytes(path) as stream:
        tiff: Any = tifffile.TiffFile(stream)
        if tiff.is_ome and len({node.get("FileName") for node in _ome_nodes(tiff, "UUID")}) > 1:
            # Each file of a set describes the whole set. This one stands for its own pages only.
            stream.seek(0)
            tiff = tifffile.TiffFile(stream, is_ome=False)
        yield tiff


def _ome_nodes(tiff: Any, name: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(tiff.ome_metadata).findall(f".//{{*}}{name}")


def _parts(tiff: Any) -> list[Any]:
    """The series that make up the image: one as a rule, many if it was saved page by page. Previews are left out."""
    first = tiff.series[0]
    parts = [series for series in tiff.series if (series.shape, series.dtype) == (first.shape, first.dtype)]
    for series in tiff.series:
        preview = series.keyframe.is_reduced or 4 * series.keyframe.size <= first.keyframe.size
        if not preview and (series.shape, series.dtype) != (first.shape, first.dtype):
            raise InputError(f"holds images of shapes {first.shape} and {series.shape}; save each in a file of its own")
    return parts


def _check_whole(tiff: Any, parts: list[Any]) -> None:
    """tifffile only logs a broken chain of pages, and returns the pages before the break."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    (following,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    pages = sum(series.size for series in parts) // parts[0].keyframe.size
    if following >= tiff.filehandle.size or pages < (tiff.imagej_metadata or {}).get("images", 1):
        raise InputError(_CUT_SHORT)
    for series in parts:
        for page in series.pages if series.dataoffset is None else ():
            if page is None or max(map(sum, zip(page.dataoffsets, page.databytecounts))) > tiff.filehandle.size:
                raise InputError(_CUT_SHORT)


def _depth_axis(axes: str, shape: tuple[int, ...], rgb: bool, imagej: dict[str, Any]) -> int | None:
    """Scripts that do not name their axes save slices as channels. Their number or a slice spacing gives them away."""
    others = [index for index, axis in enumerate(axes) if axis not in "YX" and shape[index] > 1]
    for letters in ("Z", _UNNAMED_AXES):
        if found := [index for index in others if axes[index] in letters]:
            return max(found, key=shape.__getitem__)
    if len(others) == 1 and axes[others[0]] in "CS" and not rgb:
        spaced = "spacing" in imagej and imagej.get("mode") == "grayscale" and "Ranges" not in imagej
        if spaced or shape[others[0]] > _MOST_CHANNELS:
            return others[0]
    return None


def _ome_spacing(tiff: Any, dimensions: int) -> Spacing:
    pixels = _ome_nodes(tiff, "Pixels")[0]
    sizes = {axis: float(pixels.get(f"PhysicalSize{axis}", "nan")) for axis in "ZYX"[-dimensions:]}
    units = {axis: unit_named(pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in sizes}
    if math.isnan(sizes.get("Z", 0)) and not math.isnan(sizes["X"]):
        logger.warning("%s gives no distance between slices: voxels are taken as cubes; see --spacing", tiff.filename)
        sizes["Z"], units["Z"] = sizes["X"], units["X"]
    return _in_one_unit(list(sizes.values()), list(units.values()))


def _imagej_spacing(tiff: Any, dimensions: int) -> Spacing:
    """ImageJ leaves out a spacing of 1, and turns a picture's dpi into the unit "inch", which is not spacing."""
    metadata = tiff.imagej_metadata
    unit = metadata.get("unit", PIXELS)
    ratios = [tiff.pages.first.tags.valueof(f"{axis}Resolution", (1, 1)) for axis in "YX"]
    sizes = [float(metadata.get("spacing", 1)), *(length / count if count else math.nan for count, length in ratios)]
    units = [unit_named(metadata.get(key, unit)) for key in ("zunit", "yunit", "unit")]
    if units[-1] == PIXELS and (sizes[1:] != [1, 1] or set(sizes[-dimensions:]) == {1}) and "spacing" not in metadata:
        return None, PIXELS
    return _in_one_unit(sizes[-dimensions:], units[-dimensions:])


def _in_one_unit(sizes: list[float], units: list[str | None]) -> Spacing:
    unit = units[-1]
    if set(units) == {PIXELS}:
        return tuple(sizes), PIXELS
    if unit is None or not set(units) <= set(MILLIMETRES_PER):
        return None, PIXELS
    return tuple(size * (MILLIMETRES_PER[str(own)] / MILLIMETRES_PER[unit]) for size, own in zip(sizes, units)), unit


def open_tiff(path: Path) -> Header:
    with _opened(path) as tiff:
        parts = _parts(tiff)
        page, axes, shape = parts[0].keyframe, parts[0].axes, parts[0].shape
        if "Y" not in axes or "X" not in axes:
            axes, shape = "Q" + page.axes, (parts[0].size // page.size, *page.shape)
        # Several OME series are separate fields of view; otherwise they are slices.
        axes, shape = ("R" if tiff.is_ome else "I") + axes, (len(parts), *shape)
        rgb = page.photometric == PHOTOMETRIC.RGB or (
            page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG
        )
        if not rgb and page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE):
            raise InputError(f"its colours are {PHOTOMETRIC(page.photometric).name}; save it as RGB or grey")
        depth = _depth_axis(axes, shape, rgb, tiff.imagej_metadata or {})
        spatial = [*([] if depth is None else [depth]), axes.index("Y"), axes.index("X")]
        reader = _ome_spacing if tiff.is_ome else _imagej_spacing if tiff.is_imagej else None
        spacing, unit = reader(tiff, len(spatial)) if reader else (None, PIXELS)
        orientation = int(page.tags.valueof("Orientation", 1))
        suffix = ".ome.tif" if tiff.is_ome else ".tif"
        # In ImageJ a lookup table, inverted or not, only colours the display; the stored values are the data.
        inverted = page.photometric == PHOTOMETRIC.MINISWHITE and not tiff.is_imagej
        colours = page.colormap if page.photometric == PHOTOMETRIC.PALETTE and not tiff.is_imagej else None

    def decode() -> np.ndarray:
        with _opened(path) as tiff:
            parts = _parts(tiff)
            _check_whole(tiff, parts)
            array = np.empty((len(parts), *parts[0].shape), parts[0].dtype)
            for part, target in zip(parts, array):
                part.asarray(out=target)
        array = array.view(np.uint8) if array.dtype == bool else array
        if inverted:
            np.subtract(2**page.bitspersample - 1 if array.dtype.kind == "u" else np.nanmax(array), array, out=array)
        return upright(np.moveaxis(array.reshape(shape), spatial, range(-len(spatial), 0)), orientation)

    size = upright_order(tuple(shape[axis] for axis in spatial), orientation)
    geometry = Geometry.unplaced(size, spacing and upright_order(spacing, orientation), unit, suffix)
    channels = math.prod(shape) // math.prod(size)
    if colours is not None and channels == 1:
        palette = colours >> 8 if colours.max() > 255 and page.bitspersample <= 8 else colours
        return Header(geometry, decode, 3, rgb=True, palette=palette.astype(np.min_scalar_type(palette.max())))
    plain = channels == page.samplesperpixel
    alpha = plain and (channels == 4 if rgb else channels == 2 and any(page.extrasamples))
    return Header(geometry, decode, channels, page.dtype.itemsize, rgb and plain and channels <= 4, alpha)


def write_tiff(path: Path, array: np.ndarray, geometry: Geometry, software: str) -> None:
    """`array` is (C, *spatial). Only masks are compressed: floats shrink little and slowly."""
    metadata: dict[str, Any] = {"axes": "ZCYX"}
    options: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}} if array.itemsize == 1 else {}
    sizes = dict(zip("XYZ", reversed(geometry.spacing or ())))
    if geometry.suffix == ".ome.tif" and geometry.unit != PIXELS:
        options["ome"] = True
        metadata["UUID"] = "urn:uuid:00000000-0000-0000-0000-000000000000"  # the default holds this machine's address
        for axis, size in sizes.items():
            metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": geometry.unit.replace("u", "\xb5")}
    else:
        options |= {"imagej": True, "ome": False}
        if sizes:
            options["resolution"] = (1 / sizes["X"], 1 / sizes["Y"])
            metadata["unit"] = geometry.unit.replace(PIXELS, "pixel")
        if "Z" in sizes:
            metadata["spacing"] = sizes["Z"]
    slices = array.reshape(len(array), -1, *array.shape[-2:]).swapaxes(0, 1)
    tifffile.imwrite(path, slices, photometric="minisblack", metadata=metadata, software=software, **options)
