"""The network's radius, corrected on the image where a vessel is clear enough to measure."""

import torch
from torch import Tensor

from vesselflow.flow.fields import Flow
from vesselflow.flow.sampling import sample

STEPS = 16  # along each spoke, out to twice the radius
MOST_CHANGE = 1.4  # factor: a neighbour or a fork within reach must not run away with the estimate
CLEAR = (1.0, 4.0)  # contrasts between which the measurement takes over from the network


def refine_radius(image: Tensor, at: Tensor, flow: Flow) -> Tensor:
    """(B, 1, N): the half width at half maximum across the flow, in a prepared (B, 1, *spatial) image."""
    out = (torch.arange(STEPS, device=at.device) + 0.5) * 2 / STEPS
    spokes = (torch.cat([flow.normals, -flow.normals], 1) * flow.radius[:, None]).transpose(1, 2)
    values = sample(image, at[:, :, None, None] + spokes[:, :, :, None] * out[:, None], image.shape[2:])[:, 0]
    peak = values[:, :, : STEPS // 4].mean(1, keepdim=True).amax(2, keepdim=True)
    floor = values[:, :, -STEPS // 4 :].mean(2, keepdim=True)
    contrast = (peak - floor).clamp(min=1e-3)
    inside = (2 * (values - floor) / contrast - 0.5).clamp(0, 1)  # a soft cut at one half, finer than the steps
    factor = (2 * inside.mean((1, 2))).clamp(1 / MOST_CHANGE, MOST_CHANGE)[:, None]
    trust = ((contrast.amin(1) - CLEAR[0]) / (CLEAR[1] - CLEAR[0])).clamp(0, 1)
    return flow.radius * factor**trust
