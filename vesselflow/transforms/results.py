"""What is made from the finished mask: measurements, a picture, and files."""

from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import MapTransform, SaveImaged

from vesselflow.cohort import all_or_none, measure_on
from vesselflow.io import output_path, write_map, write_mask, write_picture
from vesselflow.io.formats import split_name
from vesselflow.io.geometry import MILLIMETRES_PER
from vesselflow.options import MAPS, as_outputs, as_path, as_switch
from vesselflow.report import overlay

Data = dict[Hashable, Any]


class Measured(MapTransform):
    """Adds `measurements`, if they are among the `outputs`."""

    def __init__(self, keys: str = "mask", outputs: Any = "measurements") -> None:
        super().__init__(keys)
        self.wanted = "measurements" in as_outputs(outputs)

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        if not self.wanted:
            return dict(data)
        return {**data, "measurements": measure_on(data[self.keys[0]], data["geometry"])}


class Overlayd(MapTransform):
    """Adds `overlay`, if `Prepared` kept a preview to draw it on."""

    def __init__(self, keys: str = "mask", colour_by_radius: Any = False) -> None:
        super().__init__(keys)
        self.colour_by_radius = as_switch("colour_by_radius", colour_by_radius)

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        if data.get("preview") is None:
            return dict(data)
        mask, geometry, radius = data[self.keys[0]], data["geometry"], None
        if self.colour_by_radius:
            radius = (data.get("measurements") or measure_on(mask, geometry)).radius_map()
        picture = overlay(data["preview"], mask, geometry.spacing, radius, geometry.unit)
        return {**data, "overlay": picture, "preview": None}


def _x_first(vectors: np.ndarray) -> np.ndarray:
    """Files have x as their first axis, so it is their vectors' first component too."""
    dims = vectors.ndim - 1
    return vectors[np.arange(len(vectors)).reshape(-1, dims)[:, ::-1].ravel()]


class SaveImageOutputsd(SaveImaged):
    """Writes the mask and every other output in the data, all or none, and lists them under `files`.

    MONAI Label drops it for its base class, and MONAI Deploy for its name.
    """

    def __init__(self, keys: str = "mask", output_dir: Any = ".") -> None:
        super().__init__(keys)
        self.output_dir = as_path(output_dir)

    def _write(self, data: Mapping[Hashable, Any]) -> Iterator[Path]:
        folder, geometry = self.output_dir, data["geometry"]
        name = data.get("name") or split_name(Path(data["pred"].meta["filename_or_obj"]))[0]
        yield write_mask(folder, name, data[self.keys[0]], geometry)
        for kind in (kind for kind in MAPS if kind in data):
            array = data[kind] if data[kind].shape == geometry.shape else _x_first(data[kind])
            yield write_map(folder, name, kind, array, geometry)
        if "overlay" in data:
            yield write_picture(output_path(folder, name, "overlay", geometry), data["overlay"])
        if "measurements" in data:
            from vesselflow.measuring import write_measurements

            yield from write_measurements(folder, name, data["measurements"])

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        return {**data, "files": all_or_none(self._write(data))}


class FitForLabeld(MapTransform):
    """Under MONAI Label, known by its `image_path`, hands the mask over so that Label's writer gets it right.

    Left alone, the writer makes a volume of a picture, drops the position of a 2D scan, takes any unit for mm,
    and stores a JPEG's mask as a JPEG.
    """

    def __init__(self, keys: str = "pred", image_key: str = "image") -> None:
        super().__init__(keys)
        self.image_key = image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        d, (key,) = dict(data), self.keys
        if "image_path" not in d:
            return d
        geometry, meta = d["geometry"], dict(d[self.image_key].meta)
        if placement := geometry.placement:
            shape = (*placement.shape[::-1], 1)[:3]
            d[key] = d[key].reshape(1, *shape)
            scale = MILLIMETRES_PER.get(placement.unit, 1) if placement.nifti_fields else 1  # as ITK reads the image
            meta |= {"spatial_shape": np.array(shape), "original_affine": np.diag([scale] * 3 + [1]) @ placement.affine}
            d[self.image_key] = MetaTensor(d[self.image_key].as_tensor(), meta=meta)
        elif d[key].ndim == 3:
            d[key] = d[key][0]
        d["result_extension"] = d.get("result_extension") or geometry.suffix
        d["result_dtype"] = d.get("result_dtype") or "uint8"
        return d
