"""A real image as training holds it, and random crops of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from vesselflow.drawing import Style

FOCUS = 0.5  # share of the crops that are placed on something bright: most of a volume is empty


@dataclass(frozen=True)
class Example:
    """All maps are (*spatial) on the working grid."""

    image: Tensor
    region: Tensor
    target: Tensor | None = None  # the mask to learn, from 0 to 1
    known: Tensor | None = None  # how much `target` counts
    style: Style = field(default_factory=Style)

    def window(self, rng: np.random.Generator, pixels: int) -> "Example":
        """The example itself, or a random part of it if it has more than `pixels`."""
        size = list(self.image.shape)
        if math.prod(size) <= pixels:
            return self
        while math.prod(size) > pixels:
            longest = size.index(max(size))
            size[longest] = size[longest] * 9 // 10
        box = self._box(rng, size)
        maps = {name: getattr(self, name) for name in ("image", "region", "target", "known")}
        return replace(self, **{name: part[box].clone() for name, part in maps.items() if part is not None})

    @cached_property
    def _centres(self) -> list[np.ndarray]:
        """Places for a crop: anywhere in the region, and on its vessels or else its brightest pixels."""
        every = (slice(None, None, 3),) * self.image.ndim
        region, image = self.region[every], self.image[every].float()
        bright = image > image.flatten().kthvalue(math.ceil(0.98 * image.numel())).values
        vessels = bright if self.target is None or not self.target.any() else self.target[every] > 0.5
        found = [3 * places.nonzero().numpy() for places in (region, region & vessels) if places.any()]
        return found or [np.array([self.image.shape]) // 2]

    def _box(self, rng: np.random.Generator, size: Sequence[int]) -> tuple[slice, ...]:
        places = self._centres[-1 if rng.random() < FOCUS else 0]
        corner = places[rng.integers(len(places))] - rng.uniform(0.2, 0.8, len(size)) * size
        corner = np.clip(corner, 0, np.maximum(0, np.subtract(self.image.shape, size))).astype(int)
        return tuple(slice(start, start + n) for start, n in zip(corner, size))

    def crop(self, rng: np.random.Generator, size: Sequence[int]) -> Tensor:
        """(4, *size): image, region, target and known, flipped and turned by multiples of 90 degrees at random."""
        order = rng.permutation(len(size))
        if min(self.image.shape) < max(size):  # a thin stack lies along the crop's thin side
            order = np.roll(order, np.argmin(size) - list(order).index(int(np.argmin(self.image.shape))))
        box = self._box(rng, [size[axis] for axis in np.argsort(order)])
        maps = (self.image, self.region, self.target, self.known)
        stack = torch.stack([(self.region[box] * 0 if part is None else part[box]).float() for part in maps])
        stack = stack.permute(0, *(order + 1))
        margins = [margin for have, n in zip(stack.shape[:0:-1], size[::-1]) for margin in (0, n - have)]
        if any(margins):  # the image is padded as in inference, and nothing is learnt there
            stack = torch.cat([pad(stack[None, :1], margins, mode="replicate")[0], pad(stack[1:], margins)])
        return stack.flip([axis + 1 for axis in range(len(size)) if rng.random() < 0.5])
