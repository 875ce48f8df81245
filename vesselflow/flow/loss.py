"""Eq. 4: the self-supervised loss."""

import torch
from torch import Tensor, nn

from vesselflow.flow.consistency import bifurcation, continuity, profile
from vesselflow.flow.fields import read_flow
from vesselflow.flow.sampling import sample
from vesselflow.flow.template import TubeTemplate

WALK = (-1.5, -0.5, 0.5, 1.5)  # radii: Eq. 2's integral to 2r by the midpoint rule, for either sign of the axis
SIGNED_SHARE = 0.1


def draw_points(weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`count` pixels of each (B, 1, *spatial) map, in proportion to it: flat indices (B, N), positions (B, d, N)."""
    total = (weight.flatten(1).float() + 1e-9).cumsum(1)
    strata = (torch.arange(count, device=weight.device) + torch.rand(len(weight), count, device=weight.device)) / count
    index = torch.searchsorted(total, strata * total[:, -1:]).clamp(max=total.shape[1] - 1)
    return index, torch.stack(torch.unravel_index(index, weight.shape[2:]), 1).float()


class FlowLoss(nn.Module):
    """Profile consistency, path continuity and bifurcation, estimated on a random sample of the pixels.

    Args:
        template: the tube to match.
        continuity_weight: lambda 1 of Eq. 4.
        bifurcation_weight: lambda 2 of Eq. 4.
        points: pixels sampled from each image.
    """

    def __init__(
        self,
        template: TubeTemplate,
        continuity_weight: float = 0.1,
        bifurcation_weight: float = 0.5,
        points: int = 384,
    ) -> None:
        super().__init__()
        self.template = template
        self.weights = {"profile": 1.0, "continuity": continuity_weight, "bifurcation": bifurcation_weight}
        self.points = points

    def terms(self, fields: Tensor, image: Tensor, at: Tensor) -> dict[str, Tensor]:
        """Each term's (B, N) values at positions `at`, from -1 (best) to 1. A term without weight is left out."""
        shape = image.shape[2:]
        flow = read_flow(sample(fields, at, shape), len(shape))
        terms = {"profile": -profile(self.template, image, at, flow)[0]}
        if self.weights["continuity"]:
            terms["continuity"] = -continuity(fields, shape, at, flow, WALK, SIGNED_SHARE)
        if self.weights["bifurcation"]:
            terms["bifurcation"] = -bifurcation(self.template, image, at, flow)
        return terms

    def forward(self, fields: Tensor, image: Tensor, region: Tensor | None = None) -> dict[str, Tensor]:
        """The mean of each term over the region, and their weighted sum under "flow".

        `fields` is (B, field_channels, *grid); `image` and `region` are (B, 1, *spatial).
        """
        image = self.template.smooth(image)
        # Vessels can be a thousandth of a volume, so there the bright voxels are drawn more often.
        interest = 0.3 + image.clamp(0, 3).square() if image.ndim == 5 else torch.ones_like(image)
        _, at = draw_points(interest if region is None else interest * region, self.points)
        terms = {name: values.mean() for name, values in self.terms(fields, image, at).items()}
        return {**terms, "flow": torch.stack([self.weights[name] * terms[name] for name in terms]).sum()}
