"""V(p) over a whole image, and a threshold for it that needs no labels."""

import torch
from skimage.filters import threshold_otsu
from torch import Tensor, nn

from vesselflow.flow.consistency import continuity, profile
from vesselflow.flow.fields import read_flow, sample
from vesselflow.flow.template import TubeTemplate
from vesselflow.grids import blur, resample, thin_out

CHUNK = {"cpu": 1 << 13, "cuda": 1 << 21}  # points at a time: within a CPU's cache, and enough to fill a GPU
WALK = (-3.0, 3.0)  # radii along the flow at which its direction should still hold
MATCH_SIGMA = 1.0
CENTRE_SIGMA = 0.7
SURROUND_CELL = 4  # the surround is a blur of 6 pixels, taken on a grid this much coarser
# By dimension: the contrast at which V(p) starts, and its power. Most of a volume is skipped this way.
CONTRAST = {2: (-0.15, 0.35), 3: (0.15, 1.0)}
NOISE_CEILING = {2: 0.04, 3: 0.003}  # what V(p) of pure noise stays below
CAUTION = 1.1  # Otsu's cut alone marks a little too much
SKIPPED = 1e-3  # V(p) below this was not computed, and would form a class of its own


class Vesselness(nn.Module):
    """V(p): zero or more, and high where the image matches the template that the flow puts there.

    The correlation of Eq. 1 is as high in faint texture as in a vessel, so the match is the covariance, weighted by
    how far it can be trusted. That is smoothed, then multiplied by p's own contrast, which puts the edges back.
    """

    reach = 8  # pixels of halo that this needs beyond the network's

    def __init__(self, template: TubeTemplate) -> None:
        super().__init__()
        self.template = template

    def match(self, image: Tensor, fields: Tensor, at: Tensor) -> Tensor:
        """(B, N) at the positions `at` of a smoothed (B, 1, *spatial) image."""
        shape = image.shape[2:]
        flow = read_flow(sample(fields, at, shape), len(shape))
        correlation, covariance = profile(self.template, image, at, flow)
        # In a volume the correlation does as well as the walk along the flow, at a fraction of its cost.
        trust = continuity(fields, shape, at, flow, WALK) if len(shape) == 2 else correlation
        return covariance.clamp(min=0) * trust

    def forward(self, image: Tensor, fields: Tensor, core: tuple[slice, ...] | None = None) -> Tensor:
        """(1, *spatial) from a prepared (1, *spatial) image and its raw (field_channels, *grid) fields.

        With `core`, the result is right only there.
        """
        shape, dims = image.shape[1:], image.ndim - 1
        onset, power = CONTRAST[dims]
        surround = resample(image, [max(1, size // SURROUND_CELL) for size in shape], 6 / SURROUND_CELL)
        contrast = blur(image, CENTRE_SIGMA, dims).sub_(resample(surround.add_(onset), shape)).clamp_(min=0)
        needed = [slice(max(0, part.start - 4), part.stop + 4) for part in core or [slice(0, n) for n in shape]]
        corner = torch.tensor([part.start for part in needed], device=image.device)
        places = (contrast[0][tuple(needed)].nonzero() + corner).contiguous()
        smoothed, match = self.template.smooth(image[None]), torch.zeros_like(contrast)
        # On a CPU, grid_sample shares out only a batch among the threads, so the points are dealt into one.
        lanes = torch.get_num_threads() if image.device.type == "cpu" else 1
        places = torch.cat([places, places[:1].expand(-len(places) % lanes, -1)]) if len(places) else places
        smoothed, fields = (part.expand(lanes, -1, *[-1] * dims) for part in (smoothed, fields[None]))
        for points in places.split(lanes * CHUNK[image.device.type]) if len(places) else ():
            at = points.view(lanes, -1, dims).mT.float().contiguous()
            match[0][points.unbind(1)] = self.match(smoothed, fields, at).flatten()
        return blur(match, MATCH_SIGMA, dims).mul_(contrast.pow_(power))


def label_free_threshold(vesselness: Tensor) -> float:
    """A cut for one image's V(p): Otsu's rule on its fourth root, where noise and vessels spread alike."""
    ceiling = NOISE_CEILING[3 if vesselness.squeeze(0).ndim == 3 else 2]
    values = thin_out(vesselness.squeeze(0), 1_000_000).float()
    roots = values[values > SKIPPED].pow(0.25).cpu().numpy()
    return max(ceiling, CAUTION * float(threshold_otsu(roots)) ** 4) if len(roots) else ceiling
