"""Find the part of an image that shows anything: a camera's aperture, or what is left by zeroing a background."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import ConvexHull
from torch import Tensor

from vesselflow.grids import grow, resample

THUMBNAIL = 320  # pixels along the longer side
RIM = 2.0  # thumbnail pixels inside the aperture that its blurred edge still darkens
MIN_APERTURE = 0.27  # inscribed radius over the shorter side: anything narrower may be a vessel


@dataclass(frozen=True)
class FieldOfView:
    kind: str
    region: Tensor  # where results are kept
    trusted: Tensor  # the part of it whose values the border has not touched


def _hull_depth(inside: np.ndarray) -> np.ndarray:
    """Signed distance to the edge of the convex hull, which goes on where the frame cuts the shape."""
    rows = np.flatnonzero(inside.any(1))
    left, right = inside[rows].argmax(1), inside.shape[1] - 1 - inside[rows, ::-1].argmax(1)
    corners = [np.stack([rows + dy, side], 1) for dy in (-0.5, 0.5) for side in (left - 0.5, right + 0.5)]
    planes = ConvexHull(np.concatenate(corners)).equations
    along_frame = (np.abs(planes[:, :2]).max(1) > 1 - 1e-9) & (
        np.isclose(planes[:, 2], -0.5) | np.isclose(-planes[:, 2], planes[:, :2] @ inside.shape - 0.5)
    )
    planes = torch.from_numpy(planes[~along_frame]).float()
    if not len(planes):
        return np.full(inside.shape, np.inf, np.float32)
    y, x = (torch.arange(size)[:, None] * planes[:, axis] for axis, size in enumerate(inside.shape))
    return -((y + planes[:, 2])[:, None] + x).amax(-1).numpy()


def find_aperture(picture: Tensor) -> FieldOfView | None:
    """The round, sharp-edged window of a fundus camera or an image intensifier in a (C, H, W) picture."""
    shape = picture.shape[1:]
    if min(shape) < 64:
        return None
    step = max(1, max(shape) // (2 * THUMBNAIL))
    size = [max(16, round(n * min(1.0, THUMBNAIL / max(shape)))) for n in shape]
    grey = picture[:, ::step, ::step].float().nan_to_num(0, 0, 0).sum(0)
    thumbnail = resample(grey - grey[0, 0], size, 0.6).cpu().numpy()
    height, width = (n // 16 + 2 for n in size)
    corners = np.stack([thumbnail[::a, ::b][:height, :width] for a in (1, -1) for b in (1, -1)])
    corners = corners[:, height // 2 :, width // 2 :]  # clear of a scanner's black frame
    surround = np.median(corners)
    level = np.median(thumbnail[size[0] // 4 : -size[0] // 4, size[1] // 4 : -size[1] // 4]) - surround
    if abs(level) <= 6 * np.median(np.abs(corners - surround)):
        return None
    light = (thumbnail - surround) / level
    # Half of the light nearby marks the edge, also where the picture fades towards it.
    cut = np.maximum(0.1, 0.45 * np.minimum(ndimage.maximum_filter(light, 9), 1))
    parts, count = ndimage.label(ndimage.grey_opening(light > cut, 5))
    if not count:
        return None
    inside = parts == np.bincount(parts.ravel())[1:].argmax() + 1
    depth = _hull_depth(inside)
    just_inside, just_outside = light[(depth > 2) & (depth < 4)], light[(depth < -2) & (depth > -4)]
    lit_corners = sum(depth[a, b] > 0 for a in (0, -1) for b in (0, -1))
    if (
        lit_corners > 1
        or min(len(just_inside), len(just_outside)) == 0
        or depth.max() < MIN_APERTURE * min(size)
        or inside.sum() < 0.9 * (depth > 0).sum()
        or np.median(just_inside) < max(0.15, 2.5 * np.median(np.abs(just_outside)))
    ):
        return None
    # The hull also spans the dark bays beside a camera's orientation tab, so near its edge the light decides.
    inside = ndimage.grey_closing(inside, 7) | (depth > 0.07 * min(size))
    edge = torch.from_numpy(ndimage.distance_transform_edt(inside)).to(picture.device)
    region, trusted = (resample(edge - margin, shape, dtype=torch.bool) for margin in (0.5, RIM))
    return FieldOfView("aperture", region, trusted)


def find_unmasked(grey: Tensor) -> FieldOfView | None:
    """What remains of an image whose background was set to one value, if that is a body and not just vessels."""
    corners = grey[tuple(slice(None, None, max(1, size - 1)) for size in grey.shape)]
    fill = corners.flatten().float().mode().values
    if (corners == fill).sum() * 2 < corners.numel():
        return None
    content, dims = grey != fill.to(grey.dtype), grey.ndim
    sparse = content[(slice(None, None, 2),) * dims]
    sparse = ~grow(~grow(sparse, 1, dims), 1, dims)  # closes the gaps in noise that was clipped at the fill value
    body = grow(~grow(~sparse, 8, dims), 8, dims)
    if sparse.sum() > 0.97 * sparse.numel() or body.sum() <= 0.5 * sparse.sum():
        return None
    region = ~grow(~grow(content, 1, dims), 1, dims)
    return FieldOfView("unmasked", region, ~grow(~region, 1, dims))
