"""Resampling and smoothing against SciPy and torch."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn.functional import grid_sample, interpolate

from vesselflow import grids
from vesselflow.flow.sampling import sample, sample_normalised
from vesselflow.grids import blur, grow, resample, resample_rows, slabs, thin_out

PICTURES = st.tuples(st.integers(1, 150), st.integers(1, 150))
VOLUMES = st.tuples(st.integers(1, 70), st.integers(1, 12), st.integers(1, 70))
SHAPES = PICTURES | VOLUMES
TWO_SHAPES = st.tuples(PICTURES, PICTURES) | st.tuples(VOLUMES, VOLUMES)


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@given(TWO_SHAPES)
def test_resampling_is_torchs_antialiased_cubic_along_each_axis(shapes):
    before, after = shapes
    expected = image = noise(2, *before)
    for axis, size in enumerate(after, 1):
        lines = expected.movedim(axis, -1)
        resized = interpolate(lines.reshape(1, -1, 1, lines.shape[-1]), (1, size), mode="bicubic", antialias=True)
        expected = resized.view(*lines.shape[:-1], size).movedim(-1, axis)
    assert torch.allclose(resample(image, after), expected, atol=1e-4)


@given(SHAPES, st.floats(0.3, 6))
def test_blurring_is_scipys_gaussian_renormalised_at_the_border(shape, sigma):
    image = noise(*shape)
    total, weight = (ndimage.gaussian_filter(x, sigma, mode="constant") for x in (image.numpy(), np.ones(shape)))
    assert np.allclose(blur(image, sigma, len(shape)), total / weight, atol=0.005)


@given(TWO_SHAPES, st.sampled_from([0.0, 0.5, 1.2]), st.integers(1, 3000))
def test_slabs_and_types_do_not_change_the_result(shapes, sigma, elements):
    before, after = shapes
    image = (255 * noise(*before)).to(torch.uint8)
    whole = resample_rows(image.float(), after, slice(0, after[0]), sigma)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grids, "slabs", lambda shape: slabs(shape, elements))
        assert torch.allclose(resample(image, after, sigma), whole, atol=1e-3)
        cut = resample(image / 255, after, sigma, torch.bool)
    assert (cut == (whole > 127.5))[(whole - 127.5).abs() > 0.01].all()
    assert torch.allclose(resample(torch.full(before, 3.0), after, sigma), torch.tensor(3.0))


@given(SHAPES, st.integers(1, 4))
def test_growing_is_scipys_dilation(shape, steps):
    mask = noise(2, *shape) > 0.99
    original = mask.clone()
    expected = ndimage.maximum_filter(mask.numpy(), (1, *[2 * steps + 1] * len(shape)))
    assert np.array_equal(grow(mask, steps, len(shape)), expected) and mask.equal(original)


@given(SHAPES, st.integers(1, 5000))
def test_slabs_cover_the_first_axis_once_within_their_size(shape, elements):
    parts = [range(shape[0])[part] for part in slabs(shape, elements)]
    assert [row for part in parts for row in part] == list(range(shape[0]))
    assert all(len(part) == 1 or len(part) * math.prod(shape[1:]) <= elements for part in parts)


@given(st.lists(st.integers(40, 90), min_size=2, max_size=3), st.integers(500, 5000))
def test_thinning_out_keeps_about_the_count_asked_for(shape, count):
    kept = thin_out(torch.empty(shape), count)
    assert kept.ndim == len(shape) and min(count, math.prod(shape)) / 2 ** len(shape) <= kept.numel() <= 1.6 * count


@given(SHAPES, st.sampled_from([1, 2]))
def test_sampling_a_field_is_scipys_linear_interpolation(grid, stride):
    field, shape = noise(*grid), torch.Size(stride * size for size in grid)
    at = noise(len(grid), 40) * (torch.tensor(shape)[:, None] + 4) - 2
    expected = ndimage.map_coordinates(field.numpy(), (at.numpy() + 0.5) / stride - 0.5, order=1, mode="nearest")
    assert np.allclose(sample(field[None, None], at[None], shape)[0, 0], expected, atol=1e-4)


@given(VOLUMES)
def test_a_volume_sampled_as_a_picture_gives_grid_samples_values_and_gradients(shape):
    volume, at = noise(2, 1, *shape), (2.4 * noise(2, 3, 200) - 1.2).requires_grad_()
    ours = sample_normalised(volume, at)
    theirs = grid_sample(volume, at.mT[:, None, None], padding_mode="border", align_corners=False)[:, :, 0, 0]
    assert torch.allclose(ours, theirs, atol=1e-3)
    slopes = [torch.autograd.grad(values.sum(), at)[0] for values in (ours, theirs)]
    assert torch.isclose(*slopes, atol=0.02).float().mean() > 0.99  # they jump at the voxels' centres
