"""The config's steps, applied to one image in three stages that can overlap."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.transforms import Compose, LoadImaged, SaveImaged

from vesselflow.inference.weights import Networks
from vesselflow.transforms import Measured, Overlayd


def _apply(transforms: Iterable[Callable], data: dict[str, Any]) -> dict[str, Any]:
    """In place, unlike a Compose, which keeps its input and so every array that a step has replaced."""
    for transform in transforms:
        data.update(transform(data))
    return data


class Pipeline:
    """`read` and `finish` use files, NumPy and one core; `compute` uses torch and the device."""

    def __init__(self, preprocessing: Compose, networks: Networks, inferer: Inferer, postprocessing: Compose) -> None:
        self.networks, self.inferer = networks, inferer
        pre, post = list(preprocessing.transforms), list(postprocessing.transforms)
        loaded = max((at + 1 for at, step in enumerate(pre) if isinstance(step, LoadImaged)), default=0)
        late = (at for at, step in enumerate(post) if isinstance(step, Measured | Overlayd | SaveImaged))
        restored = next(late, len(post))
        self._reading, self._preparing = pre[:loaded], pre[loaded:]
        self._restoring, self._finishing = post[:restored], post[restored:]

    def read(self, data: dict[str, Any]) -> dict[str, Any]:
        return _apply(self._reading, data)

    @torch.no_grad()
    def compute(self, data: dict[str, Any]) -> dict[str, Any]:
        _apply(self._preparing, data)
        dims = data["image"].ndim - 1
        (data["pred"],) = self.inferer(inputs=data["image"].as_tensor()[None], network=self.networks[dims])
        data["image"] = MetaTensor(torch.empty(0), meta=data["image"].meta)  # only its meta data is needed from here on
        data["choices"]["weights"] = str(self.networks.paths[dims])
        return _apply(self._restoring, data)

    def finish(self, data: dict[str, Any], save: bool = True) -> dict[str, Any]:
        return _apply((step for step in self._finishing if save or not isinstance(step, SaveImaged)), data)
