"""Overlay pictures: a mask drawn over its image."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PICTURE_SIDES = (256, 1200)  # least and greatest length of the longer side, in pixels
PROJECTION_SIDES = (256, 512)
MASK_COLOUR = (0, 255, 140)
RADIUS_COLOURS = np.array([(70, 90, 255), (0, 200, 230), (90, 230, 70), (255, 220, 0), (255, 70, 50)])
OPACITY = 0.75
GAP = 6
STRIP_HEIGHT = 22


def overlay(
    image: np.ndarray | None,
    mask: np.ndarray,
    spacing: Sequence[float] | None = None,
    radius: np.ndarray | None = None,
    unit: str | None = None,
) -> np.ndarray:
    """Draws `mask` over `image` in true proportions and returns (H, W, 3) uint8.

    `image` is (C, *spatial) with 1 or 3 channels, or None for a bare mask. A volume gives its three maximum
    projections. With `radius`, a map of the mask's shape, vessels are coloured by it above a scale in `unit`.
    """
    extent = np.multiply(mask.shape, 1.0 if spacing is None else spacing)
    longest = np.clip(max(mask.shape), *(PICTURE_SIDES if mask.ndim == 2 else PROJECTION_SIDES))
    sides = np.maximum(np.rint(extent * longest / extent.max()), 1).astype(int)
    sizes = [(sides[1], sides[0])] if mask.ndim == 2 else [(sides[x], sides[y]) for x, y in ((2, 1), (2, 0), (1, 0))]

    masks = _views(mask)
    images = [None] * len(masks) if image is None else [np.stack(view) for view in zip(*map(_views, image))]
    radii = [None] * len(masks) if radius is None else _views(radius, where=mask)
    shown = np.empty(0) if radius is None else np.concatenate([r[m != 0] for r, m in zip(radii, masks)])  # type: ignore[index]
    limits = _limits(shown)

    panels = [_panel(*view, limits) for view in zip(images, masks, radii, sizes)]
    picture = panels[0] if mask.ndim == 2 else _side_by_side(panels)
    return np.array(_with_scale(picture, limits, unit) if shown.size else picture)


def _views(array: np.ndarray, where: np.ndarray | None = None) -> list[np.ndarray]:
    """A picture itself, or a volume's maximum projections along z, y and x, with z pointing up."""
    if array.ndim == 2:
        return [array]
    along_z, along_y, along_x = None, [], []
    for z, plane in enumerate(array):  # one plane at a time: a single pass, and no copy of the volume
        if where is not None:
            plane = np.where(where[z], plane, 0)
        along_z = plane if along_z is None else np.fmax(along_z, plane)
        along_y.append(np.fmax.reduce(plane, axis=0))
        along_x.append(np.fmax.reduce(plane, axis=1))
    return [np.asarray(along_z), np.array(along_y[::-1]), np.array(along_x[::-1])]


def _limits(values: np.ndarray) -> tuple[float, float]:
    """A display range that a few extreme values do not stretch."""
    sample = values.ravel()[:: values.size // 100_000 | 1].astype(float)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0.0, 1.0
    low, high = np.percentile(sample, [0.5, 99.5])
    return low, high if high > low else max(sample.max(), low + 1)


def _levels(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    scaled = (values.astype(np.float32) - np.float32(limits[0])) * np.float32(255 / (limits[1] - limits[0]))
    return np.fmin(np.fmax(scaled, 0), 255).astype(np.uint8)  # fmax turns NaN into black


def _resized(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    picture = Image.fromarray(values.astype(np.float32))
    return np.asarray(picture.resize(size, Image.Resampling.BOX))


def _palette() -> np.ndarray:
    stops = np.linspace(0, 255, len(RADIUS_COLOURS))
    return np.stack([np.interp(np.arange(256), stops, channel) for channel in RADIUS_COLOURS.T], -1).astype(np.uint8)


def _panel(
    image: np.ndarray | None,
    mask: np.ndarray,
    radius: np.ndarray | None,
    size: tuple[int, int],
    radius_limits: tuple[float, float],
) -> Image.Image:
    inside = mask != 0
    cover = _resized(inside, size)
    if image is None:
        picture = Image.new("RGB", size)
    else:
        rows, columns = max(mask.shape[0] // size[1], 1), max(mask.shape[1] // size[0], 1)
        thinned = image[:, ::rows, ::columns]
        bands = [Image.fromarray(band) for band in _levels(thinned, _limits(thinned))]
        picture = Image.merge("RGB" if len(bands) == 3 else "L", bands).resize(size).convert("RGB")
    if radius is None:
        paint = Image.new("RGB", size, MASK_COLOUR)
    else:
        picture = picture.convert("L").convert("RGB")  # or a red fundus would swallow the red end of the scale
        mean_radius = _resized(np.where(inside, radius, 0), size) / np.where(cover > 0, cover, 1)
        paint = Image.fromarray(_palette()[_levels(mean_radius, radius_limits)])
    # The root keeps vessels visible that are thinner than a pixel of the shrunken picture.
    alpha = np.sqrt(cover) * (255 if image is None else 255 * OPACITY)
    picture.paste(paint, mask=Image.fromarray(alpha.astype(np.uint8)))
    return picture


def _side_by_side(panels: list[Image.Image]) -> Image.Image:
    height = max(panel.height for panel in panels)
    picture = Image.new("RGB", (sum(panel.width + GAP for panel in panels) - GAP, height + STRIP_HEIGHT), "#222")
    left = 0
    for panel, caption in zip(panels, ("x-y", "x-z", "y-z")):
        picture.paste(panel, (left, STRIP_HEIGHT + (height - panel.height) // 2))
        ImageDraw.Draw(picture).text((left + GAP, 4), caption, "white", ImageFont.load_default(13))
        left += panel.width + GAP
    return picture


def _with_scale(picture: Image.Image, limits: tuple[float, float], unit: str | None) -> Image.Image:
    font, bar_width = ImageFont.load_default(13), 100
    before, after = f"radius {limits[0]:.3g}", f"{limits[1]:.3g} {unit or ''}"
    left = int(font.getlength(before)) + 2 * GAP
    width = left + bar_width + int(font.getlength(after)) + 2 * GAP
    framed = Image.new("RGB", (max(picture.width, width), picture.height + STRIP_HEIGHT), "#222")
    framed.paste(picture)
    framed.paste(Image.fromarray(_palette()[None]).resize((bar_width, 12)), (left, picture.height + 5))
    draw = ImageDraw.Draw(framed)
    draw.text((GAP, picture.height + 3), before, "white", font)
    draw.text((left + bar_width + GAP, picture.height + 3), after, "white", font)
    return framed
