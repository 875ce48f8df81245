"""Find the part of an image that shows anything: a camera's aperture, or what is left by zeroing a background."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage, special
from scipy.spatial import ConvexHull
from torch import Tensor

from vesselflow.grids import blur, close_gaps, grow, resample, resample_rows, slabs

THUMBNAIL = 320  # pixels along the longer side
EDGE, RIM = 0.3, 1.8  # thumbnail pixels inside the aperture where results begin, and that its blurred edge darkens
SMALL, SMALLEST = 0.27, 0.1  # an aperture's inscribed radius over the picture's shorter side
MIN_RADIUS = 16  # pixels: anything narrower may be a vessel, in an aperture's place or a body's
FAINT = 0.1  # of the aperture's light: the surround stays below it
SAMPLE = 300_000  # elements that tell whether there is a body


@dataclass(frozen=True)
class FieldOfView:
    kind: str
    region: Tensor  # where results are kept
    trusted: Tensor  # the part of it whose values the border has not touched


def _spread(x: np.ndarray, steps: int) -> np.ndarray:
    return grow(torch.from_numpy(x), steps, x.ndim).numpy()


def _erode(mask: np.ndarray, steps: int) -> np.ndarray:
    return ~_spread(~mask, steps)


def _close(mask: np.ndarray, steps: int) -> np.ndarray:
    return close_gaps(torch.from_numpy(mask), steps).numpy()


class _Hull:
    """The convex hull of a 2D mask, which goes on where the frame cuts it."""

    def __init__(self, mask: np.ndarray) -> None:
        self.shape = mask.shape
        rows = np.flatnonzero(mask.any(1))
        left, right = mask[rows].argmax(1), mask.shape[1] - 1 - mask[rows, ::-1].argmax(1)
        points = np.concatenate([np.c_[rows + dy, side] for dy in (-0.5, 0.5) for side in (left - 0.5, right + 0.5)])
        hull = ConvexHull(points)
        start, end = points[hull.simplices.T]
        free = ~((start == end) & ((start == -0.5) | (start == np.array(mask.shape) - 0.5))).any(1)
        self.planes = hull.equations[free]
        self.edges = (end - start)[free] @ [1, 1j]

    def within(self, depth: float) -> np.ndarray:
        """Where the free edges are all at least `depth` away."""
        down, across, offset = self.planes.T
        room = -(np.arange(self.shape[0])[:, None] * down + offset + depth)
        bound = room / np.where(across == 0, 1e-12, across)
        first = bound[:, across < 0].max(1, initial=-1).astype(np.float32)
        last = bound[:, across >= 0].min(1, initial=self.shape[1]).astype(np.float32)
        columns = np.arange(self.shape[1], dtype=np.float32)
        return (columns >= first[:, None]) & (columns <= last[:, None])

    def is_band(self) -> bool:
        """Whether the free edges, if any, all run one way."""
        length = np.abs(self.edges)
        return bool(abs((self.edges**2 / length).sum()) >= 0.95 * length.sum())


def _light(picture: Tensor) -> np.ndarray | None:
    """A thumbnail in which the corners are 0 and whatever stands out from them is about 1, if anything does."""
    longest = max(picture.shape[1:])
    step = max(1, longest // (2 * THUMBNAIL))
    size = [max(16, round(n * min(1.0, THUMBNAIL / longest))) for n in picture.shape[1:]]
    grey = torch.stack([channel[::step, ::step].float() for channel in picture]).sum(0).nan_to_num_(0, 0, 0)
    thumbnail = resample(grey - grey[0, 0], size, 0.6).cpu().numpy()
    height, width = (n // 32 + 1 for n in size)
    corners = np.stack([thumbnail[::a, ::b][: 2 * height, : 2 * width] for a in (1, -1) for b in (1, -1)])
    outer, inner = corners[:, :height, :width], corners[:, height:, width:]
    sample = thumbnail[::4, ::4]
    # The inner patches are clear of a scanner's black frame, but a large aperture reaches them.
    reached = abs(np.median(inner) - np.median(outer)) > 0.5 * abs(np.median(sample) - np.median(outer))
    patches = outer if reached and (sample != np.median(inner)).mean() > 0.7 else inner
    surround = np.median(patches)
    sample = sample - surround
    level = np.median(sample[sample * np.sign(sample.mean()) >= abs(sample.mean()) * 0.99])
    return (thumbnail - surround) / level if abs(level) > 6 * np.median(np.abs(patches - surround)) else None


def _holds_detail(light: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> bool:
    """An aperture shows more than its surround's noise, unlike a plain spot or band."""
    detail = np.abs(light - blur(torch.from_numpy(light), 2.0, 2).numpy())
    if not (inside.any() and outside.any()):
        return False
    return bool(np.sqrt(np.square(detail[inside]).mean()) > max(2.2 * np.median(detail[outside]), 2e-3))


