"""What the drawing calls the truth is what it drew."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from vesselflow.drawing import Studio, phantom, read_style, scenes
from vesselflow.drawing.trees import Branch, grow_tree
from vesselflow.drawing.tubes import rasterise
from vesselflow.flow import read_flow

BOTH = pytest.mark.parametrize("dims", [2, 3])


def ray(start, heading, radius, children=None, length=70):
    points = start + np.arange(0, length + 0.1, 0.5)[:, None] * heading
    return Branch(points, np.tile(heading, (len(points), 1)), np.full(len(points), radius), 1.0, 0.0, children)


def flow_at(tubes, where):
    return read_flow(tubes.fields[tubes.nearest[where]].view(-1, tubes.fields.shape[1], 1), tubes.ink.ndim)


@BOTH
@pytest.mark.parametrize("radius", [1.2, 2.7, 6.0])
def test_a_straight_tube_has_its_analytic_mask_and_fields(shapes, directions, degrees, dice, dims, radius):
    grid = shapes((36,) * dims)
    for direction in directions(dims, 6):
        tubes = rasterise([ray(grid.centre + 0.13 - 35 * direction, direction, radius)], grid.shape)
        depth = radius - grid.to_line(grid.centre + 0.13, direction)
        assert dice(tubes.depth.numpy() > 0, depth > 0) > 0.97
        assert np.abs(tubes.ink.numpy() - (depth + 0.5).clip(0, 1)).max() < 0.1
        flow = flow_at(tubes, tubes.depth > 0)
        assert np.allclose(flow.radius, radius, rtol=0.01) and degrees(flow.axis[..., 0], direction).max() < 1


@BOTH
def test_a_fork_has_u_along_its_stem_and_branches_down_its_arms(shapes, degrees, dims):
    grid, (heading, across, *_) = (
        shapes((41,) * dims),
        np.linalg.qr(np.random.default_rng(0).normal(size=(dims, dims)))[0],
    )
    arms = np.cos([[0.9], [-0.5]]) * heading + np.sin([[0.9], [-0.5]]) * across
    branches = [ray(grid.centre - 70 * heading, heading, 3, arms), *(ray(grid.centre, arm, 2.4) for arm in arms)]
    flow = flow_at(rasterise(branches, grid.shape), (20,) * dims)
    assert degrees(flow.direction[0, :, 0], -heading, signed=True) < 1
    assert min(degrees(flow.branches[0, ..., 0], order, signed=True).max() for order in (arms, arms[::-1])) < 1


@BOTH
@pytest.mark.parametrize("seed", range(3))
def test_a_random_tree_is_connected_and_drawn_where_its_centrelines_are(dims, seed):
    shape = (96, 96) if dims == 2 else (40, 40, 40)
    branches = grow_tree(np.random.default_rng(seed), shape, 3.0)
    points, radii = (np.concatenate([getattr(branch, name) for branch in branches]) for name in ("points", "radii"))
    for index, branch in enumerate(branches[1:], 1):
        earlier = np.concatenate([other.points[[0, -1]] for other in branches[:index]])
        assert np.linalg.norm(earlier - branch.points[0], axis=1).min() < 1e-6
        steps = np.diff(branch.points, axis=0)
        assert np.allclose(steps / np.linalg.norm(steps, axis=1, keepdims=True), branch.headings[1:])
    expected, pixels = np.zeros(np.prod(shape), bool), KDTree(np.indices(shape).reshape(dims, -1).T)
    expected[np.concatenate(pixels.query_ball_point(points, radii - 1e-3)).astype(int)] = True
    expected, drawn = expected.reshape(shape), rasterise(branches, shape).depth.numpy() > 0
    assert expected.any() and drawn[expected].all() and drawn.sum() < 1.15 * expected.sum()


@BOTH
def test_scenes_are_seeded_finite_and_bright_where_they_claim_tubes(dims, monkeypatch):
    monkeypatch.setattr(scenes, "CANVASES", {2: 2, 3: 1})
    first, second = (Studio(np.random.default_rng(0), (32,) * dims, [0.1]) for _ in range(2))
    drawn = [first.invented() for _ in range(40)]
    assert drawn[0].image.equal(second.invented().image)
    assert all(scene.image.isfinite().all() and 0 <= scene.cover.min() <= scene.cover.max() <= 1 for scene in drawn)
    mixed = [scene for scene in drawn if 0.01 < (scene.cover > 0.5).float().mean() < 0.9]
    brighter = [scene.image[scene.cover > 0.5].mean() > scene.image[scene.cover == 0].mean() for scene in mixed]
    assert len(mixed) > 10 and np.mean(brighter) > 0.8


@pytest.mark.parametrize("shape", [(128, 128), (48, 48, 48)])
def test_the_phantom_shows_its_mask(shape):
    image, mask = phantom(shape)
    assert image.shape == mask.shape == shape and 0.002 < mask.mean() < 0.4
    assert np.median(image[mask]) > 0.2 and np.abs(image[~ndimage.binary_dilation(mask, iterations=3)]).max() < 0.25


def test_the_style_is_read_off_known_tubes(shapes):
    grid = shapes((120, 120))
    depth = 5 - grid.to_line(grid.centre, (1, 0.4))
    vessels, region = torch.from_numpy(depth > 0), torch.ones(120, 120, dtype=torch.bool)
    images = (grid.noisy(8 * ndimage.gaussian_filter(grid.ink(depth), sigma)) for sigma in (0.6, 1.3))
    sharp, soft = (read_style(torch.from_numpy(image), vessels, region) for image in images)
    assert sharp.share == pytest.approx((depth > 0).mean()) and sharp.contrast == pytest.approx(8, rel=0.1)
    assert sharp.blur == pytest.approx(0.6, abs=0.3) and soft.blur == pytest.approx(1.3, abs=0.3)
