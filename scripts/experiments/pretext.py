"""The self-supervised tasks that the paper compares with, as MONAI transforms from a crop to (input, target).

A crop is (C, y, x) or (C, z, y, x). Channel 0 is the prepared image, which is all that the network sees in any task, so
that one architecture serves them all. Colourisation needs red, green and blue in 0..1 as channels 1 to 3. Each task is
a regression of `out_channels` channels, and is seeded through MONAI's `Compose`.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from monai.transforms import (
    Compose,
    OneOf,
    RandCoarseDropout,
    RandCoarseShuffle,
    RandGaussianNoise,
    RandHistogramShift,
    Randomizable,
    Transform,
)
from monai.utils import convert_to_tensor
from skimage.color import rgb2lab
from torch import Tensor

from vesselflow.errors import InputError

_CHROMA_UNIT = 50.0  # Brings Lab's a and b to about unit size.


class Restoration(Randomizable, Transform):
    """Damages the image, and asks for it back."""

    out_channels = 1

    @abstractmethod
    def damage(self, image: Tensor) -> Transform:
        """The MONAI transform for this image, whose size and contrast set its parameters."""

    def __call__(self, data: Tensor) -> tuple[Tensor, Tensor]:
        image = data[:1]
        damage = Compose([self.damage(image)]).set_random_state(self.R.randint(2**31))
        return convert_to_tensor(damage(image.clone())), image  # MONAI's coarse transforms work in place.


def _share_of(image: Tensor, share: float) -> list[int]:
    return [max(1, round(size * share)) for size in image.shape[1:]]


class ContextEncoder(Restoration):
    """Pathak et al. 2016, with its random blocks and reconstruction loss: up to a quarter of a picture is blanked."""

    def damage(self, image: Tensor) -> Transform:
        return RandCoarseDropout(4, _share_of(image, 1 / 4), fill_value=float(image.mean()), prob=1)


class Denoising(Restoration):
    """Vincent et al. 2008, with Gaussian noise of half the crop's own deviation."""

    def damage(self, image: Tensor) -> Transform:
        return RandGaussianNoise(prob=1, std=float(image.std()) / 2, sample_std=False)


class ModelsGenesis(Restoration):
    """Zhou et al. 2019: local shuffling, a non-linear change of intensity, then in-painting or out-painting."""

    def damage(self, image: Tensor) -> Transform:
        paint = partial(RandCoarseDropout, holes=1, max_holes=5, prob=0.9)
        inpaint = paint(spatial_size=_share_of(image, 1 / 6), max_spatial_size=_share_of(image, 1 / 3))
        outpaint = paint(
            spatial_size=_share_of(image, 3 / 7), max_spatial_size=_share_of(image, 4 / 7), dropout_holes=False
        )
        return Compose(
            [
                RandCoarseShuffle(100, 2, max_spatial_size=[max(2, n) for n in _share_of(image, 1 / 10)], prob=0.5),
                RandHistogramShift(4, prob=0.9 if image.std() > 0 else 0),
                OneOf([inpaint, outpaint], weights=(0.8, 0.2)),
            ]
        )


class Colourisation(Transform):
    """Zhang et al. 2016, as regression: the target is the a and b of Lab."""

    out_channels = 2

    def __call__(self, data: Tensor) -> tuple[Tensor, Tensor]:
        if len(data) != 4:
            raise InputError(f"A crop to colourise has {len(data)} channels; give the image, red, green and blue.")
        chroma = rgb2lab(data[1:].numpy(), channel_axis=0)[1:] / _CHROMA_UNIT
        return data[:1], torch.as_tensor(chroma, dtype=data.dtype)


PRETEXT_TASKS: dict[str, Callable[[], Transform]] = {
    "context_encoder": ContextEncoder,
    "denoising": Denoising,
    "colourisation": Colourisation,
    "models_genesis": ModelsGenesis,
}
