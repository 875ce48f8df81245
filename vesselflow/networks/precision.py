"""Running the network as fast as the hardware allows."""

import copy
from typing import Any

import torch
from monai.networks.blocks import Convolution
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from vesselflow.networks.unet import FlowUNet


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def channels_last(spatial_dims: int) -> torch.memory_format:
    return torch.channels_last if spatial_dims == 2 else torch.channels_last_3d


def freeze(network: FlowUNet, reduced_precision: bool = True) -> FlowUNet:
    """A copy for inference, with batch norm folded into the convolutions."""
    frozen = copy.deepcopy(network).eval().requires_grad_(False)
    for block in frozen.modules():
        if isinstance(block, Convolution):
            conv: Any = block.conv
            adn: Any = block.adn
            if not isinstance(adn.N, nn.Identity):
                block.conv, adn.N = fuse_conv_bn_eval(conv, adn.N), nn.Identity()
    dtype = fast_dtype(network.format_version.device) if reduced_precision else torch.float32
    for part in frozen.children():  # the network's own buffers keep their precision
        part.to(dtype=dtype, memory_format=channels_last(network.spatial_dims))  # type: ignore[call-overload]
    return frozen
