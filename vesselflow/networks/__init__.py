"""The U-Net, its weights on disk, and its fast form for inference."""

from vesselflow.networks.precision import freeze
from vesselflow.networks.unet import METHODS, FlowUNet
from vesselflow.networks.weights import SHIPPED, load_network, save_network

__all__ = ["METHODS", "SHIPPED", "FlowUNet", "freeze", "load_network", "save_network"]
