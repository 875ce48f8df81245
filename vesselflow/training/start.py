"""Where a run starts, and so which stages it goes through."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from vesselflow.errors import InputError
from vesselflow.inference import Networks
from vesselflow.networks import METHODS, FlowUNet
from vesselflow.options import as_choice, as_whole
from vesselflow.training.images import TrainingImages
from vesselflow.training.stages import Stage


class Start:
    """The network to train and the stages to train it with.

    Args:
        build: makes an untrained network for a number of dimensions.
        plans: the stages for "flow", and for the mask from "scratch", to "adapt" a taught mask, and on "labels".
        start_from: weights, or "none". By default the mask starts from the shipped weights, the flow from scratch.
        method: by default that of the weights.
    """

    def __init__(
        self,
        images: TrainingImages,
        build: Callable[[int], FlowUNet],
        plans: Mapping[str, Sequence[Stage]],
        bundle_root: Any,
        start_from: Any = None,
        method: Any = None,
        seed: Any = 0,
    ) -> None:
        method, dims = as_choice("method", method, METHODS), images.spatial_dims
        supervised = "label" in images.partners
        if supervised and method == "flow":
            raise InputError("--labels teaches the mask, which --method flow lacks; use --fit-threshold with it")
        torch.manual_seed(as_whole("seed", seed, least=0) or 0)
        self.network = build(dims)
        taught = None
        if str(start_from).lower() != "none" if start_from is not None else method != "flow":
            self.network.load_state_dict(Networks(bundle_root, start_from, "cpu")[dims].state_dict())
            taught = self.network.get_method()
        method = "mask" if supervised else method or taught or "mask"
        self.network.set_method(method)
        self.network.fitted_threshold.fill_(torch.nan)  # it belonged to the weights as they were
        self.plan = (
            "labels" if supervised else "flow" if method == "flow" else "adapt" if taught == "mask" else "scratch"
        )
        if self.plan not in plans:
            raise InputError("training on labels needs configs/finetune.json after configs/train.json")
        self.stages = plans[self.plan]
