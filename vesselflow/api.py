"""The Python functions: `configs/inference.json` on one image in memory, and the measuring of one mask."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from vesselflow import bundle
from vesselflow.cohort import measure_on
from vesselflow.errors import InputError
from vesselflow.inputs import read_partner, read_scan, respaced
from vesselflow.io import Geometry, Source, find_sources, pair, read_mask, read_regions
from vesselflow.io.reading import as_source
from vesselflow.options import OUTPUTS, as_numbers, as_outputs, as_path, as_radius, as_threshold, optional

if TYPE_CHECKING:
    from vesselflow.inference import Pipeline
    from vesselflow.measuring import Measurements

Image = str | os.PathLike | np.ndarray
Spacing = Sequence[float] | float | None


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Arrays on the input's grid, (y, x) or (z, y, x). What was not among the `outputs` is None."""

    mask: np.ndarray  # bool
    choices: dict[str, Any]  # as in summary.csv
    geometry: Geometry
    vesselness: np.ndarray | None = None
    probability: np.ndarray | None = None
    radius: np.ndarray | None = None  # in `unit`
    direction: np.ndarray | None = None  # (d, *spatial) unit vectors, with components in the array's axis order
    branches: np.ndarray | None = None  # (2 d, *spatial): b1, then b2
    overlay: np.ndarray | None = None  # (H, W, 3) uint8
    measurements: "Measurements | None" = None

    @property
    def spacing(self) -> tuple[float, ...] | None:
        return self.geometry.spacing

    @property
    def unit(self) -> str:
        return self.geometry.unit


@lru_cache(maxsize=32)
def _pipeline(**overrides: Any) -> "Pipeline":
    with bundle.unwrapped():
        return bundle.parse("inference.json", overrides).get_parsed_content("pipeline")


def _one(image: Any, stack: bool) -> Source | np.ndarray:
    if not isinstance(image, str | os.PathLike):
        return np.asarray(image)
    sources = find_sources(image, stack=True) if stack else [as_source(as_path(image))]
    if len(sources) > 1:
        raise InputError(f"{image}: holds {len(sources)} images or stacks; name one of them")
    return sources[0]


def _partner(spec: Any, of: Source | np.ndarray, stack: bool) -> Source | np.ndarray:
    if isinstance(of, Source) and isinstance(spec, str | os.PathLike):
        return pair([of], spec, stack=stack)[of.name]
    return _one(spec, stack)


def segment(
    image: Image,
    spacing: Spacing = None,
    outputs: Sequence[str] | str = ("mask", "vesselness"),
    weights: str | os.PathLike | None = None,
    device: Any = None,
    *,
    method: str | None = None,
    threshold: float | None = None,
    polarity: str | None = None,
    radius: Sequence[float] | None = None,
    unit: str | None = None,
    roi: Image | None = None,
    channel: int | str | None = None,
    stack: bool = False,
    field_of_view: bool | str = True,
    float32: bool = False,
    colour_by_radius: bool = False,
) -> Segmentation:
    """Finds the vessels in one image. The options are the command line's; bad input raises `InputError`.

    Args:
        image: a path, or an array of shape (H, W), (H, W, 3) or (D, H, W).
        spacing: in the array's axis order, which for a path is (y, x) or (z, y, x).
        roi: a path, or an array of the image's spatial shape.
    """
    pipeline = _pipeline(
        outputs=as_outputs(outputs),
        weights=None if optional(weights) is None else as_path(weights).absolute(),
        device=device,
        method=method,
        threshold=as_threshold(threshold),
        polarity=polarity,
        radius=as_radius(radius),
        channel=channel,
        field_of_view=field_of_view,
        float32=float32,
        colour_by_radius=colour_by_radius,
    )
    source, sizes = _one(image, stack), as_numbers("spacing", spacing, (1, 2, 3))
    data = {
        "image": read_scan(source, channel=optional(channel), spacing=sizes, unit=unit),
        "region": None if roi is None else _partner(roi, source, stack),
    }
    results = pipeline(data, save=False)
    return Segmentation(**{name: results[name] for name in (*OUTPUTS, "choices", "geometry") if name in results})


def measure(
    mask: Image | Segmentation,
    spacing: Spacing = None,
    unit: str | None = None,
    regions: Image | None = None,
    *,
    stack: bool = False,
) -> "Measurements":
    """Centrelines, radii and junctions of a mask: a path, an array, or what `segment` returned.

    Args:
        spacing: in the array's axis order, and in `unit`. It replaces the file's.
        regions: a label map, for figures region by region.
    """
    sizes = as_numbers("spacing", spacing, (1, 2, 3))
    source = _one(mask.mask if isinstance(mask, Segmentation) else mask, stack)
    if isinstance(source, Source):
        scan = respaced(read_mask(source), source, sizes, unit)
        array, geometry = scan.array[0], scan.geometry
    else:
        grid = mask.geometry if isinstance(mask, Segmentation) else Geometry.unplaced(source.shape, suffix=".tif")
        array, geometry = source, grid.with_spacing(sizes, unit)
    zones = None if regions is None else read_partner(_partner(regions, source, stack), geometry, read_regions)
    return measure_on(array, geometry, zones)
