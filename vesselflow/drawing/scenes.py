"""Training scenes: drawn tubes and decoys over a background, with their exact truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vesselflow.drawing.decoys import balls, draw_decoys, log_uniform, organ, smooth_noise
from vesselflow.drawing.outline import CLEAR, outline_margin
from vesselflow.drawing.style import Style
from vesselflow.drawing.tubes import Tubes, draw_tubes
from vesselflow.grids import blur, resample

CANVAS = {2: 224, 3: 72}
CANVASES = {2: 16, 3: 8}
BLUR, CONTRAST = (0.55, 1.3), (0.7, 2.0)  # of drawn tubes, relative to the real ones
MAGNIFIED = {2: 0.1, 3: 0.05}  # share of the clear scenes that are enlarged beyond the radius field's range
SHARES = {2: (0.04, 0.25), 3: (0.015, 0.12)}  # too few tubes teach nothing, and too many merge


@dataclass(frozen=True)
class Scene:
    image: Tensor
    cover: Tensor  # of the drawn tubes
    axis: Tensor  # the pixels in their inner half, where the fields are taught
    nearest: Tensor  # rows of `tubes.fields`
    tubes: Tubes | None  # None if their fields do not hold
    decoys: Tensor | None = None  # pixels that deserve more weight


class Studio:
    """Keeps a stock of drawn canvases, so that a scene costs only a few crops and sums.

    Args:
        rng: the source of all randomness.
        size: of a scene. It may be changed, up to the canvases' size.
        shares: the real vessels' shares of the images, which the canvases follow; any, if None.
    """

    def __init__(self, rng: np.random.Generator, size: Sequence[int], shares: Sequence[float] | None) -> None:
        self.rng, self.size, self.dims = rng, tuple(size), len(size)
        shape = [max(CANVAS[self.dims], n) for n in size]
        count = CANVASES[self.dims]
        shares = shares or np.geomspace(*SHARES[self.dims], 5).tolist()
        wanted = np.clip(rng.choice(shares, count) * np.exp(rng.uniform(-0.7, 0.4, count)), *SHARES[self.dims])
        self.tubes = [draw_tubes(rng, shape, share) for share in wanted]
        self.decoys = [draw_decoys(rng, shape) for _ in range(count)]
        self.balls = [blur(balls(rng, shape), 0.4, 3) for _ in range(count)] if self.dims == 3 else []
        self.organs = [blur(organ(rng, shape), 0.6, 3) for _ in range(count)] if self.dims == 3 else []
        self.grain = [smooth_noise(rng, shape, cell) for cell in (1.5, 2.2, 3.5)]
        self.shading = [smooth_noise(rng, shape, cell) for cell in (10, 20, 45)]
        self.white = [torch.from_numpy(rng.standard_normal(shape, np.float32)) for _ in range(2)]

    def _microscopic(self, contrast: float) -> bool:
        """In a thin, clear stack a wide vessel is a wall from top to bottom, so sheets are no decoys there."""
        return min(self.size) < max(self.size) / 2 and contrast > CLEAR / 2

    def _window(self, shape: Sequence[int], size: Sequence[int] | np.ndarray) -> tuple[slice, ...]:
        starts = self.rng.integers(0, np.subtract(shape, size) + 1)
        return tuple(slice(start, start + n) for start, n in zip(starts, size))

    def _cut(self, stock: Sequence[Tensor]) -> Tensor:
        canvas = stock[int(self.rng.integers(len(stock)))]
        return canvas[self._window(canvas.shape, self.size)]

    def _sometimes(self, odds: float, low: float, high: float) -> float:
        return self.rng.uniform(low, high) if self.rng.random() < odds else 0.0

    def _blur(self, image: Tensor, sigma: float) -> Tensor:
        return blur(image, max(0.1, round(sigma, 1)), self.dims)

    def _noise(self, level: float) -> Tensor:
        """White or grainy noise, at times skewed as counts or clipped values are."""
        white = self.rng.choice([0.0, self.rng.random(), 1.0], p=[0.2, 0.4, 0.4])
        noise = self._cut(self.white) * white**0.5 + self._cut(self.grain) * 0.7 * (1 - white) ** 0.5
        return (noise.clamp(min=self.rng.uniform(-1, 0.3)) * 1.5 if self.rng.random() < 0.25 else noise) * level

    def _tubes(self, look: Style) -> Scene:
        contrast, sigma, speckle = look.contrast, look.blur, look.speckle
        tubes = self.tubes[self.rng.integers(len(self.tubes))]
        zoom, thin = np.ones(self.dims), self._microscopic(contrast)
        odds = MAGNIFIED[self.dims] * (contrast > CLEAR) + 0.6 * thin + 0.3 * (speckle > 0.1 and self.dims == 2)
        if magnified := self.rng.random() < odds:
            zoom *= self.rng.uniform(1, 2.2)
            axis = np.argmin(self.size) if thin else self.rng.integers(self.dims)
            zoom[axis] *= self.rng.uniform(1, self.dims - 0.5 + thin)  # a microscope's long focus
        size = np.ceil(self.size / zoom).astype(int)
        windows = [self._window(tubes.ink.shape, size) for _ in range(self.dims + 2 * magnified - 1)]
        window = max(windows, key=lambda box: float(tubes.ink[box].mean()))
        maps = torch.stack([part[window] for part in (tubes.ink, tubes.depth, tubes.peak, tubes.radius)])
        ink, depth, peak, radius = resample(maps, self.size) if magnified else maps
        if magnified and self.dims == 3:  # out of focus, and outlined out to the last of its glow
            sigma, depth = max(sigma, 0.8), depth + 0.7
        elif sigma < 0.4 and self.rng.random() < 0.5:  # no partial volume: the thinnest is as bright as the widest
            ink = (depth > 0) * peak.clamp(min=0.8)
        shading = self._cut(self.shading) * self.rng.uniform(0, 0.5 if magnified else 0.35)
        ink = self._blur(ink * shading.exp_(), sigma * zoom.min()) * contrast
        if speckle:
            ink *= ((self._cut(self.grain) + 0.6 * self._cut(self.white) - speckle / 2) * speckle).exp_()
        if glow := self._sometimes(0.25, 0, 0.4):  # light from out of focus
            ink += glow * self._blur(ink, self.rng.choice([2, 3, 5]))
        elif self.dims == 3 and not thin and (dark := self._sometimes(0.2, 0.2, 0.8)):  # a sleeve of fluid, as in sulci
            reach = (self._cut(self.shading) * 0.25 + self.rng.uniform(0.05, 0.3)).clamp(min=0.02)
            sleeve = (self._blur((depth > -1).float(), 2.5) / reach).clamp(max=1) * (0.5 - depth).clamp(0, 1)
            ink -= dark * contrast * self._blur(sleeve, max(0.6, sigma))
        cover = (depth + outline_margin(peak * contrast, radius, look) + 0.5).clamp_(0, 1)
        return Scene(
            ink, cover, depth > (0.35 * radius - 0.3).clamp(min=0), tubes.nearest[window], None if magnified else tubes
        )

    def _clutter(self, contrast: float) -> Tensor:
        clutter = self._cut(self.decoys) * contrast * self._sometimes(0.9 - 0.1 * self.dims, 0.3, 1.2)
        if self.dims == 3:  # bone and fat outshine faint vessels
            clutter *= 0.15 if self._microscopic(contrast) else 1.3
        if shadow := self._sometimes(0.15, 0.2, 0.7):  # dark tubes, as in the choroid: the gaps between are bright
            other = self._blur(self._cut([tubes.ink for tubes in self.tubes]), self.rng.choice([1, 1.5, 2.5]))
            clutter -= (other - other.mean()) * shadow * min(contrast, 5)
        return clutter

    def _anatomy(self, contrast: float, otherwise: Tensor) -> Tensor:
        """What is hardest to tell from a wide vessel gets scenes of its own, and is as bright."""
        chance = self.rng.random()
        if chance < 0.2:
            return self._cut(self.balls) * contrast * self.rng.uniform(0.6, 1.2)
        if chance < 0.55:
            return self._cut(self.organs) * min(1.5 * contrast, log_uniform(self.rng, 1.5, 6))
        return self._bones() * contrast * self.rng.uniform(0.6, 1.2) if chance < 0.65 else otherwise

    def _bones(self) -> Tensor:
        """Wide tubes that are hollow, as ribs are."""
        tubes = self.tubes[self.rng.integers(len(self.tubes))]
        window = self._window(tubes.ink.shape, np.ceil(self.size / self.rng.uniform(1.5, 3, 3)).astype(int))
        depth = 2 * resample(torch.where(tubes.radius[window] > 1.6, tubes.depth[window], -1.0), self.size)
        marrow = (depth - self.rng.uniform(0.7, 1.8)).clamp(0, 1) * self.rng.uniform(0.4, 0.9)
        return self._blur((depth + 0.5).clamp(0, 1) - marrow, 0.6)

    def _surface(self) -> Tensor:
        """A bright, uneven layer along one face of a stack, such as the dura or leaked dye."""
        axis = int(np.argmin(self.size))
        depth = torch.arange(self.size[axis]).view([-1 if a == axis else 1 for a in range(3)])
        border = self.rng.uniform(1, 8) + 3 * self._cut(self.shading[1:])
        layer = (border - depth).sigmoid() * (1 + self._cut(self.grain[2:]) * self.rng.uniform(0.05, 0.3))
        return layer.flip(axis) if self.rng.random() < 0.5 else layer

    def over(self, ground: Tensor, style: Style) -> Scene:
        """Tubes that resemble the real ones, on a crop of a real image."""
        contrast = style.contrast * log_uniform(self.rng, *CONTRAST)
        speckle = style.speckle * self.rng.uniform(0.6, 1.5)
        scene = self._tubes(
            replace(style, contrast=contrast, blur=style.blur * log_uniform(self.rng, *BLUR), speckle=speckle)
        )
        scene.image.add_(ground * self.rng.uniform(0.7, 1.4) + self._clutter(contrast * (0.7 if self.dims == 2 else 1)))
        scene.image.add_(self._noise(self._sometimes(0.5, 0, 0.4)) - self.rng.uniform(-0.2, 0.5))
        if self.dims == 3 and self.rng.random() < 0.4:
            scene.image.clamp_(max=max(float(ground.max()), style.contrast))
        return scene

    def invented(self) -> Scene:
        """A scene of any modality, with nothing real in it."""
        contrast = log_uniform(self.rng, (2, 1.3)[self.dims - 2], 32)
        scene = self._tubes(
            Style(contrast=contrast, blur=log_uniform(self.rng, 0.25, 1.3), speckle=self._sometimes(0.25, 0, 0.45))
        )
        if self.rng.random() < 0.08:
            scene = replace(scene, image=scene.image * 0, cover=scene.cover * 0, tubes=None)
        level = log_uniform(self.rng, 0.25, min(contrast / (2.2, 3.5)[self.dims - 2], 1.0 + contrast / 15))
        if contrast >= 15 and self.rng.random() >= 0.8:  # a drawing, or an image that was masked
            level = 0.0
        shot = 1 + self._sometimes(0.3, 0, 0.6) * scene.image.clamp(min=0).sqrt()
        clutter = self._clutter(contrast)
        if self._microscopic(contrast):
            clutter += (self._surface() * contrast * self._sometimes(0.35, 0.3, 1) - scene.image).clamp_(min=0)
        elif self.dims == 3:
            clutter = self._anatomy(contrast, clutter)
        image = scene.image + clutter + self._noise(level) * shot
        image += self._cut(self.shading) * self._sometimes(0.6, 0, 0.5) - self._sometimes(0.7, 0, 0.6) * image.mean()
        clippable = self.dims == 2 or (contrast > 4 and clutter.max() < 0.3 * contrast)  # or no tube would show
        if (
            self.rng.random() < (0.12, 0.45)[self.dims - 2] and clippable
        ):  # eight bits, clipped at both ends, and at times very noisy
            image += self._cut(self.white) * contrast * self._sometimes(0.6, 0.05, 0.45)
            floor = self.rng.uniform(-0.3, 0) * (self.rng.random() < 0.6)
            image.clamp_(contrast * floor, contrast * self.rng.uniform(0.5, 1))
        elif self.dims == 3 and self.rng.random() < 0.3:  # thick slices
            thick = list(self.size)
            axis = self.rng.integers(3)
            thick[axis] = round(thick[axis] / self.rng.uniform(1.3, 3))
            image = resample(resample(image, thick), self.size)
        elif self.dims == 2 and contrast > CLEAR and self.rng.random() < 0.2:
            image = self._dim(image, contrast)
        # Unless its bright decoys weigh more, a network takes whatever is bright in a volume for vessel.
        decoys = (clutter > min(1.0 + 0.05 * contrast, 0.5 * contrast)) & (scene.cover == 0) if self.dims == 3 else None
        if self.dims == 3:  # anatomy, and not noise, may be what sets a volume's scale
            image *= 1 - self._sometimes(0.2, 0.3, 0.75)
        return replace(scene, image=image, decoys=decoys)

    def _dim(self, image: Tensor, contrast: float) -> Tensor:
        """A picture of only a few grey levels, whose noise is sparse dots, and at times ends with the field of view."""
        step = contrast * self.rng.uniform(0.08, 0.25)
        dots = (image / step + self._cut(self.white) * self.rng.uniform(0.1, 0.4)).round() * step
        return torch.where(self._cut(self.shading[2:]) > self.rng.uniform(-1, 2), image, dots)

    def disturbed(self, ground: Tensor) -> Tensor:
        """A real crop made harder, so that a student learns more than its teacher knew."""
        image = torch.lerp(ground, self._blur(ground, 1.0), self.rng.uniform(-0.3, 0.7))
        image *= (self._cut(self.shading) * 0.15 + self.rng.uniform(-0.6, 0.4)).exp_()
        return image + self._noise(self.rng.uniform(0, 0.4)) + self._cut(self.decoys) * self._sometimes(0.3, 0.5, 3)


def phantom(shape: Sequence[int], seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A float32 image of bright drawn vessels in noise, and its boolean mask."""
    rng = np.random.default_rng(seed)
    tubes = draw_tubes(rng, shape, (0.08, 0.02)[len(shape) - 2])
    image = blur(tubes.ink, 0.5, len(shape)).numpy() + rng.normal(0, 0.04, shape)
    return image.astype(np.float32), (tubes.depth > 0).numpy()
