"""From the inferer's maps on the working grid to a mask and maps on the input's."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor

from vesselflow.errors import InputError
from vesselflow.flow import label_free_threshold
from vesselflow.options import MAPS, as_outputs, as_threshold
from vesselflow.preparation import Preparation
from vesselflow.transforms.axes import reverse_axes

SCORES = {"mask": "probability", "flow": "vesselness"}  # the map that each method cuts


@dataclass(frozen=True)
class Prediction:
    """One image's maps on the working grid, (C, [z,] y, x) each. No dict, which hosts would take apart."""

    maps: dict[str, Tensor]
    method: str
    fitted_threshold: float  # NaN unless the weights have one for this method

    @property
    def score(self) -> Tensor:
        return self.maps[SCORES[self.method]]


class ChooseThresholdd(MapTransform):
    """Records the cut: `threshold`, else one fitted with the weights, else one that needs no labels."""

    def __init__(self, keys: str = "pred", threshold: Any = None) -> None:
        super().__init__(keys)
        self.threshold = as_threshold(threshold)

    def choose(self, prediction: Prediction) -> tuple[float, str]:
        if self.threshold is not None:
            if prediction.method == "mask" and not 0 <= self.threshold <= 1:
                raise InputError(f"threshold {self.threshold:g} is no probability; give 0 to 1, or use --method flow")
            return self.threshold, "option"
        if not math.isnan(prediction.fitted_threshold):
            return prediction.fitted_threshold, "weights"
        return (0.5, "default") if prediction.method == "mask" else (label_free_threshold(prediction.score), "image")

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        prediction = data[self.keys[0]]
        threshold, origin = self.choose(prediction)
        choices = {"method": prediction.method, "threshold": threshold, "threshold_from": origin}
        return {**data, "choices": data["choices"] | choices}


def _nearest(field: Tensor, preparation: Preparation) -> Tensor:
    """As `Preparation.restore` without interpolating: neighbours may point opposite ways, or lie in other vessels."""
    result = torch.zeros(len(field), *preparation.shape, device=field.device)
    for channel, restored in zip(field, result):
        for axis, (size, part) in enumerate(zip(channel.shape, preparation.box)):
            count = part.stop - part.start
            channel = channel.index_select(axis, (2 * torch.arange(count).to(field.device) + 1) * size // (2 * count))
        restored[preparation.box] = channel
        if preparation.region is not None:
            restored.masked_fill_(~preparation.region.to(field.device), 0)
    return result


def restore_map(name: str, field: Tensor, preparation: Preparation) -> Tensor:
    """One of the inferer's maps on the input's grid, as (C, *spatial) float32."""
    if name in SCORES.values():
        return preparation.restore_score(name, field)
    restored = _nearest(field, preparation)
    return restored.mul_(preparation.pixel) if name == "radius" else restored


class RestoreGridd(MapTransform):
    """Brings the maps back to the input's grid, and makes `pred` the uint8 mask.

    The score is cut after it is enlarged, so the mask's edges are as fine as the input's pixels.
    """

    def __init__(self, keys: str = "pred", outputs: Any = "mask", image_key: str = "image") -> None:
        super().__init__(keys)
        self.maps, self.image_key = [name for name in as_outputs(outputs) if name in MAPS], image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        d, (key,) = dict(data), self.keys
        prediction, preparation, meta = d[key], d["preparation"], d[self.image_key].meta
        mask = preparation.restore_score(SCORES[prediction.method], prediction.score, d["choices"]["threshold"]).cpu()
        d["mask"] = mask[0].numpy()
        d[key] = MetaTensor(reverse_axes(mask.view(torch.uint8).view(1, *meta["spatial_shape"][::-1])), meta=dict(meta))
        for name in self.maps:
            d[name] = restore_map(name, prediction.maps[name], preparation).squeeze(0).cpu().numpy()
        return d | {"preparation": None}
