"""Reading any input: choosing its format's library, checking its size, and settling its channels."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from vesselflow.errors import InputError
from vesselflow.io.formats import PICTURE_FORMATS, format_of
from vesselflow.io.geometry import Geometry, Scan, tidy, without_repeats
from vesselflow.io.header import Header, blaming
from vesselflow.io.memory import BYTES_PER_VOXEL, check_memory
from vesselflow.io.search import find_sources
from vesselflow.io.source import Source
from vesselflow.io.stack import check_numbering, gather

Readable = Source | str | os.PathLike
Channel = int | str | None
Settle = Callable[[Header, np.ndarray], np.ndarray]

_COLOURS = ("red", "green", "blue")


def as_source(source: Readable) -> Source:
    if isinstance(source, Source):
        return source
    if Path(source).is_file():
        return Source.of_file(Path(source))
    found = find_sources(source)
    if len(found) > 1:
        some = ", ".join(each.name for each in found[:3]) + (", ..." if len(found) > 3 else "")
        raise InputError(f"{source}: holds {len(found)} images ({some}); name one of them, or use --stack for slices")
    return found[0]


def _open_file(path: Path) -> Header:
    """Each library is imported only when its format turns up, because some take long to load."""
    with path.open("rb") as stream:
        if not stream.read(1):
            raise InputError("the file is empty; copy or export it again")
    format = format_of(path)
    if format in PICTURE_FORMATS:
        from vesselflow.io.pictures import open_picture

        return open_picture(path, format)
    if format == "tiff":
        from vesselflow.io.tiff import open_tiff

        return open_tiff(path)
    if format == "nifti":
        from vesselflow.io.nifti import open_nifti

        return open_nifti(path)
    if format in ("meta", "nrrd"):
        from vesselflow.io.itk import open_itk

        return open_itk(path, format)
    if format == "dicom":
        from vesselflow.io.dicom import open_dicom

        return open_dicom([path])
    if format == "picture":
        raise InputError("is named like a picture but does not hold one; copy or export it again")
    raise InputError("is not in a format that can be read; convert it to TIFF, PNG, NIfTI, MetaImage, nrrd or DICOM")


def _open(source: Source) -> Header:
    """The header of an input; for a stack, that of its first slice."""
    if source.kind == "dicom":
        from vesselflow.io.dicom import open_dicom

        return open_dicom(source.paths)
    if source.kind == "stack":
        with blaming(source.paths[0].name):
            return _open_file(source.paths[0])
    return _open_file(source.paths[0])


def _geometry(source: Source, header: Header) -> Geometry:
    shape = header.geometry.shape
    if min(shape) < 1:
        raise InputError(f"its header gives the size {shape[::-1]}; export it again")
    return Geometry.unplaced((len(source.paths), *shape)) if source.kind == "stack" else header.geometry


def _decode(header: Header, settle: Settle) -> np.ndarray:
    array = header.decode()
    if array.dtype.kind not in "buif":
        raise InputError(f"holds values of type {array.dtype}; save their magnitude as real numbers")
    return settle(header, array.reshape(-1, *header.geometry.shape))


def load(source: Source, settle: Settle) -> Scan:
    """Reads an input. `settle` turns the channels of each file into the ones to keep."""
    with blaming(source.label):
        header = _open(source)
        geometry = _geometry(source, header)
        # Decoders hold up to two copies, which for many channels is more than all later steps need.
        check_memory(geometry.shape, max(BYTES_PER_VOXEL, 2 * header.channels * header.itemsize))
        if source.kind != "stack":
            return Scan(tidy(_decode(header, settle)), geometry)
        types: set[str] = set()

        def read_slice(path: Path) -> np.ndarray:
            with blaming(path.name):
                own = _open_file(path)
                if own.geometry.shape != header.geometry.shape:
                    sizes = [" x ".join(map(str, each.geometry.shape[::-1])) for each in (own, header)]
                    raise InputError(f"is {sizes[0]} but the first slice is {sizes[1]}; move it out of the folder")
                pixels = _decode(own, settle)
                types.add(pixels.dtype.name)
                if len(types) > 1:
                    raise InputError(f"the slices mix {' and '.join(sorted(types))} values; save them all alike")
                return pixels

        check_numbering(source.paths)
        return Scan(tidy(gather(map(read_slice, source.paths), len(source.paths))), geometry)


def _channel_index(channel: int | str, header: Header, count: int) -> int:
    word = str(channel).lower()
    if word in _COLOURS and (header.rgb or count == 1):
        return _COLOURS.index(word) if header.rgb else 0
    if word.isdecimal() and (int(word) < count or (count == 1 and int(word) < len(_COLOURS))):
        return min(int(word), count - 1)  # a grey picture in a colour cohort has the same red, green and blue
    choices = f"0 to {count - 1}" + (", or red, green or blue" if header.rgb else "")
    raise InputError(f"has no channel {channel!r}; set --channel to {choices if count > 1 else 0}")


def chosen_channels(header: Header, array: np.ndarray, channel: Channel = None) -> np.ndarray:
    """The channel asked for; or else grey, RGB, or the only channel that shows anything."""
    count = header.channels - header.alpha
    if header.palette is not None:
        colours = without_repeats(header.palette[:count])
        array = np.broadcast_to(colours[:, array[0]], (count, *array.shape[1:]))
    if channel is not None:
        index = _channel_index(channel, header, count)
        return array if len(array) == 1 else array[index : index + 1].copy()
    array = without_repeats(array[:count])
    if len(array) == 1 or header.rgb:
        return array
    showing = [index for index, values in enumerate(array) if values.min() != values.max()]
    if len(showing) > 1:
        raise InputError(f"holds {count} channels or time points; choose one with --channel, from 0 to {count - 1}")
    return array[showing or [0]]


def read(source: Readable, *, channel: Channel = None) -> Scan:
    """Reads an image as a viewer shows it. `channel` is an index from 0, or "red", "green" or "blue"."""
    return load(as_source(source), partial(chosen_channels, channel=channel))


def read_geometry(source: Readable) -> Geometry:
    """The geometry that `read` would give, from headers alone."""
    source = as_source(source)
    with blaming(source.label):
        return _geometry(source, _open(source))


def read_shape(source: Readable) -> tuple[int, ...]:
    """The spatial shape, from headers alone."""
    return read_geometry(source).shape


def read_map(path: Readable) -> np.ndarray:
    """A scalar map, such as vesselness, as float32 of the spatial shape."""
    source = as_source(path)
    array = read(source).array
    if len(array) > 1:
        raise InputError(f"{source.label}: is a colour picture, not a map of scores; give a file with one channel")
    return array[0].astype(np.float32, copy=False)
