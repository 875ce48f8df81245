"""What every format's reader returns: a description of the image, and the means to decode it later."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from vesselflow.errors import InputError
from vesselflow.io.geometry import Geometry


@dataclass(frozen=True)
class Header:
    """`decode` gives (channels, *spatial), give or take axes of length one. Time points count as channels."""

    geometry: Geometry
    decode: Callable[[], np.ndarray]
    channels: int = 1
    itemsize: int = 1
    rgb: bool = False
    alpha: bool = False  # the last channel is opacity
    palette: np.ndarray | None = None  # (channels, colours); `decode` then gives one channel of indices


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Puts `name` on any failure within. Decoders raise errors of every class on damaged files."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except MemoryError:
        raise InputError(f"{name}: memory ran out while reading it; crop it or use a larger machine") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{name}: {error.strerror or error}; check the path and its permissions") from None
    except Exception as error:
        raise InputError(f"{name}: is damaged or cut short ({cause(error)}); copy or export it again") from error


def cause(error: Exception) -> str:
    """A library's message on one line, less ITK's source paths, addresses and stale system errors."""
    text = re.sub(r"(?s)^.*(ITK ERROR|itk::ERROR):( \w+\(\w+\):)?|Reason: .*", "", str(error))
    return " ".join(text.split()) or type(error).__name__


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Turns the last two axes as a viewer does for this EXIF or TIFF orientation."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(-1, -2)
    return array[..., :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def upright_order(values: tuple, orientation: int) -> tuple:
    """A shape or spacing after `upright`."""
    return (*values[:-2], values[-1], values[-2]) if orientation in (5, 6, 7, 8) else values
