"""V(p) over a whole image, and a threshold for it that needs no labels."""

import torch
from skimage.filters import threshold_otsu
from torch import Tensor, nn
from torch.nn.functional import softplus

from vesselflow.flow.consistency import limbs, profile
from vesselflow.flow.fields import read_flow
from vesselflow.flow.sampling import sample
from vesselflow.flow.template import TubeTemplate
from vesselflow.grids import blur, resample, thin_out

CHUNK = {"cpu": 1 << 14, "cuda": 1 << 21}  # points at a time: within a CPU's cache, and enough to fill a GPU
BRANCH_SHARE = {2: 0.5, 3: 0.0}  # Eq. 3's; in a volume it would take most of the time
MATCH_SIGMA = {2: 1.3, 3: 1.0}
CENTRE_SIGMA = 0.7
MARGIN = 6  # pixels that those two blurs reach together
SURROUND_CELL = 4  # the surround is a blur of 6 pixels, taken on a grid this much coarser
# By dimension: the contrast below which no match is sought, how sharply V(p) sets in there, and its power.
# Most of a volume is skipped this way.
CONTRAST = {2: (-0.15, 8.0, 0.5), 3: (0.15, 100.0, 1.0)}
TIE_BREAK = 1e-4  # in a picture, pixels without a match are still ranked, by their contrast
NOISE_CEILING = {2: 0.04, 3: 0.003}  # what V(p) of pure noise stays below
CAUTION = 1.1  # Otsu's cut alone marks a little too much
SKIPPED = 1e-3  # V(p) below this was not computed, and would form a class of its own


class Vesselness(nn.Module):
    """V(p): zero or more, and high where the image matches the template that the flow puts there.

    The correlation of Eq. 1 is as high in faint texture as in a vessel, so the match is the covariance. That is
    smoothed, then multiplied by p's own contrast, which puts the edges back.

    Args:
        branch_share: how much of the match is taken along b1, b2 and the stem (Eq. 3) rather than straight through.
    """

    def __init__(self, template: TubeTemplate, branch_share: float | None = None) -> None:
        super().__init__()
        self.template, self.branch_share = template, branch_share

    def match(self, image: Tensor, fields: Tensor, at: Tensor) -> Tensor:
        """(B, N) at the positions `at` of a smoothed (B, 1, *spatial) image."""
        shape = image.shape[2:]
        flow = read_flow(sample(fields, at, shape), len(shape))
        correlation, covariance = profile(self.template, image, at, flow)
        match = covariance.clamp(min=0)
        if share := BRANCH_SHARE[len(shape)] if self.branch_share is None else self.branch_share:
            along = limbs(self.template, image, at, flow, flow.direction)[1]
            match = match.lerp(along.clamp(min=0).mean((1, 2)), share)
        # With a sphere of directions to choose from, some covariance is found in any texture.
        return match * correlation.clamp(min=0) if len(shape) == 3 else match

    def forward(self, image: Tensor, fields: Tensor, core: tuple[slice, ...] | None = None) -> Tensor:
        """(1, *spatial) from a prepared (1, *spatial) image and its raw (field_channels, *grid) fields.

        With `core`, the result is that part alone.
        """
        shape, dims = image.shape[1:], image.ndim - 1
        onset, sharpness, power = CONTRAST[dims]
        surround = resample(image, [max(1, size // SURROUND_CELL) for size in shape], 6 / SURROUND_CELL)
        core = core or tuple(slice(0, size) for size in shape)
        window = [slice(max(0, part.start - MARGIN), part.stop + MARGIN) for part in core]
        contrast = blur(image[:, *window], CENTRE_SIGMA, dims).sub_(resample(surround.add_(onset), shape)[:, *window])
        corner = torch.tensor([part.start for part in window], device=image.device)
        places = (contrast[0] > 0).nonzero()
        # The match is smoothed anyway, so every other pixel is enough. Tiles and windows start at even pixels.
        places = places[places.sum(1) % 2 == 0]
        smoothed, match = self.template.smooth(image[None]), torch.zeros_like(contrast)
        # On a CPU, grid_sample shares out only a batch among the threads, so the points are dealt into one.
        lanes = torch.get_num_threads() if image.device.type == "cpu" else 1
        places = torch.cat([places, places[:1].expand(-len(places) % lanes, -1)]) if len(places) else places
        smoothed, fields = (part.expand(lanes, -1, *[-1] * dims) for part in (smoothed, fields[None]))
        for points in places.split(lanes * CHUNK[image.device.type]) if len(places) else ():
            at = (points + corner).view(lanes, -1, dims).mT.float().contiguous()
            match[0][points.unbind(1)] = 2 * self.match(smoothed, fields, at).flatten()
        vesselness = blur(match, MATCH_SIGMA[dims], dims).mul_(softplus(contrast, sharpness).pow_(power))
        if dims == 2:
            vesselness.add_(contrast.sigmoid_(), alpha=TIE_BREAK)
        return vesselness[:, *(slice(c.start - w.start, c.stop - w.start) for c, w in zip(core, window))]


def label_free_threshold(vesselness: Tensor) -> float:
    """A cut for one image's V(p): Otsu's rule on its fourth root, where noise and vessels spread alike."""
    ceiling = NOISE_CEILING[3 if vesselness.squeeze(0).ndim == 3 else 2]
    values = thin_out(vesselness.squeeze(0), 1_000_000).float()
    roots = values[values > SKIPPED].pow(0.25).cpu().numpy()
    return max(ceiling, CAUTION * float(threshold_otsu(roots)) ** 4) if len(roots) else ceiling
