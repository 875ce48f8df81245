"""Reading masks and label maps, however they were saved, and refusing what is neither."""

from collections.abc import Iterator

import numpy as np

from vesselflow.errors import InputError
from vesselflow.io.geometry import Scan
from vesselflow.io.header import Header
from vesselflow.io.reading import Readable, as_source, chosen_channels, load

_FEW_LABELS = 16  # whole numbers up to this are labels, whatever their pattern
_NEAR_BLACK = 48  # red + green + blue of a background that is meant as black
_WIDEST_EDGE = 4  # pixels, in a mask that was smoothed, enlarged or compressed


def _count(where: np.ndarray) -> int:
    return int(np.count_nonzero(where))


def _along_y_and_x(array: np.ndarray) -> Iterator[np.ndarray]:
    return (np.moveaxis(array, axis, 0) for axis in (-2, -1))


def _visible(header: Header, array: np.ndarray) -> np.ndarray:
    """The channels of a mask. One painted on a transparent layer counts only where it is opaque."""
    colours = chosen_channels(header, array)
    if not header.alpha:
        return colours
    alpha = array[-1:] if header.palette is None else header.palette[-1][array]
    if alpha.min() > 0:
        return colours
    shown = alpha[0] > 0
    if not shown.any():  # an empty layer, or a program that leaves the fourth channel unset
        return alpha if np.ptp(colours) == 0 else colours
    return alpha if all(np.ptp(values[shown]) == 0 for values in colours) else colours * shown


def _is_patchwork(values: np.ndarray, marked: np.ndarray) -> bool:
    """Whether the marked voxels form patches of one value, as labels do and noise, ringing and shading do not."""
    same = borders = inner_borders = specks = 0
    for line, wanted in zip(_along_y_and_x(values), _along_y_and_x(marked)):
        change = line[1:] != line[:-1]
        inner = change & (line[1:] != 0) & (line[:-1] != 0)
        same += _count(~change & wanted[1:])
        borders += _count(change & wanted[1:])
        inner_borders += _count(inner & wanted[1:])
        specks += _count(change[1:] & change[:-1] & (inner[1:] | inner[:-1]) & wanted[1:-1])
    return same >= _count(marked) / 2 and inner_borders <= same / 6 and specks <= borders / 5


def _is_nearly_binary(values: np.ndarray, low: float, high: float) -> bool:
    """Whether values lie at the two ends of their range, apart from edges and compression noise."""

    def above(fraction: float) -> np.ndarray:
        return values > low + fraction * (high - low)

    foreground = _count(above(0.5))
    edges = sum(_count(line[1:] != line[:-1]) for line in _along_y_and_x(above(0.5)))
    shaded = _count(above(0.1)) - _count(above(0.8))
    # A clean scan can pass that test too, but its noise leaves neither end of the range crowded.
    crowded = _count(above(0.95)) >= 0.3 * foreground or _count(above(0)) - foreground <= 0.1 * values.size
    return crowded and shaded <= min(_WIDEST_EDGE * edges, 2 * foreground, 0.3 * values.size)


def _labels(values: np.ndarray) -> np.ndarray | None:
    """Whole numbers or booleans with 0 as the background, or None if `values` is no mask."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    whole = low >= 0 and (values.dtype.kind != "f" or np.array_equal(values, np.rint(values)))
    if whole and (high <= _FEW_LABELS or low == high):
        return values
    if _count(values == low) + _count(values == high) >= values.size:
        return values if whole and low == 0 else values > (low if low < high else 0)
    middle = (low + high) / 2
    faint = (values > 0) & (values <= middle)  # labels, or the noise of a binary mask's background
    if whole and _is_patchwork(values, faint) and _is_patchwork(values, values > 0):
        return values
    return values > middle if _is_nearly_binary(values, low, high) else None


def _brightness(channels: np.ndarray) -> np.ndarray:
    if len(channels) == 1:
        return channels[0]
    total = channels.sum(axis=0, dtype=np.uint16 if channels.itemsize == 1 else np.float32)
    if channels.dtype.kind == "u" and 0 < (darkest := total.min()) < _NEAR_BLACK:
        total[total == darkest] = 0
    return total


def _numbered_colours(rgb: np.ndarray, inside: np.ndarray, indices: np.ndarray | None) -> np.ndarray:
    """A palette's own indices where 0 is its background; otherwise a number from 1 for each colour."""
    if indices is not None and np.array_equal(indices > 0, inside):
        return indices
    codes = sum(channel[inside].astype(np.int64) << shift for channel, shift in zip(rgb, (0, 16, 32)))
    labels = np.zeros(inside.shape, np.uint32)
    labels[inside] = np.unique(codes, return_inverse=True)[1] + 1
    return labels


def _read_labels(source: Readable, keep_labels: bool) -> Scan:
    source = as_source(source)
    indices = []

    def settle(header: Header, array: np.ndarray) -> np.ndarray:
        if header.palette is not None and source.kind == "file":
            indices.append(array[0])
        return _visible(header, array)

    scan = load(source, settle)
    labels = _labels(_brightness(scan.array))
    if labels is None:
        raise InputError(
            f"{source.label}: is not a mask, since its values vary like those of a photograph or scan; "
            "give a binary mask or a label map"
        )
    if not keep_labels:
        return Scan(labels.astype(bool, copy=False)[None], scan.geometry)
    if len(scan.array) > 1 and labels.dtype != bool:
        labels = _numbered_colours(scan.array, labels > 0, indices[0] if indices else None)
    return Scan(np.array(labels[None], np.min_scalar_type(int(labels.max())), order="C"), scan.geometry)


def read_mask(source: Readable) -> Scan:
    """A mask as bool (1, *spatial). Every label but 0 is true; a nearly binary picture is cut at half its range."""
    return _read_labels(source, keep_labels=False)


def read_regions(source: Readable) -> Scan:
    """As `read_mask`, but with the labels kept as unsigned integers."""
    return _read_labels(source, keep_labels=True)
