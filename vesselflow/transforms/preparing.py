"""`vesselflow.preparation` as a transform."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor

from vesselflow.devices import choose_device
from vesselflow.grids import slabs, thin_out
from vesselflow.io import Geometry, check_memory
from vesselflow.io.geometry import PIXELS, Placement
from vesselflow.io.memory import BYTES_PER_VOXEL
from vesselflow.options import POLARITIES, as_choice, as_outputs, as_radius, as_switch
from vesselflow.preparation import prepare
from vesselflow.transforms.axes import reverse_axes

BYTES_PER_CHANNEL = 8  # of a further map: float32 on the input's grid, and float16 on one up to twice as fine


def _geometry_of(image: MetaTensor) -> Geometry:
    """The grid of an image that a host loaded."""
    affine = image.affine.numpy()
    unit = PIXELS if np.array_equal(affine, np.eye(4)) else "mm"
    return Geometry.placed(Placement(tuple(image.shape[:0:-1]), affine, unit), ".nii.gz")


def _preview(image: Tensor, polarity: str) -> np.ndarray:
    """What the overlay is drawn on. A volume is kept in one byte a voxel, with vessels bright for its projections."""
    if image.ndim == 3:
        return image.numpy()
    sample = thin_out(image[0], 200_000).float()
    sample = sample[sample.isfinite()]
    low, high = (float(sample.min()), float(sample.max())) if len(sample) else (0.0, 1.0)
    low, high = (high, low) if polarity == "dark" else (low, high)
    preview = torch.empty(image.shape, dtype=torch.uint8)
    for rows in slabs(image.shape[1:]):
        preview[:, rows] = (image[:, rows].float() - low).mul_(255 / (high - low or 1)).nan_to_num_(0).clamp_(0, 255)
    return preview.numpy()


class Prepared(MapTransform):
    """Replaces the image by what the network sees, and records the choices and the way back.

    Args:
        polarity, radius, field_of_view: see `vesselflow.preparation.prepare`.
        outputs: what later steps will make, which decides what is kept of the image and the memory needed.
        device: the work is done there if the image fits.
    """

    def __init__(
        self,
        keys: str = "image",
        polarity: str | None = None,
        radius: Any = None,
        field_of_view: Any = True,
        outputs: Any = "mask",
        device: Any = "cpu",
    ) -> None:
        super().__init__(keys)
        self.polarity, self.radius = as_choice("polarity", polarity, POLARITIES), as_radius(radius)
        self.field_of_view = as_switch("field_of_view", field_of_view)
        self.outputs, self.device = as_outputs(outputs), choose_device(device)

    def _place(self, shape: tuple[int, ...]) -> torch.device:
        channels = {"probability": 1, "radius": 1, "direction": len(shape), "branches": 2 * len(shape)}
        voxel_bytes = BYTES_PER_VOXEL + BYTES_PER_CHANNEL * sum(channels.get(name, 0) for name in self.outputs)
        check_memory(shape, voxel_bytes)
        fits = self.device.type == "cuda" and 2 * voxel_bytes * np.prod(shape) < torch.cuda.mem_get_info(self.device)[0]
        return self.device if fits else torch.device("cpu")

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        d, (key,) = dict(data), self.keys
        loaded = d[key]
        geometry = d.get("geometry") or _geometry_of(loaded)
        device = self._place(geometry.shape)
        image = reverse_axes(loaded).reshape(-1, *geometry.shape).contiguous()
        working, preparation = prepare(
            image.to(device),
            geometry.spacing,
            polarity=self.polarity,
            radius=self.radius,
            roi=None if d.get("region") is None else torch.from_numpy(d["region"]).to(device),
            field_of_view=self.field_of_view,
        )
        if {"overlay", "measurements"} & set(self.outputs):
            d["preview"] = _preview(image.cpu(), preparation.polarity)
        # The meta data goes on describing the input's grid, which is where hosts expect the result.
        d[key] = MetaTensor(reverse_axes(working), meta={**loaded.meta, "spatial_shape": np.array(loaded.shape[1:])})
        spacing = " ".join(f"{step:.7g}" for step in reversed(geometry.spacing or ()))
        choices = preparation.choices() | d.get("choices", {}) | {"spacing": spacing, "unit": geometry.unit}
        return d | {"geometry": geometry, "preparation": preparation, "choices": choices, "region": None}
