"""Drawn junctions whose limbs are known, and how far the predicted directions are from them.

They are straight tubes from a formula, and owe nothing to the generator that the mask is taught with.
"""

from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import numpy as np
import torch
from scipy.stats import special_ortho_group

import vesselflow
from vesselflow.flow import read_flow
from vesselflow.networks import FlowUNet, load_network
from vesselflow.preparation import prepare

SIDE = {2: 96, 3: 48}
TURN = (25, 70)  # Degrees from the stem's continuation to each arm.
STEM_RADIUS = (1.5, 3.5)
NOISE = 0.08  # Of the tubes' contrast.


def draw_junction(rng: np.random.Generator, dims: int) -> tuple[np.ndarray, np.ndarray]:
    """A bright Y that forks at the middle pixel, and the (3, d) directions from there of its stem and arms."""
    onward, across = special_ortho_group.rvs(dims, random_state=rng)[:2]
    turns = np.radians(rng.uniform(*TURN, 2) * (1, -1))[:, None]
    limbs = np.vstack([-onward, np.cos(turns) * onward + np.sin(turns) * across])
    share = rng.uniform(0.3, 0.7)
    radii = rng.uniform(*STEM_RADIUS) * np.cbrt([1, share, 1 - share])  # Murray's law.
    offsets = np.moveaxis(np.indices((SIDE[dims],) * dims), 0, -1) - SIDE[dims] // 2
    distance = np.sqrt((np.square(offsets).sum(-1, keepdims=True) - (offsets @ limbs.T).clip(0) ** 2).clip(0))
    image = (radii + 0.5 - distance).clip(0, 1).max(-1)
    return (image + rng.normal(0, NOISE, image.shape)).astype(np.float32), limbs


def mismatch(found: np.ndarray, true: np.ndarray) -> float:
    """The mean angle in degrees between two lists of unit vectors, paired in the best way."""
    cosines = ((found[list(order)] * true).sum(1) for order in permutations(range(len(found))))
    return min(float(np.degrees(np.arccos(pairs.clip(-1, 1))).mean()) for pairs in cosines)


def head_alone(network: FlowUNet, image: np.ndarray) -> np.ndarray:
    """The (2, d) branches at the middle pixel as the network predicts them, before they are corrected on the image."""
    working = prepare(torch.from_numpy(image)[None])[0]
    with torch.no_grad():
        raw = network(working[None].float())[:, 1:, *(size // 2 for size in working.shape[1:])]
    return read_flow(raw[..., None], image.ndim).branches[0, ..., 0].numpy()


def junction_errors(weights: Path, dims: int, count: int) -> Iterator[dict[str, float]]:
    """Angles at the fork. The last is what b1 = b2 = -u would give with a perfect u: the figure to beat."""
    rng, middle = np.random.default_rng(dims), (SIDE[dims] // 2,) * dims
    network = load_network(weights)
    for _ in range(count):
        image, limbs = draw_junction(rng, dims)
        result = vesselflow.segment(image, outputs=("direction", "branches"), weights=weights)
        assert result.direction is not None and result.branches is not None
        fields = np.concatenate([result.direction, result.branches])
        found = np.moveaxis(fields, 0, -1)[middle].reshape(3, dims)
        yield {
            "b1, b2 to the arms": mismatch(found[1:], limbs[1:]),
            "u to the stem": mismatch(found[:1], limbs[:1]),
            "b1, b2 of the head alone": mismatch(head_alone(network, image), limbs[1:]),
            "a closed fork to the arms": mismatch(-limbs[[0, 0]], limbs[1:]),
        }
