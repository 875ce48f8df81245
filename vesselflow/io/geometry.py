"""An image in memory, and the grid that it lies on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vesselflow.errors import InputError

PIXELS = "px"
MILLIMETRES_PER = {"nm": 1e-6, "um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3}
_SPELLINGS = {
    PIXELS: ("pixel", "voxel"),
    "nm": ("nanometer", "nanometre"),
    "um": ("\u03bcm", "\\u00b5m", "micron", "micrometer", "micrometre"),
    "mm": ("millimeter", "millimetre"),
    "cm": ("centimeter", "centimetre"),
    "m": ("meter", "metre"),
}

# DICOM and ITK point x to the patient's left and y to the back; NIfTI and MONAI point them the other way.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def unit_named(text: object) -> str | None:
    """The short name of a unit of length however it is spelt, or None if it is not one that we know."""
    word = str(text).strip().casefold().removesuffix("s")
    return next((unit for unit, spellings in _SPELLINGS.items() if word == unit or word in spellings), None)


def _is_spacing(values: Sequence[float] | np.ndarray) -> bool:
    return all(0 < value < np.inf for value in values)


def _scaled_identity(spacing: Sequence[float] | None) -> np.ndarray:
    return np.diag([*reversed(spacing or ()), 1.0, 1.0, 1.0, 1.0][:4])


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a file puts its voxels in the world, kept as the file has it so that outputs overlay it exactly."""

    shape: tuple[int, ...]  # in array order, with any axes of length one
    affine: np.ndarray
    unit: str
    nifti_fields: dict[str, Any] | None = None  # qform and sform, numbers only


@dataclass(frozen=True, eq=False)
class Geometry:
    """The grid of an image. `shape` and `spacing` are (y, x) or (z, y, x); `affine` takes (x, y, z) to RAS."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    unit: str
    affine: np.ndarray
    suffix: str = ".nii.gz"  # of the mask that goes with the image
    placement: Placement | None = None

    @classmethod
    def unplaced(
        cls, shape: Sequence[int], spacing: Sequence[float] | None = None, unit: str = PIXELS, suffix: str = ".nii.gz"
    ) -> Geometry:
        """The grid of a picture or stack that has no position in the world. Unusable spacing counts as none."""
        sizes = tuple(map(float, spacing)) if spacing is not None and _is_spacing(spacing) else None
        suffix = ".png" if len(shape) == 2 else suffix
        return cls(tuple(map(int, shape)), sizes, unit if sizes else PIXELS, _scaled_identity(sizes), suffix)

    @classmethod
    def placed(cls, placement: Placement, suffix: str) -> Geometry:
        """The grid of a scan. One that is a single slice, along whichever axis, is 2D."""
        sizes = list(placement.shape[::-1][:3])
        axes = list(range(len(sizes)))
        if len(sizes) == 3 and 1 in sizes:
            axes.remove(2 - sizes[::-1].index(1))
        affine = placement.affine[:, axes + [axis for axis in range(4) if axis not in axes]]
        # Headers hold float32, so further digits are noise: 0.6 should not come back as 0.60000002.
        spacing = tuple(float(f"{step:.7g}") for step in np.linalg.norm(affine[:3, : len(axes)], axis=0)[::-1])
        shape = tuple(int(sizes[axis]) for axis in reversed(axes))
        if placement.unit == PIXELS and set(spacing) == {1.0}:
            return cls(shape, None, PIXELS, affine, suffix, placement)
        if not _is_spacing(spacing):
            return cls(shape, None, PIXELS, np.eye(4), suffix, placement)
        return cls(shape, spacing, placement.unit, affine, suffix, placement)

    def with_spacing(self, spacing: Sequence[float] | float | None, unit: str | None = None) -> Geometry:
        """This grid with the user's spacing (array order), in `unit`, else in the file's unit, else in mm.

        Outputs of a file that has a position in the world keep that file's header, or they would not overlay it.
        """
        if spacing is None and unit is None:
            return self
        name = unit_named(unit) if unit else self.unit if self.unit != PIXELS else "mm"
        if name is None:
            raise InputError(f"unit {unit!r} is not known; use one of {', '.join(MILLIMETRES_PER)} or {PIXELS}")
        if spacing is None:
            if self.spacing is None and name != PIXELS:
                raise InputError(f"unit {unit!r} was given for an image without spacing; give --spacing too")
            return replace(self, unit=name)
        sizes = self._checked(spacing)
        affine = self.affine @ _scaled_identity(list(np.divide(sizes, self.spacing or 1.0)))
        return replace(self, spacing=sizes, unit=name, affine=affine)

    def _checked(self, spacing: Sequence[float] | float) -> tuple[float, ...]:
        count = len(self.shape)
        problem = InputError(f"spacing {spacing} does not fit a {count}D image; give {count} positive numbers")
        try:
            sizes = np.broadcast_to(np.asarray(spacing, dtype=float), count)
        except (TypeError, ValueError):
            raise problem from None
        if not _is_spacing(sizes):
            raise problem
        return tuple(sizes.tolist())


@dataclass(frozen=True, eq=False)
class Scan:
    """An image: `array` is (C, *spatial), C-contiguous and in native byte order, with C = 1 (grey) or 3 (RGB)."""

    array: np.ndarray
    geometry: Geometry

    @classmethod
    def from_array(cls, array: Any, spacing: Sequence[float] | float | None = None, unit: str | None = None) -> Scan:
        """Wraps (H, W), (H, W, 3 or 4) or (D, H, W). A single slice (1, H, W) or (H, W, 1) is 2D."""
        array = np.asarray(array)
        if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "buif":
            raise InputError(
                f"an array of shape {array.shape} and type {array.dtype} is not an image; "
                "give real numbers of shape (H, W), (H, W, 3) or (D, H, W)"
            )
        three_sizes = np.ndim(spacing) == 1 and np.size(spacing) == 3  # type: ignore[arg-type]
        if array.ndim == 3 and array.shape[-1] in (3, 4) and not three_sizes:
            channels = without_repeats(np.moveaxis(array[..., :3], -1, 0))
        elif array.ndim == 3 and 1 in array.shape:
            axis = array.shape.index(1)
            channels = array.squeeze(axis)[None]
            spacing = np.delete(np.asarray(spacing), axis).tolist() if three_sizes else spacing
        else:
            channels = array[None]
        return cls(tidy(channels), Geometry.unplaced(channels.shape[1:]).with_spacing(spacing, unit))


def without_repeats(channels: np.ndarray) -> np.ndarray:
    """One channel if all are the same, as when grey is saved as RGB."""
    floating = channels.dtype.kind == "f"
    same = len(channels) > 1 and all(np.array_equal(channels[0], other, equal_nan=floating) for other in channels[1:])
    return channels[:1].copy() if same else channels


def tidy(array: np.ndarray) -> np.ndarray:
    """The array as torch and SciPy can take it, copied only if it has to be."""
    native = array.dtype.str[1:]
    return np.require(array, {"b1": "u1", "f2": "f4"}.get(native, native), ("C", "W", "A"))
