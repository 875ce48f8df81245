"""A batch of real, drawn and invented crops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vesselflow.drawing import Scene, Studio
from vesselflow.flow import field_channels
from vesselflow.training.examples import Example
from vesselflow.training.stages import Stage

NEGATIVES = 0.3  # share of the backgrounds that are inverted: then nothing in them is a bright vessel
# Weight in the loss beyond the usual 1. In a picture, people mark a faint vessel even when they are not sure of it.
TUBE_WEIGHT = {2: 0.7, 3: 0.0}
DECOY_WEIGHT = 2.2
THIN_STACKS = 0.2  # share of the batches in 3D
FIELD_POINTS = 192  # pixels of drawn tubes in each crop whose fields are taught


class Lesson(NamedTuple):
    image: Tensor  # (B, 1, *size), as are the next three
    region: Tensor
    target: Tensor
    known: Tensor
    at: Tensor  # (B, d, N) pixels of drawn tubes
    fields: Tensor  # (B, field_channels, N) their true raw fields; NaN in a crop without drawn tubes

    def to(self, device: torch.device) -> "Lesson":
        return Lesson(*(part.to(device, non_blocking=True) for part in self))


def _true_fields(rng: np.random.Generator, scene: Scene | None, dims: int) -> tuple[Tensor, Tensor]:
    if scene is None or scene.tubes is None or not len(pixels := np.flatnonzero(scene.axis.numpy())):
        return torch.zeros(dims, FIELD_POINTS), torch.full((field_channels(dims), FIELD_POINTS), torch.nan)
    at = np.stack(np.unravel_index(rng.choice(pixels, 4 * FIELD_POINTS), scene.cover.shape))
    rows = scene.nearest.numpy()[tuple(at)]
    odds = scene.tubes.emphasis.numpy()[rows].astype(float)
    chosen = rng.choice(len(rows), FIELD_POINTS, p=odds / odds.sum())
    return torch.from_numpy(at[:, chosen]).float(), scene.tubes.fields[rows[chosen]].T


def compose_lesson(
    rng: np.random.Generator,
    stage: Stage,
    examples: Sequence[Example],
    studio: Studio | None,
    batch_size: int,
    size: Sequence[int],
) -> Lesson:
    """Without a `studio`, the crops are real and unchanged."""
    crops, truths = [], []
    if studio:
        if len(size) == 3 and rng.random() < THIN_STACKS:
            size = rng.permutation([24, 56, 56]).tolist()
        studio.size = tuple(size)
    for slot in (np.arange(batch_size) + rng.random()) / batch_size:  # each kind gets its share of every batch
        scene = None
        if studio and slot < stage.invented:
            scene = studio.invented()
            whole = torch.ones_like(scene.cover)
            image, region, target, known = scene.image, whole, scene.cover, whole
            if scene.decoys is not None:
                known = whole + DECOY_WEIGHT * scene.decoys
        else:
            example = examples[int(rng.integers(len(examples)))]
            image, region, target, known = example.crop(rng, size)
            if studio and slot < stage.invented + stage.drawn:
                if rng.random() < NEGATIVES and studio.dims == 2:
                    image, target, known = image.mean() - image, 0 * target, region
                scene = studio.over(image, example.style)
                image, target, known = scene.image, target.maximum(scene.cover), known.maximum(scene.cover.round())
            elif studio:
                image = studio.disturbed(image)
        if scene is not None:
            known = known + TUBE_WEIGHT[len(size)] * scene.cover
        crops.append(torch.stack([image, region, target, known]))
        truths.append(_true_fields(rng, scene, len(size)))
    at, fields = map(torch.stack, zip(*truths))
    image, region, target, known = (part.contiguous() for part in torch.stack(crops).split(1, 1))
    return Lesson(image, region, target, known, at, fields)
