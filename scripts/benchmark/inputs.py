"""The benchmark's inputs: real ones where a folder of data sets is given, and otherwise the built-in samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from scripts.experiments.datasets import load
from vesselflow.drawing import phantom
from vesselflow.grids import resample
from vesselflow.inputs import sample_picture

# The shape of each input, and the set that has a real one.
INPUTS: dict[str, tuple[tuple[int, ...], str | None]] = {
    "picture": ((584, 565), "DRIVE"),
    "large": ((2336, 3504), "HRF"),
    "cube": ((100, 100, 100), "VascuSynth"),
    "head": ((128, 448, 448), "ICBM_MRA"),
    "dense": ((192, 192, 192), None),
}
BLOCK = 100


@dataclass(frozen=True)
class Input:
    name: str
    content: str
    image: np.ndarray  # (y, x, 3) with dark vessels, or (z, y, x) with bright ones.
    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None = None

    @property
    def label(self) -> str:
        return f"{' x '.join(map(str, self.shape if len(self.shape) == 2 else self.shape[::-1]))}, {self.content}"


def drawn_volume(shape: Sequence[int]) -> np.ndarray:
    """A block of drawn vessels in noise, mirrored until it fills the shape, so that no part is empty."""
    block = phantom([min(BLOCK, size) for size in shape], 0)[0]
    return np.pad(block, [(0, size - part) for size, part in zip(shape, block.shape)], mode="symmetric")


def make_input(name: str, root: Path | None) -> Input:
    shape, real = INPUTS[name]
    if root is None or real is None:
        if len(shape) == 3:
            return Input(name, "drawn", drawn_volume(shape), shape)
        return Input(name, "sample", np.array(Image.open(sample_picture()).resize((shape[1], shape[0]))), shape)
    sample = load(real, root / real).test[0].read()
    image, spacing = np.ascontiguousarray(sample.image), sample.spacing
    if image.shape[: len(shape)] != shape:  # The same head on the grid of TubeTK's scans.
        assert spacing is not None
        spacing = tuple(step * have / want for step, have, want in zip(spacing, image.shape, shape))
        image = resample(torch.from_numpy(image).float(), shape).round().short().numpy()
    return Input(name, real, image, shape, spacing)
