"""What a network already knows about a real image, turned into something to learn from. No label is used."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from vesselflow.drawing import read_style
from vesselflow.flow import Vesselness, label_free_threshold
from vesselflow.grids import blur, grow
from vesselflow.inference.tiles import predict
from vesselflow.networks import FlowUNet
from vesselflow.training.examples import Example

SUSPICION = 0.35  # share of V(p)'s threshold above which a pixel may be vessel
DOUBT = 0.2  # probability above which a pixel that touches a vessel may belong to it
SMALLEST = {2: 30, 3: 40}  # pixels in a piece of the mask that is more than a speck


def mark_suspects(example: Example, teacher: FlowUNet, vesselness: Vesselness) -> Example:
    """Whatever V(p) suspects is unknown; the rest is background."""
    score = predict(teacher, example.image[None], ["vesselness"], vesselness)["vesselness"][0] * example.region
    threshold = label_free_threshold(score)
    style = read_style(example.image, score > threshold, example.region, example.style)
    suspects = score > SUSPICION * threshold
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


def mark_vessels(example: Example, teacher: FlowUNet, vesselness: Vesselness) -> Example:
    """The teacher's mask, less the specks: vessels are connected, which no single crop can show."""
    probability = flip_averaged_probability(teacher, example.image) * example.region
    dims = probability.ndim
    pieces, count = ndimage.label((probability > DOUBT).numpy(), np.ones((3,) * dims))
    sure = probability > 0.5
    large = np.bincount(pieces[sure.numpy()], minlength=count + 1) >= SMALLEST[dims]
    possible = torch.from_numpy(large[pieces])
    vessels = sure & possible
    # A faint continuation is left open; the faint flank of a vessel is background, or vessels would swell.
    unknown = possible & ~grow(vessels, 1, dims)
    style = read_style(example.image, vessels, example.region, example.style)
    return replace(example, target=vessels, known=example.region & ~unknown, style=style)


def keep_labels(example: Example, teacher: FlowUNet, vesselness: Vesselness) -> Example:
    """Supervised fine-tuning, and the flow: the example is used as it was read."""
    return example


MARKERS = {"suspects": mark_suspects, "vessels": mark_vessels, "none": keep_labels}
