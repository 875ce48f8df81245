"""Putting slices in order and together."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from vesselflow.errors import InputError
from vesselflow.io.formats import split_name


def natural_key(path: Path) -> tuple[list[str | int], str]:
    """Sorts slice2 before slice10."""
    pieces = re.split(r"(\d+)", str(path).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(path)


def check_numbering(paths: Sequence[Path]) -> None:
    """Where the names of sorted slices differ in one number alone, that number must rise evenly."""
    names = [natural_key(Path(split_name(path)[0]))[0] for path in paths]
    varying = [column for column in zip(*names) if len(set(column)) > 1]
    if len({len(name) for name in names}) > 1 or len(varying) != 1 or isinstance(varying[0][0], str):
        return
    steps = np.diff(varying[0])
    at = int(steps.argmin() if steps.min() == 0 else steps.argmax())
    between = f"{paths[at].name} and {paths[at + 1].name}"
    if steps[at] == 0:
        raise InputError(f"{between} have the same slice number; keep one of them")
    if steps[at] > 1.5 * steps.min():
        raise InputError(f"there is a gap between {between}; add the missing slices, or renumber them")


def gather(slices: Iterator[np.ndarray], count: int) -> np.ndarray:
    """Stacks (C, H, W) slices into (C, count, H, W) as they come, widening the type or the channels if need be."""
    first = next(slices)
    volume = np.empty((len(first), count, *first.shape[1:]), first.dtype)
    volume[:, 0] = first
    for index, pixels in enumerate(slices, start=1):
        # Slices rescaled to int32 and to float32 would meet in float64, at twice the memory.
        floats = [each for each in (volume.dtype, pixels.dtype) if each.kind == "f"]
        dtype = np.result_type(*(floats or (volume.dtype, pixels.dtype)))
        if dtype != volume.dtype or len(pixels) > len(volume):
            wider = np.empty((max(len(pixels), len(volume)), *volume.shape[1:]), dtype)
            wider[:, :index] = volume[:, :index]
            volume = wider
        volume[:, index] = pixels
    return volume
