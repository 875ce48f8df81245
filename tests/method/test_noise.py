"""Preparation puts noise on the scale that the network was trained on."""

import numpy as np
import pytest
import torch

from vesselflow.preparation import prepare
from vesselflow.preparation.intensity import pixel_noise


@pytest.mark.parametrize("shape", [(200, 150), (40, 50, 60)])
def test_the_noise_is_read_apart_from_the_shading(shape):
    noise = 0.3 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    assert pixel_noise(noise + 20 * torch.linspace(0, 3, shape[-1]).sin()) == pytest.approx(0.3, rel=0.08)


@pytest.mark.parametrize("noise, smoothed", [(0.06, False), (0.4, True)])
def test_noise_clipped_at_black_keeps_to_unit_size_and_only_heavy_noise_is_smoothed(shapes, noise, smoothed):
    grid = shapes((48, 48, 48))
    away = grid.to_line(grid.centre, (0.2, 0.3, 1))
    image = (grid.ink(2.5 - away) + np.random.default_rng(0).normal(0, noise, away.shape)).clip(0, 1)
    working = prepare(torch.from_numpy(image)[None])[0][0].float().numpy()
    far = (away > 8)[..., 1:]
    assert 0.5 < working[away > 8].std() < 1.3
    assert (np.corrcoef(working[..., 1:][far], working[..., :-1][far])[0, 1] > 0.2) == smoothed
