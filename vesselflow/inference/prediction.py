"""Run the network and V(p) tile by tile, and stitch only the maps asked for."""

import math
from collections.abc import Collection, Iterable

import torch
from torch import Tensor
from torch.nn.functional import pad

from vesselflow.allocator import release_memory, reuse_memory
from vesselflow.flow import Vesselness, read_flow
from vesselflow.flow.forks import refine_forks
from vesselflow.flow.radius import CLEAR, refine_radius
from vesselflow.flow.sampling import sample
from vesselflow.inference.tiles import Box, plan_tiles
from vesselflow.networks import FlowUNet

FIELDS = ("radius", "direction", "branches")
# Pixels in a tile with its halo. On a CPU they keep the working memory under about 0.7 GB in float32.
TILE_PIXELS = {2: 1_200_000, 3: 9_000_000}
REDUCED_FACTOR, GPU_FACTOR = 1.35, 8  # larger tiles lose less to their halos
LARGE = 1_200_000  # pixels, above which the holes that earlier work left in the heap would raise the peak
POINTS = 1 << 17
UNLIKELY = -2.0  # logit below which a pixel's fields are not worth correcting


def _decode(image: Tensor, fields: Tensor, clear: Tensor, core: Box, names: Collection[str]) -> dict[str, Tensor]:
    """The radius, u, and b1 then b2 at every pixel of the core. Where `clear`, they are corrected on the image."""
    axes = [torch.arange(part.start, part.stop, device=fields.device, dtype=torch.float32) for part in core]
    parts: dict[str, list[Tensor]] = {name: [] for name in names}
    for at in torch.cartesian_prod(*axes).split(POINTS):
        raw = sample(fields[None], at.T[None], image.shape[2:])
        flow = read_flow(raw, len(axes))
        found = {name: getattr(flow, name) for name in names}
        if (chosen := clear[at.long().unbind(1)]).any():
            points, there = at[chosen].T[None], read_flow(raw[..., chosen], len(axes))
            if "radius" in names:
                found["radius"][..., chosen] = refine_radius(image, points, there)
            if set(names) - {"radius"}:
                limbs = refine_forks(image, points, there)
                for name in {"direction", "branches"} & set(names):
                    found[name][..., chosen] = limbs[:, 0] if name == "direction" else limbs[:, 1:]
        for name in names:
            parts[name].append(found[name].reshape(-1, len(at)).half())
    return {name: torch.cat(values, 1).view(-1, *map(len, axes)) for name, values in parts.items()}


def _predict_tile(
    network: FlowUNet, tile: Tensor, core: Box, outputs: Collection[str], vesselness: Vesselness | None
) -> dict[str, Tensor]:
    margins = [margin for size in reversed(tile.shape[1:]) for margin in (0, -size % network.multiple)]
    padded = pad(tile[None], margins, mode="replicate") if any(margins) else tile[None]
    cast = padded.to(network.field_head.weight.dtype)
    features = network.features(cast)
    maps, names = {}, [name for name in FIELDS if name in outputs]
    if "probability" in outputs or names:
        logit = network.logit(features, cast)[0]
    if "probability" in outputs:
        maps["probability"] = logit[:, *core].half().sigmoid()
    if set(outputs) - {"probability"}:
        fields = network.field_head(features)[0].float()
        del features
        if "vesselness" in outputs:
            assert vesselness is not None, "V(p) was asked for without the transform that computes it"
            maps["vesselness"] = vesselness(padded[0], fields, core)
        if names:
            clear = (padded[0, 0] > CLEAR[0]) & ((logit[0] > UNLIKELY) | (network.get_method() == "flow"))
            maps |= _decode(padded.float(), fields, clear, core, names)
    return maps


def _stitch(
    network: FlowUNet,
    image: Tensor,
    tiles: Iterable[tuple[Box, Box]],
    outputs: Collection[str],
    vesselness: Vesselness | None,
) -> dict[str, Tensor]:
    result: dict[str, Tensor] = {}
    for tile, kept in tiles:
        if image.numel() > LARGE:
            release_memory()
        core = tuple(slice(k.start - t.start, k.stop - t.start) for k, t in zip(kept, tile))
        there = image[:, *tile].to(network.format_version.device)
        for name, part in _predict_tile(network, there, core, outputs, vesselness).items():
            if name not in result:
                result[name] = image.new_empty(len(part), *image.shape[1:], dtype=torch.float16)
            result[name][:, *kept] = part
    return result


@torch.no_grad()
def predict(
    network: FlowUNet,
    image: Tensor,
    outputs: Collection[str],
    vesselness: Vesselness | None = None,
    tile_pixels: int | None = None,
) -> dict[str, Tensor]:
    """Maps of a prepared (1, *spatial) image, as (C, *spatial) float16 on the image's device.

    Args:
        network: in evaluation mode, best from `freeze`. Tiles are moved to its device.
        outputs: any of "probability", "vesselness", "radius" (in pixels), "direction" and "branches" (b1, then
            b2). Vectors have their components in the order of the array's axes.
        tile_pixels: the most pixels in a tile. It is halved whenever the GPU runs out of memory.
    """
    device, shape = network.format_version.device, image.shape[1:]
    room = GPU_FACTOR if device.type == "cuda" else 1 if network.field_head.weight.itemsize > 2 else REDUCED_FACTOR
    pixels = tile_pixels or int(TILE_PIXELS[len(shape)] * room)
    halo = network.multiple * math.ceil(network.reach / network.multiple)
    if vesselness is not None:
        vesselness.to(device)
    reuse_memory()
    try:
        return _stitch(network, image, plan_tiles(shape, halo, network.multiple, pixels), outputs, vesselness)
    except torch.OutOfMemoryError:
        if pixels < (2 * halo) ** len(shape):
            raise
    # Retried outside the handler, whose traceback holds the failed tile's memory.
    return predict(network, image, outputs, vesselness, min(pixels, math.prod(shape)) // 2)
