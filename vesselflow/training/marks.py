"""What a network already knows about a real image, turned into something to learn from. No label is used."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from vesselflow.drawing import read_style
from vesselflow.flow import Vesselness, label_free_threshold
from vesselflow.grids import blur, grow, thin_out
from vesselflow.inference.tiles import predict
from vesselflow.networks import FlowUNet
from vesselflow.training.examples import Example

SUSPICION = 0.35  # share of V(p)'s threshold above which a pixel may be vessel
FAINTEST = 0.1  # and the probability, if the teacher has a mask
DOUBT = 0.2  # probability above which a pixel that touches a vessel may belong to it
SAY = 0.4  # V(p)'s share of the vote in 2D
HINT = 0.02  # probability above which a voxel that is clear of the background is vessel
CLEARANCE = 3.8  # how far above the background's median that is, in steps from there to its 80th percentile
SMALLEST = {2: 30, 3: 40}  # pixels in a piece of the mask that is more than a speck


def mark_suspects(example: Example, teacher: FlowUNet, vesselness: Vesselness) -> Example:
    """Whatever V(p) suspects is unknown; the rest is background."""
    maps = predict(teacher, example.image[None], ["vesselness", "probability"], vesselness)
    score = maps["vesselness"][0] * example.region
    threshold = label_free_threshold(score)
    style = read_style(example.image, score > threshold, example.region)
    suspects = score > SUSPICION * threshold
    if teacher.get_method() == "mask":
        suspects |= maps["probability"][0] > FAINTEST
    if score.ndim == 3:  # V(p) misses the inside of vessels that are wider than the template, or than the stack
        suspects |= blur(example.image, 1.5, 3) > max(2.0, 0.15 * style.contrast)
    suspects = grow(suspects, 1, score.ndim)
    return replace(example, target=torch.zeros_like(suspects), known=example.region & ~suspects, style=style)


def flip_averaged_probability(network: FlowUNet, image: Tensor) -> Tensor:
    axes = list(range(image.ndim))
    flips = [[], axes[:1], axes[1:], axes]
    total = torch.zeros_like(image)
    for flip in flips:
        total += predict(network, image.flip(flip)[None], ["probability"])["probability"][0].flip(flip)
    return total / len(flips)


def _clear_of_background(example: Example, vessels: Tensor) -> Tensor:
    """Where a volume is brighter than its background ever gets."""
    smooth = blur(example.image, 0.6, 3)
    background = thin_out(smooth, 200_000)[thin_out(example.region & ~grow(vessels, 2, 3), 200_000)]
    if not (len(background) and vessels.any()):
        return torch.zeros_like(vessels)
    middle, high = background.quantile(torch.tensor([0.5, 0.8]))
    return smooth.minimum(example.image) > max(middle + CLEARANCE * (high - middle), 0.12 * smooth[vessels].mean())


def mark_vessels(example: Example, teacher: FlowUNet, vesselness: Vesselness) -> Example:
    """The teacher's mask, corrected by V(p) and less the specks: no single crop shows that vessels are connected."""
    probability = flip_averaged_probability(teacher, example.image) * example.region
    score = predict(teacher, example.image[None], ["vesselness"], vesselness)["vesselness"][0] * example.region
    dims, sure = probability.ndim, probability > 0.5
    if dims == 3:  # the teacher misses the widest and the thinnest vessels, and the image shows them
        hinted = (probability > HINT) | (score > label_free_threshold(score))
        likely = sure | (hinted & _clear_of_background(example, sure))
    else:  # V(p), cut where it marks as much as the teacher, errs in other places
        level = thin_out(score, 500_000).float().quantile(1 - sure.float().mean()).clamp(min=1e-6)
        likely = torch.lerp(probability.float(), (4 * (score / level - 1)).float().sigmoid(), SAY) > 0.5
    pieces, count = ndimage.label((likely | (probability > DOUBT)).numpy(), np.ones((3,) * dims))
    large = np.bincount(pieces[sure.numpy()], minlength=count + 1) >= SMALLEST[dims]
    possible = torch.from_numpy(large[pieces])
    vessels = likely & possible
    # A faint continuation is left open; the faint flank of a vessel is background, or vessels would swell.
    unknown = possible & ~grow(vessels, 1, dims)
    style = read_style(example.image, vessels, example.region)
    return replace(example, target=vessels, known=example.region & ~unknown, style=style)


def keep_labels(example: Example, teacher: FlowUNet, vesselness: Vesselness) -> Example:
    """Supervised fine-tuning, and the flow: the example is used as it was read."""
    return example


MARKERS = {"suspects": mark_suspects, "vessels": mark_vessels, "none": keep_labels}