def _lit_window(light: np.ndarray, least: float) -> np.ndarray | None:
    """The one convex, sharp-edged lit shape of a thumbnail, if its inscribed radius is at least `least`."""
    faint = light > FAINT
    # Half of the light nearby marks the edge, also where the picture fades towards it.
    lit = faint & (light > 0.45 * _spread(light.clip(max=1), 4))
    solid = _spread(_erode(lit, 2), 2)  # without text
    parts, count = ndimage.label(_close(_spread(_erode(faint, 2), 2), 3))  # dark vessels do not cut it up
    if not count:
        return None
    inside = solid & (parts == np.bincount(parts[::2, ::2].ravel())[1:].argmax() + 1)
    if not inside.any():
        return None
    hull, side = _Hull(inside), min(light.shape)
    if hull.is_band() or not hull.within(max(least, SMALLEST * side)).any():
        return None
    whole, core, around = hull.within(0), hull.within(4), hull.within(-4)
    just_inside, just_outside = light[hull.within(2) & ~core], light[around & ~hull.within(-2)]
    area, elsewhere = np.count_nonzero(whole), np.count_nonzero(~around & (light > 0.45))
    if (
        sum(whole[a, b] for a in (0, -1) for b in (0, -1)) > 1
        or min(len(just_inside), len(just_outside)) == 0
        or np.count_nonzero(inside) < 0.85 * area
        or np.median(just_inside) < max(0.15, 2.5 * np.median(np.abs(just_outside)))
    ):
        return None
    doubtful = elsewhere > 0.005 * area or not hull.within(SMALL * side).any()
    if doubtful and not (elsewhere < 0.2 * area and _holds_detail(light, hull.within(8), ~around)):
        return None
    # The hull also spans the dark bays beside a camera's orientation tab, so near its edge the light decides.
    return (_close(inside, 3) & (light > 1.5 * FAINT)) | inside | hull.within(0.07 * math.sqrt(area))


def _at_full_size(window: np.ndarray, shape: Sequence[int], device: torch.device) -> FieldOfView:
    """Blurring a mask gives the distance to its edge, near that edge, at a fraction of a distance transform's cost."""
    pad, sigma = 4, 1.5
    padded = np.pad(window, pad, mode="edge")
    for side in (padded, padded[::-1], padded.T, padded.T[::-1]):
        if side[pad].mean() < 0.25:  # it only grazes the frame, and leaves a sliver too thin for the thumbnail
            side[:pad] = False
    share = blur(torch.from_numpy(padded), sigma, 2)[pad:-pad, pad:-pad].contiguous().to(device)
    region, trusted = (torch.empty(*shape, dtype=torch.bool, device=device) for _ in range(2))
    for rows in slabs(shape, 1 << 20):
        part = resample_rows(share, shape, rows)
        torch.gt(part, special.ndtr(EDGE / sigma), out=region[rows])
        torch.gt(part, special.ndtr(RIM / sigma), out=trusted[rows])
    return FieldOfView("aperture", region, trusted)


