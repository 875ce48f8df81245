"""Analytic tubes, drawn without `vesselflow.drawing`."""

import numpy as np
import pytest


class Shapes:
    """Distances are from the centres of the pixels, in the unit of `spacing`, with axes in the array's order."""

    def __init__(self, shape, spacing=1.0):
        self.shape, self.spacing = shape, np.broadcast_to(spacing, len(shape))
        self.points = np.moveaxis(np.indices(shape), 0, -1) * self.spacing
        self.centre = (np.array(shape) - 1) / 2 * self.spacing

    def to_point(self, point):
        return np.linalg.norm(self.points - point, axis=-1)

    def to_line(self, point, direction, one_way=False):
        direction, offset = np.divide(direction, np.linalg.norm(direction)), self.points - point
        along = (offset @ direction).clip(0 if one_way else None)
        return np.linalg.norm(offset - along[..., None] * direction, axis=-1)

    def ink(self, depth):
        """The share of each pixel that lies inside a shape, from the depth of its centre below the shape's wall."""
        slope = np.stack(np.gradient(depth, *self.spacing), -1)
        width = np.linalg.norm(slope * self.spacing, axis=-1).clip(self.spacing.min())
        return np.clip(depth / width + 0.5, 0, 1)

    def noisy(self, image, seed=0):
        return (image + np.random.default_rng(seed).normal(0, 0.05, self.shape)).astype(np.float32)

    def picture(self, depth, seed=0):
        """Anti-aliased, of contrast 1 in noise of 0.05."""
        return self.noisy(self.ink(depth), seed)


@pytest.fixture(scope="session")
def shapes():
    return Shapes


@pytest.fixture(scope="session")
def directions():
    """Unit vectors along the axes, along a diagonal, and at angles in between."""

    def directions(dims, count):
        if dims == 2:
            angles = np.arange(count) * np.pi / count
            return np.c_[np.sin(angles), np.cos(angles)]
        vectors = np.r_[np.eye(3), [[1, 1, 1]], np.random.default_rng(1).normal(size=(count - 4, 3))]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return directions


@pytest.fixture(scope="session")
def degrees():
    """The angle between unit vectors along the last axis; between their lines, unless `signed`."""

    def degrees(a, b, signed=False):
        cosine = (np.asarray(a, float) * np.asarray(b, float)).sum(-1)
        return np.degrees(np.arccos((cosine if signed else np.abs(cosine)).clip(-1, 1)))

    return degrees


@pytest.fixture(scope="session")
def dice():
    return lambda a, b: 2 * np.count_nonzero(a & b) / max(1, np.count_nonzero(a) + np.count_nonzero(b))
