"""Random branching centrelines in 2D or 3D."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vesselflow.flow.fields import RADIUS_RANGE

MAX_BRANCHES = 60  # in a tree
SPREAD = 0.35  # of the trees' log brightness


@dataclass(frozen=True)
class Branch:
    """A run of tube between forks, sampled at most a third of its radius (or half a pixel) apart."""

    points: np.ndarray  # (N, d)
    headings: np.ndarray  # (N, d), downstream
    radii: np.ndarray  # (N,)
    brightness: float
    stripe: float  # depth of the light reflex along the axis
    children: np.ndarray | None  # (2, d) directions of the branches that leave its end


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def _wander(rng: np.random.Generator, distance: np.ndarray, wavelength: float, channels: int) -> np.ndarray:
    """Smooth (N, channels) noise along a path that starts at zero."""
    frequency = 2 * math.pi / wavelength * np.exp(rng.uniform(-1, 1, (3, channels)))
    phase = rng.uniform(0, 2 * math.pi, (3, channels))
    return (np.sin(distance[:, None, None] * frequency + phase) - np.sin(phase)).mean(1)


def _run(
    rng: np.random.Generator, start: np.ndarray, heading: np.ndarray, radius: float, length: float, tortuosity: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    step = max(0.5, radius / 3)
    distance = np.arange(0, length + step, step)
    headings = _unit(heading + tortuosity * (1 + 0.4 / radius) * _wander(rng, distance, 25 + 16 * radius, len(start)))
    swell = 1 + 0.1 * min(1.0, 3 * tortuosity) * _wander(rng, distance, 12 + 8 * radius, 1)[:, 0]
    taper = 1 - rng.uniform(0, 0.12) * distance / length
    return start + step * (headings.cumsum(0) - headings[0]), headings, radius * swell * taper


def grow_tree(rng: np.random.Generator, shape: Sequence[int], radius: float) -> list[Branch]:
    """A tree whose trunk of `radius` passes through a random point of a canvas, with Murray's law at its forks."""
    dims, size = len(shape), np.array(shape)
    thinnest = RADIUS_RANGE[0]
    tortuosity = rng.uniform(0.15, 1.0) ** 1.5 * (rng.random() > 0.1)
    stretch = math.exp(rng.uniform(-0.6, 0.7)) * (1.0 if dims == 2 else 0.55) * (1 if rng.random() > 0.15 else 20)
    brightness = math.exp(-abs(rng.normal(0, SPREAD)))
    stripe = rng.uniform(0.1, 0.65) if dims == 2 and rng.random() < 0.35 else 0.0
    start, heading = rng.random(dims) * size, _unit(rng.normal(size=dims))
    trunk = _run(rng, start, -heading, radius, size.max() * rng.uniform(0.6, 1.5), tortuosity / 2)
    branches = [Branch(*trunk, brightness, stripe, None)]
    waiting = [(start, heading, radius)]
    while waiting:
        start, heading, radius = waiting.pop(0)
        length = min(2.0 * size.max(), (24 + 5 * radius) * stretch * rng.uniform(0.4, 1.8))
        points, headings, radii = _run(rng, start, heading, radius, length, tortuosity)
        end, heading, radius = points[-1], headings[-1], radii[-1]
        children = None
        room = len(branches) + len(waiting) < MAX_BRANCHES
        if room and radius > 1.2 * thinnest and (end > -radius).all() and (end < size + radius).all():
            share = min(0.79, rng.uniform(0.15, 1.05))  # 0.79 is an even fork
            across = rng.normal(size=dims)
            across = _unit(across - across @ heading * heading)
            turns = np.array([rng.uniform(0.4, 1.7 - 0.6 * share), -rng.uniform(0.6, 2.0) * share**2])[:, None]
            children = np.cos(turns) * heading + np.sin(turns) * across
            waiting.append((end, children[0], max(share * radius, thinnest * rng.uniform(0.9, 1.6))))
            waiting.append((end, children[1], radius * (1 - share**3) ** (1 / 3)))
        branches.append(Branch(points, headings, radii, brightness * rng.uniform(0.85, 1.1), stripe, children))
    return branches
