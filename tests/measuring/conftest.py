import numpy as np
import pytest


@pytest.fixture(scope="session")
def draw():
    """Draws tubes, each (start, end, radius) or (start, end, radius, end radius), in physical array coordinates."""

    def tubes(shape, pieces, spacing=1.0, flat=False):
        points = np.moveaxis(np.indices(shape, np.float32), 0, -1) * np.float32(spacing)
        mask = np.zeros(shape, bool)
        for start, end, *radii in pieces:
            start, axis = np.array(start, np.float32), np.subtract(end, start, dtype=np.float32)
            along = (points - start) @ axis / max(axis @ axis, 1e-9)
            share = along.clip(0, 1)
            offset = points - start - share[..., None] * axis
            inside = np.einsum("...i,...i", offset, offset) <= (radii[0] + share * (radii[-1] - radii[0])) ** 2
            mask |= inside & (along == share) if flat else inside
        return mask

    return tubes
