"""Weights on disk: a bare state dict, whose buffers say what it is."""

from pathlib import Path

import torch
from torch import Tensor

from vesselflow.errors import InputError
from vesselflow.io import atomic_path
from vesselflow.networks.unet import FORMAT_VERSION, FlowUNet

SHIPPED = {2: "model.pt", 3: "model_3d.pt"}  # under a bundle's models/


def load_network(path: str | Path) -> FlowUNet:
    """The network stored at `path`, whole, on the CPU and in evaluation mode."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such weights file")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises a different type for each way that a file can be broken
        raise InputError(f"{path}: not a weights file, or a damaged one ({type(error).__name__})") from error
    if not isinstance(state, dict) or not all(
        isinstance(state.get(key), Tensor) for key in ("format_version", "field_head.weight")
    ):
        raise InputError(f"{path}: not vesselflow weights; give the model.pt that training wrote")
    if state["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path}: weights of format {int(state['format_version'])} need a newer vesselflow")
    with torch.random.fork_rng(devices=[]):  # loading must not move a seeded run
        network = FlowUNet(state["field_head.weight"].ndim - 2)
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{path}: the weights do not fit the network: {' '.join(str(error).split())[:200]}") from error
    if not all(parameter.isfinite().all() for name, parameter in state.items() if name != "fitted_threshold"):
        raise InputError(f"{path}: the weights hold values that are not finite")
    return network.eval()


def save_network(network: FlowUNet, path: str | Path) -> None:
    with atomic_path(Path(path)) as temporary, temporary.open("wb") as file:
        torch.save({name: value.detach().cpu().contiguous() for name, value in network.state_dict().items()}, file)
