"""A picture of where a mask is right and wrong."""

import numpy as np

from vesselflow.evaluation.chunks import as_mask, check_shapes

# Orange and blue stay apart under the common kinds of colour blindness.
FOUND, FALSE, MISSED = (255, 255, 255), (255, 128, 0), (0, 144, 255)
OUTSIDE = (48, 48, 48)
_PANEL_GAP = 4


def error_map(mask: np.ndarray, truth: np.ndarray, region: np.ndarray | None = None) -> np.ndarray:
    """(H, W, 3) uint8: vessel found in white, false marks in orange, missed vessel in blue, outside the region grey.

    A volume gives its projections along z, y and x side by side. Each ray mixes the colours in proportion to its
    voxels of each kind, so a thin shell of errors does not hide a well-found vessel.
    """
    check_shapes(mask, truth, region)
    if truth.ndim == 2:
        return _projection(mask[None], truth[None], None if region is None else region[None], 0)
    panels = [_projection(mask, truth, region, axis) for axis in range(3)]
    picture = np.empty((max(truth.shape[:2]), sum(p.shape[1] for p in panels) + 2 * _PANEL_GAP, 3), np.uint8)
    picture[:] = OUTSIDE
    left = 0
    for panel in panels:
        picture[: len(panel), left : left + panel.shape[1]] = panel
        left += panel.shape[1] + _PANEL_GAP
    return picture


def _projection(mask: np.ndarray, truth: np.ndarray, region: np.ndarray | None, axis: int) -> np.ndarray:
    inside = True if region is None else as_mask(region)
    found, marked, true = (
        np.logical_and(first, second).sum(axis, np.int32)
        for first, second in ((np.logical_and(mask, inside), truth), (mask, inside), (truth, inside))
    )
    hit = (marked > 0) | (true > 0)
    counts = np.stack([found[hit], marked[hit] - found[hit], true[hit] - found[hit]], axis=1)
    picture = np.zeros((*hit.shape, 3), np.uint8)
    picture[hit] = counts @ np.array([FOUND, FALSE, MISSED]) // counts.sum(1, keepdims=True)
    if region is not None:
        picture[~region.any(axis)] = OUTSIDE
    return picture
