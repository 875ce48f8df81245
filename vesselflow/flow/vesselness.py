"""V(p) over a whole image, and a threshold for it that needs no labels."""

import torch
from torch import Tensor, nn

from vesselflow.flow.consistency import continuity, profile
from vesselflow.flow.fields import read_flow, sample
from vesselflow.flow.template import TubeTemplate
from vesselflow.grids import blur, thin_out

CHUNK = {"cpu": 1 << 14, "cuda": 1 << 21}  # points at a time: within a CPU's cache, and enough to fill a GPU


class Vesselness(nn.Module):
    """V(p): how well the image matches the template where the flow puts it, zero or more."""

    reach = 8

    def __init__(self, template: TubeTemplate) -> None:
        super().__init__()
        self.template = template

    def at_points(self, image: Tensor, fields: Tensor, at: Tensor) -> Tensor:
        shape = image.shape[2:]
        flow = read_flow(sample(fields, at, shape), len(shape))
        correlation, covariance = profile(self.template, image, at, flow)
        return covariance.clamp(min=0) * continuity(fields, shape, at, flow, (-4, -2, 2, 4))

    def forward(self, image: Tensor, fields: Tensor, core: tuple[slice, ...] | None = None) -> Tensor:
        """(1, *spatial) from a prepared (1, *spatial) image and its raw (field_channels, *grid) fields."""
        dims = image.ndim - 1
        image = image.float()
        result = torch.zeros_like(image)
        for points in (image[0] > 0).nonzero().split(CHUNK.get(image.device.type, CHUNK["cpu"])):
            result[0][points.unbind(1)] = self.at_points(image[None], fields[None], points.T[None].float())[0]
        return blur(result, 0.8, dims)


def label_free_threshold(vesselness: Tensor) -> float:
    """A cut for one image's V(p)."""
    return float(thin_out(vesselness, 100_000).float().std())
