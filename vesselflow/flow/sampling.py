"""Linear interpolation of an image or a field at any points. Beyond its border, a field goes on unchanged."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

MAX_ROWS = 1 << 17  # of a volume laid out as one picture: float32 then places a point to a hundredth of a voxel


def sample(field: Tensor, at: Tensor, shape: torch.Size) -> Tensor:
    """Interpolate a (B, C, *grid) field at (B, d, ..., N) pixel positions of an image of `shape`: (B, C, ..., N).

    The field covers the image, at the same or a coarser resolution.
    """
    size = at.new_tensor(shape).view(-1, *[1] * (at.ndim - 2))
    return sample_normalised(field, ((2 * at + 1) / size - 1).flip(1))


def sample_normalised(field: Tensor, at: Tensor) -> Tensor:
    """`sample`, for positions in grid_sample's own coordinates: x first, and -1 to 1 across the image."""
    points = at.flatten(2)
    grey_volume = field.ndim == 5 and field.shape[1] == 1 and field.shape[2] > 1
    if grey_volume and field.is_cpu and field.shape[2] * field.shape[3] <= MAX_ROWS:
        values = _between_slices(field, points)
    else:
        grid = points.mT.unflatten(1, [1] * (at.shape[1] - 1) + [-1])
        values = grid_sample(field, grid, padding_mode="border", align_corners=False)
    return values.view(*field.shape[:2], *at.shape[2:])


def _between_slices(volume: Tensor, points: Tensor) -> Tensor:
    """On a CPU only the 2D grid_sample is vectorised, so this takes a quarter of the 3D one's time.

    The slices are viewed as one tall picture, with the slice after each as a second channel.
    """
    depth, height, width = volume.shape[2:]
    picture = volume.flatten(1).unfold(1, (depth - 1) * height * width, height * width).unflatten(2, (-1, width))
    x, y, z = points.unbind(1)
    z = (z * (depth / 2)).add_((depth - 1) / 2).clamp_(0, depth - 1)
    first = z.detach().floor().clamp_(max=depth - 2)
    row = y.clamp(1 / height - 1, 1 - 1 / height).add_(first, alpha=2).add_(2 - depth).div_(depth - 1)
    before, after = sample_normalised(picture, torch.stack([x, row], 1)).unbind(1)
    return torch.lerp(before, after, z - first)
