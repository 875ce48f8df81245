"""A teacher's probability, weighed against V(p) and the image itself, which err in other places.

Without a second opinion, self-training could only repeat the teacher's faults.
"""

import numpy as np
import torch
from scipy import ndimage
from skimage.morphology import skeletonize
from torch import Tensor

from vesselflow.drawing import read_style
from vesselflow.flow import label_free_threshold
from vesselflow.grids import blur, grow, roughness, thin_out
from vesselflow.training.examples import Example

SAY = 1.3  # of V(p)'s logarithm in a picture, beside the teacher's log-odds
TIGHTNESS = 0.7  # and of the vessel's log contrast: people outline a faint vessel more tightly than a clear one
# The area marked, relative to the teacher's, against the vessels' blur: blurred ones look wider than they are.
BLURS, AREAS = (0.9, 1.5), (1.04, 0.88)
TRACE, LONGEST_GAP = 0.1, 8  # the least probability in a gap that is bridged, and its length in pixels

HINT = 0.04  # probability, and
WHISPER = 0.04  # share of V(p)'s threshold, above which a voxel that is clear of the background is vessel
CLEARANCE = 3.6  # how far above the background's median that is, in steps from there to its 80th percentile
FAINTEST = 0.08  # and at least, as a share of the vessels' mean brightness
FRINGE = 0.2  # share of its brightest neighbour below which a voxel is only that one's blur
SAMPLE = 300_000  # elements that a quantile is taken from


def _bridges(likely: Tensor, possible: Tensor) -> Tensor:
    """Short stretches of possible centreline that join what is likely. V(p) fails where a branch meets its trunk."""
    touching = np.ones((3, 3), np.uint8)
    line = skeletonize((likely | possible).numpy())
    stretches, count = ndimage.label(line & ~likely.numpy(), touching)
    ends = line & (ndimage.convolve(line.view(np.uint8), touching) < 3)
    joining = np.bincount(stretches.ravel(), minlength=count + 1) <= LONGEST_GAP
    joining[stretches[ends]] = joining[0] = False
    return grow(torch.from_numpy(joining[stretches]), 1, 2) & possible


def likely_in_picture(example: Example, probability: Tensor, score: Tensor) -> Tensor:
    """A vote, cut where it marks about as much as the teacher: round after round, vessels would otherwise swell."""
    sure = probability > 0.5
    if not sure.any():
        return sure
    smooth = blur(example.image, 0.8, 2).clamp(min=0.3)
    peak = grow(torch.where(probability > 0.2, smooth, 0.3), 2, 2)
    clarity = blur((peak / smooth[sure].median()).log(), 1.0, 2).clamp(-1, 1)
    match = (score / score[sure].median().clamp(min=1e-6)).clamp(0.04, 1.2).log()
    vote = probability.logit(0.018) + SAY * match + TIGHTNESS * clarity
    area = float(np.interp(read_style(example.image, sure, example.region).blur, BLURS, AREAS) * sure.float().mean())
    likely = vote > thin_out(vote, SAMPLE).quantile(max(0.0, 1 - area))
    return likely | _bridges(likely, probability > TRACE)


def _ceiling(background: Tensor, least: float) -> float:
    """What the background stays below. The vessels that the teacher missed are clipped from it, round by round."""
    for _ in range(5):
        middle, high = background.quantile(torch.tensor([0.5, 0.8])).tolist()
        ceiling = middle + max(CLEARANCE * (high - middle), least)
        background = background[background <= ceiling]
    return ceiling


def likely_in_volume(example: Example, probability: Tensor, score: Tensor, hint: float = HINT) -> Tensor:
    """The teacher misses the widest and the thinnest vessels. They are brighter than the background ever gets."""
    sure = probability > 0.5
    outside = thin_out(example.region & ~grow(sure, 2, 3), SAMPLE)
    if not (sure.any() and outside.any() and min(sure.shape) > 2):
        return sure
    brightness = float(example.image[sure].float().mean().clamp(min=0.5))
    noise = float(roughness(example.image)[example.region[:, 1:-1, 1:-1]].mean().nan_to_num())
    smooth = blur(example.image, round(min(0.85, 0.4 + 1.3 * noise / brightness), 2), 3)  # no more than it needs
    clear = smooth > _ceiling(thin_out(smooth, SAMPLE)[outside], FAINTEST * brightness)
    hinted = (probability > hint) | (score > WHISPER * label_free_threshold(score))
    return (sure | (clear & hinted)) & (smooth > FRINGE * grow(smooth, 1, 3))
