"""Between MONAI's order of axes and ours."""

from monai.data import MetaTensor
from torch import Tensor


def reverse_axes(tensor: Tensor) -> Tensor:
    """A plain view of (C, x, y[, z]) as (C, [z,] y, x), or the other way round."""
    plain = tensor.as_tensor() if isinstance(tensor, MetaTensor) else tensor
    return plain.permute(0, *range(plain.ndim - 1, 0, -1))
