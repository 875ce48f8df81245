"""The mathematics of the paper, written once for 2D and 3D."""

from vesselflow.flow.fields import RADIUS_RANGE, Flow, field_channels, read_flow
from vesselflow.flow.loss import FlowLoss
from vesselflow.flow.template import TubeTemplate
from vesselflow.flow.vesselness import Vesselness, label_free_threshold

__all__ = [
    "RADIUS_RANGE",
    "Flow",
    "FlowLoss",
    "TubeTemplate",
    "Vesselness",
    "field_channels",
    "label_free_threshold",
    "read_flow",
]
