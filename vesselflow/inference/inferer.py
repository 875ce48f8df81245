"""Tiled prediction as a MONAI inferer."""

import itertools
import math
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from monai.inferers import Inferer
from torch import Tensor, nn

from vesselflow.errors import InputError
from vesselflow.flow import TubeTemplate, Vesselness
from vesselflow.inference.prediction import predict
from vesselflow.networks import METHODS, FlowUNet, freeze
from vesselflow.options import MAPS, as_choice, as_numbers, as_outputs, as_switch
from vesselflow.transforms.axes import reverse_axes
from vesselflow.transforms.thresholding import SCORES, Prediction

# Not on the inferer, because MONAI Label builds a new one for each request.
_frozen: WeakKeyDictionary[nn.Module, tuple[Any, FlowUNet]] = WeakKeyDictionary()


def _eager(network: nn.Module) -> FlowUNet:
    """A TorchScript export has the weights, but not the methods that tiles are run with."""
    if isinstance(network, FlowUNet):
        return network
    state = network.state_dict()
    eager = FlowUNet(state["field_head.weight"].ndim - 2).to(state["format_version"].device)
    eager.load_state_dict(state)
    return eager


def frozen(network: nn.Module, reduced_precision: bool) -> FlowUNet:
    """The network's fast copy, made again whenever its weights are changed or moved."""
    tensors = itertools.chain(network.parameters(), network.buffers())
    state = reduced_precision, [(tensor.data_ptr(), tensor.is_inference() or tensor._version) for tensor in tensors]
    if network not in _frozen or _frozen[network][0] != state:
        _frozen[network] = state, freeze(_eager(network), reduced_precision)
    return _frozen[network][1]


class FlowInferer(Inferer):
    """Runs the network and V(p) tile by tile, and returns a `Prediction` for each image of the batch.

    Args:
        outputs: only the maps among them, and the one that the method cuts, are stitched.
        method: "mask" or "flow"; by default that of the weights.
        template: makes the tube template for a number of dimensions.
        vesselness: makes the V(p) transform for a template.
        float32: whether to forgo bfloat16 on hardware that has it.
        tile_pixels: the most pixels in a tile.
    """

    def __init__(
        self,
        outputs: Any = "mask",
        method: str | None = None,
        template: Callable[[int], TubeTemplate] = TubeTemplate,
        vesselness: Callable[[TubeTemplate], Vesselness] = Vesselness,
        float32: Any = False,
        tile_pixels: Any = None,
    ) -> None:
        self.maps = {name for name in as_outputs(outputs) if name in MAPS}
        self.method = as_choice("method", method, METHODS)
        self.vesselness = {dims: vesselness(template(dims)) for dims in (2, 3)}
        self.reduced_precision = not as_switch("float32", float32)
        self.tile_pixels = round(pixels[0]) if (pixels := as_numbers("tile_pixels", tile_pixels, (1,))) else None

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> list[Prediction]:
        """`inputs` is (B, 1, x, y[, z]), as `Prepared` leaves it."""
        network, dims = frozen(network, self.reduced_precision), inputs.ndim - 2
        if network.spatial_dims != dims:
            raise InputError(f"the image is {dims}D but the network is {network.spatial_dims}D; use the {dims}D bundle")
        own = network.get_method()
        method = self.method or own
        maps = self.maps | {SCORES[method]}
        if own == "flow" and "probability" in maps:
            raise InputError(
                "these weights were trained with --method flow and give no probability; use that method and vesselness"
            )
        threshold = float(network.fitted_threshold) if method == own else math.nan
        images = (reverse_axes(image).contiguous() for image in inputs)
        return [
            Prediction(predict(network, image, maps, self.vesselness[dims], self.tile_pixels), method, threshold)
            for image in images
        ]