def _within_padding(picture: Tensor) -> tuple[slice, slice] | None:
    """The rectangle that was padded with bars of one colour, if there is one."""
    sample = picture[0, ::4, ::4].double().cpu().numpy()
    boxes = ndimage.find_objects((sample != sample[0, 0]).view(np.uint8))
    if not boxes or sample[boxes[0]].size > 0.95 * sample.size:
        return None
    rows, columns = boxes[0]
    corners = sample[np.ix_([rows.start, rows.stop - 1], [columns.start, columns.stop - 1])]
    box = slice(4 * rows.start, 4 * rows.stop - 3), slice(4 * columns.start, 4 * columns.stop - 3)
    return box if (corners != sample[0, 0]).sum() > 2 else None


def _aperture_in(picture: Tensor, box: tuple[slice, ...]) -> FieldOfView | None:
    found = find_aperture(picture[:, box[0], box[1]])
    if found is None:
        return None
    region, trusted = (found.region.new_zeros(picture.shape[1:]) for _ in range(2))
    region[box], trusted[box] = found.region, found.trusted
    return FieldOfView(found.kind, region, trusted)


def find_aperture(picture: Tensor) -> FieldOfView | None:
    """The round, sharp-edged window of a fundus camera or an image intensifier in a (C, H, W) picture."""
    shape = picture.shape[1:]
    if min(shape) < 4 * MIN_RADIUS:
        return None
    if (padded := _within_padding(picture)) and (view := _aperture_in(picture, padded)):
        return view
    light = _light(picture)
    window = None if light is None else _lit_window(light, MIN_RADIUS * max(light.shape) / max(shape))
    if window is None:
        return None
    # A thumbnail of the whole frame places a small aperture's edge coarsely, so look again from closer.
    (box,) = ndimage.find_objects(_spread(window, 8).view(np.uint8))
    box = tuple(slice(part.start * n // m, part.stop * n // m) for part, n, m in zip(box, shape, window.shape))
    small = max(THUMBNAIL, 1.5 * max(part.stop - part.start for part in box)) < max(shape)
    return (_aperture_in(picture, box) if small else None) or _at_full_size(window, shape, picture.device)


def _is_body(grey: Tensor, fill: Tensor) -> bool:
    """Whether what differs from `fill` is mostly one bulk with detail in it, which drawn tubes are not."""
    step = max(2, math.ceil((grey.numel() / SAMPLE) ** (1 / grey.ndim)))
    steps = [min(step, max(2, size // 16)) for size in grey.shape]
    sample = grey[tuple(slice(None, None, n) for n in steps)]
    content = (sample != fill).cpu().numpy()
    closed = _erode(_spread(content, 1), 1)  # closes the gaps in noise that was clipped at the fill value
    reach = max(2, min(MIN_RADIUS, max(grey.shape) // 9) // step)
    body = _spread(_erode(closed, reach), reach)
    if closed.mean() > 0.97 or body.sum() <= 0.5 * closed.sum() or content[body].mean() < 0.4:
        return False
    values = (sample.double() - float(fill)).nan_to_num_(0, 0, 0).abs_().cpu().numpy()
    typical, top = np.quantile(values[body], [0.5, 0.999])
    rim = np.median(values[closed & ~_erode(closed, 1)])
    bend = np.abs(ndimage.laplace(values)[_erode(body, 2)]).max()
    return bool(rim > 0.015 * top and bend > 0.05 * typical)  # neither a blur's tails nor a wide, plain tube


def find_unmasked(grey: Tensor) -> FieldOfView | None:
    """What remains of an image whose background was set to one value, if that is a body and not just vessels."""
    corners = grey[tuple(slice(None, None, max(1, size - 1)) for size in grey.shape)]
    fill = corners.flatten().double().mode().values.to(grey.dtype)
    if (corners == fill).sum() * 2 < corners.numel() or not _is_body(grey, fill):
        return None
    region, trusted = (torch.empty(grey.shape, dtype=torch.bool, device=grey.device) for _ in range(2))
    for rows in slabs(grey.shape, max(1 << 22, 32 * grey[0].numel())):
        start = max(0, rows.start - 3)  # each of the three steps below reaches one row further
        closed = close_gaps(grey[start : rows.stop + 3] != fill, 1)
        own = slice(rows.start - start, rows.stop - start)
        region[rows], trusted[rows] = closed[own], ~grow(~closed, 1, grey.ndim)[own]
    return FieldOfView("unmasked", region, trusted)
