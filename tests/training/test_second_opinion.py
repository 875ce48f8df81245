"""What self-training is taught, given a teacher with known faults."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from vesselflow.grids import blur
from vesselflow.training.examples import Example
from vesselflow.training.second_opinion import likely_in_picture, likely_in_volume


def example_of(truth, sigma, noise, contrast=6.0):
    image = blur(truth.float(), sigma, truth.ndim) * contrast
    image += noise * torch.randn(truth.shape, generator=torch.Generator().manual_seed(0))
    return Example(image, torch.ones_like(truth))


@pytest.fixture
def tee():
    truth = torch.zeros(96, 96, dtype=torch.bool)
    truth[20:27], truth[20:, 47:50] = True, True
    return truth


@pytest.mark.parametrize("doubt, pieces", [(0.25, 1), (0.01, 2)], ids=["faint", "absent"])
def test_a_branch_is_joined_to_its_trunk_only_if_the_teacher_sees_a_trace(tee, doubt, pieces):
    probability = blur(tee.float(), 0.6, 2)
    probability[27:33] *= doubt
    likely = likely_in_picture(example_of(tee, 0.6, 0.1), probability, probability.square())
    assert ndimage.label(likely, np.ones((3, 3)))[1] == pieces


def test_the_marked_area_follows_the_teacher_and_is_less_where_vessels_are_blurred(tee):
    probability = blur(tee.float(), 1.0, 2)
    sharp, blurred = (
        float(likely_in_picture(example_of(tee, sigma, 0.1), probability, probability).sum() / tee.sum())
        for sigma in (0.5, 2.2)
    )
    assert 0.8 < blurred < 0.95 < sharp < 1.1


@pytest.mark.parametrize("noise", [0.1, 1.5])
def test_the_inside_of_a_wide_vessel_is_filled_and_noise_is_not(noise):
    y, x = torch.meshgrid(torch.arange(48) - 24, torch.arange(48) - 24, indexing="ij")
    away = (y**2 + x**2).sqrt().expand(24, -1, -1)
    walls_only = torch.where((away < 10) & (away > 7), 0.9, 0.06)
    likely = likely_in_volume(example_of(away < 10, 0.5, noise), walls_only, torch.zeros_like(away))
    assert likely[away < 9].float().mean() > 0.99 and likely[away > 12].float().mean() < 0.005


def test_what_the_teacher_rules_out_stays_out_however_bright():
    truth = torch.zeros(24, 40, 40, dtype=torch.bool)
    truth[:, 5:9, 5:9] = True
    bone = torch.zeros_like(truth)
    bone[:, 25:, 25:] = True
    likely = likely_in_volume(example_of(truth | bone, 0.5, 0.2), truth.float(), truth.float())
    assert likely[truth].all() and not likely[bone].any()


@pytest.mark.parametrize("opinion, shape", [(likely_in_picture, (32, 32)), (likely_in_volume, (16, 16, 16))])
def test_a_teacher_that_finds_nothing_teaches_nothing(opinion, shape):
    nothing = torch.zeros(shape)
    assert not opinion(example_of(nothing.bool(), 0.5, 1.0), nothing, nothing).any()
