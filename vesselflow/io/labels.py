"""Reading masks and label maps, however they were saved, and refusing what is neither."""

import numpy as np

from vesselflow.errors import InputError
from vesselflow.io.geometry import Scan
from vesselflow.io.header import Header
from vesselflow.io.reading import Readable, as_source, chosen_channels, load

_FEW_LABELS = 16  # whole numbers up to this are labels, whatever their pattern
_NEAR_BLACK = 16  # in a colour picture, a background this dark is meant as black


def _visible(header: Header, array: np.ndarray) -> np.ndarray:
    """The channels of a mask. One painted on a transparent layer counts only where it is opaque."""
    colours = chosen_channels(header, array)
    if header.alpha:
        alpha = array[-1:] if header.palette is None else header.palette[-1][array]
        if alpha.min() == 0 and alpha.max() > 0:
            painted = colours * (alpha > alpha.max() // 2)
            one_colour = all(np.ptp(values[alpha[0] > 0]) == 0 for values in colours)
            return alpha if one_colour else painted
    return colours


def _is_patchwork(values: np.ndarray, doubtful: np.ndarray) -> bool:
    """Whether the doubtful voxels form patches of one value, as labels do and noise, ringing and shading do not."""
    same = changes = 0
    for axis in range(values.ndim):
        line, marked = np.moveaxis(values, axis, 0), np.moveaxis(doubtful, axis, 0)
        equal = line[1:] == line[:-1]
        same += np.count_nonzero(equal & marked[1:])
        changes += np.count_nonzero(~equal & marked[1:] & (line[:-1] != 0))
    return bool(same >= np.count_nonzero(doubtful) / 2 and changes <= same / 8)


def _is_nearly_binary(values: np.ndarray, low: float, high: float) -> bool:
    """Whether values crowd at both ends of their range, with only edges and compression noise in between."""

    def above(fraction: float) -> int:
        return int(np.count_nonzero(values > low + fraction * (high - low)))

    foreground = above(0.5)
    flat_background = above(0.1) - foreground <= min(0.25 * (values.size - foreground), 3 * foreground)
    return flat_background and above(0.95) >= 0.3 * foreground


def _labels(values: np.ndarray) -> np.ndarray | None:
    """Whole numbers or booleans with 0 as the background, or None if `values` is no mask."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    whole = low >= 0 and (values.dtype.kind != "f" or np.array_equal(values, np.rint(values)))
    if whole and high <= _FEW_LABELS:
        return values
    if low == high:
        return values if whole else values > 0
    if np.count_nonzero(values == low) + np.count_nonzero(values == high) == values.size:
        return values if whole and low == 0 else values > low
    middle = (low + high) / 2
    if whole and _is_patchwork(values, (values > 0) & (values < high)):
        return values
    return values > middle if _is_nearly_binary(values, low, high) else None


def _read_labels(source: Readable, keep_labels: bool) -> Scan:
    source = as_source(source)
    indices = []

    def settle(header: Header, array: np.ndarray) -> np.ndarray:
        if header.palette is not None and source.kind == "file":
            indices.append(array[0])
        return _visible(header, array)

    scan = load(source, settle)
    brightest = scan.array[0] if len(scan.array) == 1 else scan.array.max(axis=0)
    if len(scan.array) > 1 and brightest.min() < _NEAR_BLACK < brightest.max():
        brightest[brightest == brightest.min()] = 0
    labels = _labels(brightest)
    if labels is None:
        raise InputError(
            f"{source.label}: is not a mask, since its values vary like those of a photograph or scan; "
            "give a binary mask or a label map"
        )
    if not keep_labels:
        labels = labels.astype(bool, copy=False)
    elif len(scan.array) > 1 and labels.dtype != bool:
        labels = _numbered_colours(scan.array, labels > 0, indices[0] if indices else None)
    else:
        labels = labels.astype(np.min_scalar_type(int(labels.max())), copy=False)
    return Scan(labels[None], scan.geometry)


def _numbered_colours(rgb: np.ndarray, inside: np.ndarray, indices: np.ndarray | None) -> np.ndarray:
    """A palette's own indices where 0 is its background; otherwise a number from 1 for each colour."""
    if indices is not None and np.array_equal(indices > 0, inside):
        return np.array(indices, order="C")
    codes = sum(channel[inside].astype(np.int64) << shift for channel, shift in zip(rgb, (0, 16, 32)))
    colours, numbers = np.unique(codes, return_inverse=True)
    labels = np.zeros(inside.shape, np.min_scalar_type(len(colours)))
    labels[inside] = numbers + 1
    return labels


def read_mask(source: Readable) -> Scan:
    """A mask as bool (1, *spatial). Every label but 0 is true; a nearly binary picture is cut at half its range."""
    return _read_labels(source, keep_labels=False)


def read_regions(source: Readable) -> Scan:
    """As `read_mask`, but with the labels kept as unsigned integers."""
    return _read_labels(source, keep_labels=True)
