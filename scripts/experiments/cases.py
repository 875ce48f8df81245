"""A case of a public data set: where its files are, and what they hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np
from scipy import ndimage

from scripts.experiments import tubetk
from vesselflow import io
from vesselflow.errors import InputError
from vesselflow.io.geometry import LPS_TO_RAS


@dataclass(frozen=True)
class Sample:
    """A case in memory. `image` is (y, x), (y, x, 3) or (z, y, x); `truth` and `region` are boolean on its grid."""

    image: np.ndarray
    spacing: tuple[float, ...] | None
    truth: np.ndarray | None
    region: np.ndarray | None


@dataclass(frozen=True)
class Case:
    """The files of one image."""

    name: str
    image: Path
    truth: tuple[Path, ...] = ()  # The truth is the union of these masks, or one TubeTK model.
    region: Path | None = None
    second_observer: Path | None = None
    points: Path | None = None  # Sparse truth, as in VESSEL12.
    spacing: tuple[float, ...] | None = None  # In the array's axis order, where the files do not store it.
    unit: str | None = None
    stack: bool = False  # The image and the truth are folders of slices.
    truth_above: float | None = None  # For labels saved with loss.
    lit_region: bool = False  # There is no file of the field of view: it is the lit part of the picture.

    @property
    def labelled(self) -> bool:
        return bool(self.truth or self.points)

    @property
    def spatial_dims(self) -> int:
        return len(io.read_shape(self._source(self.image)))

    def read(self) -> Sample:
        scan = io.read(self._source(self.image))
        image = scan.array[0] if len(scan.array) == 1 else np.moveaxis(scan.array, 0, -1)
        masks = [self.read_mask(path, scan.geometry) for path in self.truth]
        region = None
        if self.region:
            region = self.read_mask(self.region, scan.geometry)
        elif self.lit_region:
            region = _lit_region(scan.array[0])
        truth = reduce(np.logical_or, masks) if masks else None
        return Sample(image, self.spacing or scan.geometry.spacing, truth, region)

    def read_mask(self, path: Path, geometry: io.Geometry | None = None) -> np.ndarray:
        """One of this case's masks, such as its second observer's, on the image's grid."""
        geometry = geometry or io.read_geometry(self._source(self.image))
        if ".tre" in path.suffixes:
            return _draw_model(path, geometry)
        if self.truth_above is None:
            mask = io.read_mask(self._source(path)).array[0]
        else:
            mask = io.read_map(self._source(path)) > self.truth_above
        if mask.shape != geometry.shape:
            raise InputError(f"{path}: has shape {mask.shape}, its image {geometry.shape}; use the original files.")
        return mask

    def _source(self, path: Path) -> io.Source | Path:
        return io.find_sources(path, stack=True)[0] if self.stack else path


def _draw_model(path: Path, geometry: io.Geometry) -> np.ndarray:
    to_world = (LPS_TO_RAS @ geometry.affine)[:3]  # The change of axes is its own inverse.
    steps = np.linalg.norm(to_world[:, :3], axis=0)
    mask = tubetk.rasterise(
        tubetk.read_tubes(path), geometry.shape, steps[::-1], origin=to_world[:, 3], direction=to_world[:, :3] / steps
    )
    if not mask.any():
        raise InputError(f"{path}: none of its tubes lies inside the image; use the subject's original MRA.")
    return mask


def _lit_region(red: np.ndarray) -> np.ndarray:
    """The field of view of a fundus picture: the largest patch that is clearly redder than the frame, filled."""
    red = ndimage.uniform_filter(red.astype(np.float32), 3)
    frame, lit = np.percentile(red, (5, 60))
    patches, _ = ndimage.label(red > frame + (lit - frame) / 5)
    return ndimage.binary_fill_holes(patches == np.bincount(patches[patches > 0]).argmax())


@dataclass(frozen=True)
class Dataset:
    name: str
    train: tuple[Case, ...]
    test: tuple[Case, ...]

    @classmethod
    def unsplit(cls, name: str, cases: Sequence[Case]) -> "Dataset":
        """Trains on every image without its labels, and tests on those that have some."""
        images = tuple(replace(case, truth=(), second_observer=None) for case in cases)
        return cls(name, images, tuple(case for case in cases if case.labelled))

    @property
    def spatial_dims(self) -> int:
        return self.test[0].spatial_dims

    @property
    def has_training_labels(self) -> bool:
        return any(case.labelled for case in self.train)

    @property
    def fitting(self) -> tuple[Case, ...]:
        """The cases on which scales and thresholds are chosen: the test cases only if no others have labels."""
        return self.train if self.has_training_labels else self.test
