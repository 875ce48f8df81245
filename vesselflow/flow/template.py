"""The template T of Eq. 1, and its match with an image."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vesselflow.flow.sampling import sample_normalised
from vesselflow.grids import blur

# By dimension: pixels added to the radius for the arm's length, the image's smoothing, and the variation below
# which a patch counts as flat. With a sphere of directions to choose from, a template finds a tube in any noise,
# so in 3D it is longer and takes less notice of faint detail.
DEFAULTS = {2: (0.5, 0.0, 0.01), 3: (1.5, 0.6, 0.5)}


class TubeTemplate(nn.Module):
    """One arm of a tube that leads away from a point, as samples along spokes around its axis.

    Args:
        spatial_dims: 2 or 3.
        profile: the expected brightness at equal steps from the axis out to `reach` radii. The default is a bright
            tube, its negative a dark one, and (-1, -1, 1, -1) a hollow one such as an airway.
        reach: how far the profile extends from the axis, in radii.
        stations: distances along the arm, in radii, at which the profile is sampled.
        spokes: directions around the axis in 3D. In 2D there are two.
    """

    offsets: Tensor
    weights: Tensor
    sides: Tensor

    def __init__(
        self,
        spatial_dims: int,
        profile: Sequence[float] = (1, 1, -1, -1),
        reach: float = 2.0,
        stations: Sequence[float] = (0.5, 1.5),
        spokes: int = 4,
    ) -> None:
        super().__init__()
        self.lead, self.smoothing, self.noise = DEFAULTS[spatial_dims]
        values = torch.tensor(profile, dtype=torch.float32)
        if len(values) < 2 or values.std() == 0:
            raise ValueError(f"a template's profile must vary, got {tuple(profile)}")
        spokes = 2 if spatial_dims == 2 else spokes
        spoke, station, step = torch.meshgrid(*map(torch.arange, (spokes, len(stations), len(values))), indexing="ij")
        out = (step + 0.5) * reach / len(values)
        angle = 2 * math.pi * (spoke + (spatial_dims - 2) * station / len(stations)) / spokes  # staggered in 3D
        along = torch.tensor(stations, dtype=torch.float32)[station]
        offsets = [torch.ones_like(out), along, out * angle.cos(), out * angle.sin()][: 1 + spatial_dims]
        # A side is half of the spokes, and each is matched alone: an edge looks like a tube from one side only.
        member = (torch.arange(spokes)[:, None] - spoke.flatten()) % spokes < spokes // 2
        sides = member / member.sum(1, keepdim=True)
        values = (values - values.mean()) / values.std(correction=0)
        self.register_buffer("offsets", torch.stack(offsets, -1).flatten(0, 2), persistent=False)
        self.register_buffer("sides", sides, persistent=False)
        self.register_buffer("weights", sides * values.repeat(spokes * len(stations)), persistent=False)

    def smooth(self, image: Tensor) -> Tensor:
        """A (B, 1, *spatial) image as the template should be given it."""
        return blur(image, self.smoothing, image.ndim - 2)

    def forward(
        self, image: Tensor, at: Tensor, radius: Tensor, arms: Tensor, normals: Tensor, skip: float = 0.0
    ) -> Tensor:
        """Moments of the image under the template.

        Args:
            image: (B, 1, *spatial).
            at: (B, d, N) positions, and `radius` (B, 1, N), in pixels.
            arms: (B, A, d, N) unit directions, and `normals` (B, A, d - 1, d, N) across them.
            skip: radii by which the stations move outwards.

        Returns:
            (B, A, 3, sides, N): the covariance with the template, the mean, and the mean square.
        """
        size = at.new_tensor(image.shape[2:])[:, None]
        origin = ((2 * at + 1) / size - 1)[:, None, None].expand(-1, arms.shape[1], -1, -1, -1)
        along = arms[:, :, None] * (2 * (radius + self.lead) / size)[:, None, None]
        across = normals * (2 * radius / size)[:, None, None]
        frame = torch.cat([origin + skip * along if skip else origin, along, across], 2).flip(3).permute(0, 3, 1, 2, 4)
        values = sample_normalised(image, self.offsets @ frame)[:, 0]
        linear = torch.cat([self.weights, self.sides]) @ values
        return torch.cat([linear, self.sides @ values.square()], 2).unflatten(2, (3, -1))

    def similarity(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        """The normalised cross-correlation and the covariance, (B, N) each, over all arms and on the worse side."""
        covariance, mean, square = moments.mean(1).unbind(1)
        correlation = covariance * ((square - mean.square()).clamp(min=0) + self.noise**2).rsqrt()
        return correlation.amin(1), covariance.amin(1)
