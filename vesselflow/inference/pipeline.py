"""The config's steps, applied to one image."""

import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.transforms import Compose, SaveImaged

from vesselflow.inference.weights import Networks


def _apply(transforms: Iterable[Callable], data: dict[str, Any]) -> dict[str, Any]:
    """In place, unlike a Compose, which keeps its input and so every array that a step has replaced."""
    for transform in transforms:
        data.update(transform(data))
    return data


class Pipeline:
    """Several threads may call it at once. Their volumes take turns in the network, whose tiles need most memory."""

    def __init__(self, preprocessing: Compose, networks: Networks, inferer: Inferer, postprocessing: Compose) -> None:
        self.networks, self.inferer = networks, inferer
        self.before, self.after = preprocessing.transforms, postprocessing.transforms
        self._turn = threading.Lock()

    @torch.no_grad()
    def __call__(self, data: dict[str, Any], save: bool = True) -> dict[str, Any]:
        _apply(self.before, data)
        dims = data["image"].ndim - 1
        with self._turn if dims == 3 else nullcontext():
            (data["pred"],) = self.inferer(inputs=data["image"].as_tensor()[None], network=self.networks[dims])
        data["image"] = MetaTensor(torch.empty(0), meta=data["image"].meta)  # only its meta data is needed from here on
        data["choices"]["weights"] = str(self.networks.paths[dims])
        return _apply((step for step in self.after if save or not isinstance(step, SaveImaged)), data)
