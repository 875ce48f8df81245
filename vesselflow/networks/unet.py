"""One small U-Net for the mask and the flow's fields."""

from collections.abc import Sequence

import torch
from monai.networks.blocks import Convolution
from monai.networks.layers import Conv
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from vesselflow.errors import InputError
from vesselflow.flow.fields import field_channels

FORMAT_VERSION = 1
METHODS = ("mask", "flow")

# A volume is halved by the first convolution, and only the mask returns to full resolution: full-resolution
# features would take most of the time and the memory.
SHAPES = {
    2: {"channels": (16, 32, 64, 64), "convs": (1, 2, 2, 2), "stride": 1},
    3: {"channels": (32, 64, 96), "convs": (1, 2, 1), "stride": 2},
}


def _conv(dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int = 1) -> nn.Module:
    # Batch norm is a fixed affine map once trained; instance norm would make the output depend on the tile.
    act = ("relu", {"inplace": True})
    return Convolution(dims, inputs, outputs, stride, kernel, act=act, norm="batch", bias=False, padding=padding)


def _compress(image: Tensor) -> Tensor:
    """Brings a faint capillary and an artery fifty times brighter both within range."""
    return image.sign() * (0.5 * image.abs()).log1p()


class Level(nn.Module):
    """Adds to its input what is seen at half the resolution."""

    def __init__(self, dims: int, channels: Sequence[int], convs: Sequence[int]) -> None:
        super().__init__()
        fine, coarse = channels[:2]
        self.down = nn.Sequential(
            _conv(dims, fine, coarse, kernel=2, stride=2, padding=0),
            *[_conv(dims, coarse, coarse) for _ in range(convs[0])],
        )
        self.deeper = Level(dims, channels[1:], convs[1:]) if len(channels) > 2 else nn.Identity()
        self.up = Conv[Conv.CONVTRANS, dims](coarse, fine, 2, 2)
        self.merge = _conv(dims, fine, fine)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(self.up(self.deeper(self.down(x))).add_(x).relu_())


class FlowUNet(nn.Module):
    """From a prepared (B, 1, *spatial) image to (B, 1 + fields, *spatial): the mask's logit, then the raw fields.

    `vesselflow.flow.read_flow` decodes the fields. Buffers hold what belongs to the weights: the format's version,
    the method, and a threshold fitted on labels (NaN if there is none).
    """

    format_version: Tensor
    method_index: Tensor
    fitted_threshold: Tensor

    def __init__(self, spatial_dims: int = 2, method: str = "mask") -> None:
        super().__init__()
        if spatial_dims not in SHAPES:
            raise InputError(f"spatial_dims must be 2 or 3, got {spatial_dims!r}")
        shape: dict = SHAPES[spatial_dims]
        channels, convs, stride = shape["channels"], shape["convs"], shape["stride"]
        width = channels[0]
        self.spatial_dims = spatial_dims
        self.stride: int = stride
        self.multiple: int = stride * 2 ** (len(channels) - 1)  # tiles must start at multiples of this
        self.reach: int = stride * sum((n + 1) * 2**level for level, n in enumerate(convs))
        self.stem = nn.Sequential(
            _conv(spatial_dims, 1, width, kernel=2 + stride, stride=stride),
            *[_conv(spatial_dims, width, width) for _ in range(convs[0] + stride - 2)],
        )
        self.body = Level(spatial_dims, channels, convs[1:])
        self.mask_head = Conv[Conv.CONVTRANS, spatial_dims](width, 2, stride, stride)
        self.field_head = Conv[Conv.CONV, spatial_dims](width, field_channels(spatial_dims), 1)
        self.mask_head.bias.data = torch.tensor([-3.0, 1.0])  # vessels are rare, and bright
        self.register_buffer("format_version", torch.tensor(FORMAT_VERSION))
        self.register_buffer("method_index", torch.tensor(0))
        self.register_buffer("fitted_threshold", torch.tensor(float("nan")))
        self.set_method(method)

    def set_method(self, method: str) -> None:
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
        self.method_index.fill_(METHODS.index(method))

    def get_method(self) -> str:
        return METHODS[int(self.method_index)]

    def features(self, image: Tensor) -> Tensor:
        """The trunk, for an image whose sides are multiples of `multiple`."""
        return self.body(self.stem(_compress(image)))

    def logit(self, features: Tensor, image: Tensor) -> Tensor:
        """The mask, as a local threshold on the image: its edges stay as sharp as the image's own."""
        head = self.mask_head(features)
        return torch.addcmul(head[:, :1], head[:, 1:], _compress(image))

    def forward(self, image: Tensor) -> Tensor:
        shape = image.shape[2:]
        margins: list[int] = []
        for size in shape:
            margins = [0, -size % self.multiple] + margins  # noqa: RUF005 (TorchScript cannot unpack)
        image = pad(image, margins, mode="replicate")
        features = self.features(image)
        fields = self.field_head(features)
        if self.stride > 1:
            fields = interpolate(fields, scale_factor=float(self.stride), mode="trilinear")
        output = torch.cat([self.logit(features, image), fields], 1)
        for axis, size in enumerate(shape):
            output = output.narrow(axis + 2, 0, size)
        return output
