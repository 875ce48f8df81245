"""What a network already knows about a real image, turned into something to learn from. No label is used."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from vesselflow.drawing import read_style
from vesselflow.flow import Vesselness, label_free_threshold
from vesselflow.grids import blur, grow
from vesselflow.inference.prediction import predict
from vesselflow.networks import FlowUNet
from vesselflow.training.examples import Example
from vesselflow.training.second_opinion import HINT, likely_in_picture, likely_in_volume

SUSPICION = 0.35  # share of V(p)'s threshold above which a pixel may be vessel
DOUBT = 0.15  # probability above which a pixel that touches a vessel may belong to it
BOLDNESS = {2: 0.0, 3: 0.7}  # further weight of a marked pixel: in a volume, a student hedges on thin vessels
FIRST_HINT = 0.002  # a teacher that has learnt only drawn tubes hardly hints at the inside of a wide vessel
SMALLEST = {2: 30, 3: 40}  # pixels in a piece of the mask that is more than a speck


def mark_suspects(example: Example, teacher: FlowUNet, vesselness: Vesselness) -> Example:
    """Whatever V(p) suspects is unknown; the rest is background."""
    score = predict(teacher, example.image[None], ["vesselness"], vesselness)["vesselness"][0] * example.region
    threshold = label_free_threshold(score)
    style = read_style(example.image, score > threshold, example.region)
    suspects = score > SUSPICION * threshold
    if score.ndim == 3:  # V(p) misses the inside of vessels that are wider than the template, or than the stack
        suspects |= blur(example.image, 1.5, 3) > max(2.0, 0.15 * style.contrast)
    suspects = grow(suspects, 1, score.ndim)
    return replace(example, target=torch.zeros_like(suspects), known=example.region & ~suspects, style=style)


def _consult(teacher: FlowUNet, vesselness: Vesselness, example: Example) -> tuple[Tensor, Tensor]:
    """The probability, averaged over flips, and V(p), inside the region."""
    maps = predict(teacher, example.image[None], ["probability", "vesselness"], vesselness)
    total, axes = maps["probability"].float(), list(range(1, example.image.ndim + 1))
    for flip in (axes[:1], axes[1:], axes):
        total += predict(teacher, example.image[None].flip(flip), ["probability"])["probability"].flip(flip)
    return total[0] / 4 * example.region, maps["vesselness"][0].float() * example.region


def _anchored(mask: Tensor, sure: Tensor) -> Tensor:
    """The pieces of `mask` that hold more than a speck of `sure`."""
    pieces, count = ndimage.label(mask.numpy(), np.ones((3,) * mask.ndim))
    large = np.bincount(pieces[(sure & mask).numpy()], minlength=count + 1) >= SMALLEST[mask.ndim]
    return torch.from_numpy(large[pieces])


def mark_vessels(example: Example, teacher: FlowUNet, vesselness: Vesselness, hint: float = HINT) -> Example:
    """The teacher's mask, corrected by V(p) and less the specks: no single crop shows that vessels are connected."""
    probability, score = _consult(teacher, vesselness, example)
    dims, sure = probability.ndim, probability > 0.5
    if dims == 2:
        likely = likely_in_picture(example, probability, score)
    else:
        likely = likely_in_volume(example, probability, score, hint)
    possible = likely | (probability > DOUBT)
    possible &= _anchored(grow(possible, dims - 2, dims), sure)  # in a noisy volume, thin vessels have gaps
    vessels = likely & possible
    # A faint continuation is left open; the faint flank of a vessel is background, or vessels would swell.
    unknown = (possible | (likely & ~sure)) & ~grow(vessels, 1, dims)
    weight = (example.region & ~unknown).half().add_(vessels, alpha=BOLDNESS[dims])
    style = read_style(example.image, vessels, example.region)
    return replace(example, target=vessels, known=weight, style=style)


def keep_labels(example: Example, teacher: FlowUNet, vesselness: Vesselness) -> Example:
    """Supervised fine-tuning, and the flow: the example is used as it was read."""
    return example


MARKERS: dict[str, Callable[[Example, FlowUNet, Vesselness], Example]] = {
    "suspects": mark_suspects,
    "vessels": mark_vessels,
    "first vessels": partial(mark_vessels, hint=FIRST_HINT),
    "none": keep_labels,
}
