"""Walks the arrays of a case a piece at a time, so that temporaries stay small however large the case is."""

from collections.abc import Iterator

import numpy as np

from vesselflow.errors import InputError

CHUNK_SIZE = 1 << 22


def check_shapes(values: np.ndarray, truth: np.ndarray, region: np.ndarray | None) -> None:
    """Refuses unequal shapes, which NumPy might otherwise broadcast."""
    for name, array in (("prediction", values), ("region", region)):
        if array is not None and array.shape != truth.shape:
            raise InputError(f"The {name} has shape {array.shape} and the truth {truth.shape}; put them on one grid.")


def as_mask(array: np.ndarray) -> np.ndarray:
    return array.astype(bool, copy=False)


def chunks(
    values: np.ndarray, truth: np.ndarray, region: np.ndarray | None, size: int = CHUNK_SIZE
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Flat pieces of `values` and of the boolean truth, inside the region, of about `size` elements."""
    check_shapes(values, truth, region)
    step = max(1, size * len(truth) // max(1, truth.size))
    for start in range(0, len(truth), step):
        rows = slice(start, start + step)
        inside = ... if region is None else as_mask(region[rows])
        piece = values[rows][inside].ravel()
        if piece.dtype.kind == "f" and not np.isfinite(piece).all():
            raise InputError(
                "The prediction holds NaN or infinity; replace those values or leave them out by a region."
            )
        yield piece, as_mask(truth[rows][inside]).ravel()
