"""The shipped weights, with no options, on the inputs that other vessel tools get wrong."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import vesselflow
from vesselflow.inference import prediction

BOTH = pytest.mark.parametrize("dims", [2, 3])
SHAPE = {2: (160, 176), 3: (48, 56, 64)}


def mask_of(image, **options):
    return vesselflow.segment(image, outputs="mask", **options).mask


@pytest.fixture(scope="module")
def pair(shapes):
    """Two oblique tubes of radius 2 and 3.2, and their mask."""

    def pair(dims):
        grid = shapes(SHAPE[dims])
        thin = 2.0 - grid.to_line(0.7 * grid.centre, [0.2, 0.3, 1][-dims:])
        wide = 3.2 - grid.to_line(1.3 * grid.centre, [0.3, 1, -0.4][-dims:])
        return grid.picture(np.maximum(thin, wide)), np.maximum(thin, wide) > 0

    return pair


@pytest.mark.parametrize("direction", [(1, 0), (1, 0.25)], ids=["upright", "slanted"])
def test_thin_and_wide_bands_in_one_picture_are_each_solid(shapes, dice, direction):
    grid = shapes((200, 320))
    places = {3: 50, 7: 110, 15: 175, 25: 255}
    depths = np.stack([width / 2 - grid.to_line((100, x), direction) for width, x in places.items()])
    mask = mask_of(grid.picture(depths.max(0)))
    scores = {width: dice(mask & (depths.argmax(0) == i), depths[i] > 0) for i, width in enumerate(places)}
    assert min(scores.values()) >= 0.85, f"Dice by width: {scores}"


@pytest.mark.parametrize("spacing", [(0.5, 0.5, 0.5), (1.5, 0.5, 0.5)], ids=["isotropic", "thick slices"])
@pytest.mark.parametrize("radius", [1.0, 2.0], ids=["2 mm across", "2 mm in radius"])
def test_voxel_spacing_is_respected(shapes, spacing, radius):
    grid = shapes(tuple(round(size / step) for size, step in zip((36, 44, 36), spacing)), spacing)
    lines = {"x": ((9, 5, 0), (0, 0, 1)), "z": ((0, 38, 8), (1, 0, 0)), "diagonal": ((18, 22, 18), (1, 0.5, 1))}
    away = {name: grid.to_line(*line) for name, line in lines.items()}
    image = grid.picture(radius - np.min(list(away.values()), 0))
    result = vesselflow.segment(image, spacing, outputs=("mask", "radius"))
    found = {name: float(result.mask[distance < 0.5].mean()) for name, distance in away.items()}
    radii = {name: float(np.median(result.radius[distance < 0.5])) for name, distance in away.items()}
    assert min(found.values()) >= 0.9, f"share of each centreline in the mask: {found}"
    assert all(abs(value / radius - 1) <= 0.15 for value in radii.values()), f"radii, for {radius} mm: {radii}"


@BOTH
def test_a_picture_and_its_negative_are_both_found(pair, dice, dims):
    image, truth = pair(dims)
    for polarity, picture in (("bright", image), ("dark", 1 - image)):
        result = vesselflow.segment(picture, outputs="mask")
        assert result.choices["polarity"] == polarity
        assert dice(result.mask, truth) >= 0.85, f"{polarity}: Dice {dice(result.mask, truth):.3f}"


@pytest.mark.parametrize("direction", [(0, 1), (0.5, 1), (1, 0.1)])
@pytest.mark.parametrize("rise", [1, 4])
def test_a_band_on_a_ramp_reaches_the_edge_and_the_rest_is_empty(shapes, direction, rise):
    grid = shapes(SHAPE[2])
    away = grid.to_line(grid.centre, direction)
    mask = mask_of(grid.picture(3 - away) + rise * grid.points @ [0.3, 0.7] / 170)
    border = ~ndimage.binary_erosion(np.ones_like(mask))
    assert mask[border & (away < 2)].all(), f"{mask[border & (away < 2)].mean():.2f} of the band's ends is marked"
    assert not mask[away > 6].any(), f"{mask[away > 6].sum()} pixels are marked away from the band"


@pytest.mark.parametrize("radius", [1.5, 2.5])
def test_the_outer_slices_of_a_thin_stack_are_as_good_as_the_middle(shapes, radius):
    grid = shapes((12, 96, 96))
    depths = {z: radius - grid.to_line((z, y, 48), (0, 0.1, 1)) for z, y in ((1, 20), (6, 48), (10, 76))}
    mask = mask_of(grid.picture(np.max(list(depths.values()), 0)))
    recalls = {z: float(mask[depth > 0].mean()) for z, depth in depths.items()}
    assert recalls[6] > 0.7 and np.ptp(list(recalls.values())) <= 0.1, f"recall by slice: {recalls}"


@pytest.mark.parametrize("ball, blob", [(14, 3.0), (9, 2.0)], ids=["large", "small"])
def test_a_ball_a_shell_and_a_blob_are_not_vessels(shapes, ball, blob):
    grid = shapes((64, 96, 96))
    away = grid.to_line((32, 50, 48), (0.1, 0.05, 1))
    solids = {"ball": ball - grid.to_point((30, 22, 24)), "shell": 1 - abs(grid.to_point((32, 22, 70)) - 15)}
    decoys = {name: grid.ink(depth) for name, depth in solids.items()}
    decoys["blob"] = np.exp(-0.5 * (grid.to_point((30, 78, 40)) / blob) ** 2)
    mask = mask_of(grid.noisy(grid.ink(2.5 - away) + sum(decoys.values())))
    assert mask[away < 2.5].mean() > 0.7, f"the tube's recall is {mask[away < 2.5].mean():.2f}"
    shares = {name: float(mask[ink > 0.02].sum() / mask.sum()) for name, ink in decoys.items()}
    assert sum(shares.values()) < 0.05, f"share of the mask on each decoy: {shares}"


@BOTH
def test_the_intensity_scale_and_type_do_not_matter(pair, dice, dims):
    stored = (pair(dims)[0] * 150 + 50).round().clip(0, 255)
    variants = {"times 0.001": stored * 0.001, "times 4000": stored * 4000, "minus 1000": stored - 1000}
    variants |= {name: stored.astype(name) for name in ("uint8", "int16", "uint16", "float64")}
    reference = mask_of(stored)
    scores = {name: dice(mask_of(image), reference) for name, image in variants.items()}
    assert min(scores.values()) >= 0.995, f"Dice against float32: {scores}"


NOTHING = {
    "zeros": lambda rng, shape: np.zeros(shape, np.uint8),
    "constant": lambda rng, shape: np.full(shape, 731.5),
    "normal noise": lambda rng, shape: rng.normal(0, 0.05, shape),
    "uniform noise": lambda rng, shape: rng.integers(0, 256, shape, np.uint8),
    "counts": lambda rng, shape: rng.poisson(2, shape).astype(np.uint16),
}


@BOTH
@pytest.mark.parametrize("method", ["mask", "flow"])
@pytest.mark.parametrize("name", NOTHING)
def test_nothing_in_gives_nothing_out(name, method, dims):
    maps = ("vesselness", "probability", "radius", "direction", "branches")
    result = vesselflow.segment(NOTHING[name](np.random.default_rng(0), SHAPE[dims]), outputs=maps, method=method)
    assert all(np.isfinite(getattr(result, name)).all() for name in maps)
    assert result.mask.mean() < 0.005, f"{result.mask.mean():.2%} is marked"


@BOTH
def test_values_that_are_not_finite_are_outside_the_region(pair, dice, dims):
    image, truth = pair(dims)
    spoilt, on_tubes = image.copy(), np.argwhere(truth)
    spoilt[tuple(slice(max(0, at - 5), at + 5) for at in on_tubes[len(on_tubes) // 3])] = np.nan
    spoilt[(7,) * dims] = np.inf
    bad = ~np.isfinite(spoilt)
    result = vesselflow.segment(spoilt)
    assert np.isfinite(result.vesselness).all() and not result.mask[bad].any() and not result.vesselness[bad].any()
    rest = ndimage.distance_transform_edt(~bad) > 6
    score = dice(result.mask & rest, mask_of(image) & rest)
    assert score >= 0.99, f"Dice {score:.4f} with the clean image's mask, away from the patch"


@pytest.mark.parametrize(
    "shape, radius, colour",
    [
        ((300, 320), 140, (250, 30, 4)),
        ((300, 320), 140, (24, 12, 4)),
        ((240, 360), 165, (190, 100, 40)),
        ((300, 300), 149, (190, 100, 40)),
        ((240, 260), 999, (190, 100, 40)),
    ],
    ids=["very red", "very dim", "cut at top and bottom", "grazing the frame", "absent"],
)
def test_the_rim_of_a_disc_is_no_vessel(shapes, shape, radius, colour):
    grid = shapes(shape)
    inside = radius - grid.to_point(grid.centre)
    away = np.minimum(grid.to_line(0.8 * grid.centre, (0.3, 1)), grid.to_line(1.2 * grid.centre, (1, -0.2)))
    light = grid.ink(inside) * (1 - 0.4 * grid.picture(2.5 - away))
    mask = mask_of((light[..., None] * colour + 2).round().clip(0, 255).astype(np.uint8))
    recall = mask[(away < 2.5) & (inside > 8)].mean()
    assert recall > 0.8, f"the vessels' recall is {recall:.2f}"
    assert mask[away > 6].sum() < 0.01 * mask.sum(), f"{mask[away > 6].sum()} of {mask.sum()} pixels are false"


@pytest.mark.parametrize("tissue", [0.5, 3.0])
def test_the_surface_of_a_body_on_a_zeroed_background_is_no_vessel(shapes, tissue):
    grid = shapes((64, 72, 72))
    body, away = grid.to_point(grid.centre) < 28, grid.to_line(grid.centre, (0.2, 0.3, 1))
    mask = mask_of((grid.picture(2.5 - away) + tissue) * body)
    assert mask[body & (away < 2.5)].mean() > 0.7, f"the tube's recall is {mask[body & (away < 2.5)].mean():.2f}"
    assert mask[away > 6].sum() < 0.01 * mask.sum(), f"{mask[away > 6].sum()} of {mask.sum()} voxels are false"


@pytest.mark.parametrize("shape, sizes", [((300, 520), (90_000, 50_000)), ((32, 120, 200), (500_000, 330_000))])
def test_tiles_leave_no_seams_and_an_empty_half_stays_empty(shapes, dice, monkeypatch, shape, sizes):
    grid, dims = shapes(shape), len(shape)
    lines = [(0.3, (0.05, 1, 0.1)), (0.6, (0.1, 1, -0.2)), (0.5, (-0.05, 1, 0.3))]
    away = np.min([grid.to_line(grid.centre * [1, 1, x][-dims:], way[-dims:]) for x, way in lines], 0)
    image, counts, plan = grid.picture(2.5 - away), [], prediction.plan_tiles
    monkeypatch.setattr(prediction, "plan_tiles", lambda *given: counts.append(len([*plan(*given)])) or plan(*given))
    masks = [mask_of(image)]
    for pixels in sizes:
        monkeypatch.setitem(prediction.TILE_PIXELS, dims, pixels)
        masks.append(mask_of(image, device="cpu"))
    assert 1 == counts[0] < counts[1] < counts[2]
    scores = [dice(mask, masks[0]) for mask in masks[1:]]
    assert min(scores) >= 0.999, f"Dice against the whole image: {scores}"
    marked = [int(mask[..., shape[-1] // 2 :].sum()) for mask in masks]
    assert not any(marked), f"pixels marked in the empty half: {marked}"


@pytest.mark.parametrize("dims, radius", [(2, 1.5), (2, 2.5), (2, 4), (2, 7), (3, 1.5), (3, 2.5), (3, 4)])
def test_radius_and_direction_hold_on_the_centreline(shapes, directions, degrees, dims, radius):
    grid, radii, angles = shapes((112, 112) if dims == 2 else (40, 40, 40)), [], []
    for seed, direction in enumerate(directions(dims, 8 if dims == 2 else 6)):
        away = grid.to_line(grid.centre + 0.3, direction)
        result = vesselflow.segment(grid.picture(radius - away, seed), outputs=("radius", "direction"))
        line = (away < 0.6) & (grid.to_point(grid.centre) < 0.35 * grid.shape[0])
        radii.append(round(float(np.median(result.radius[line])), 2))
        angles.append(round(float(np.median(degrees(result.direction[:, line].T, direction))), 1))
    assert max(abs(value / radius - 1) for value in radii) <= 0.15, f"radii, for {radius}: {radii}"
    assert max(angles) <= 10, f"degrees off: {angles}"


@BOTH
def test_at_a_fork_u_points_along_the_stem_and_the_branches_down_the_arms(shapes, directions, degrees, dims):
    grid, errors = shapes((97, 97) if dims == 2 else (41, 41, 41)), []
    for seed, stem in enumerate([*directions(dims, 4), *-directions(dims, 4)]):
        across, turns = np.random.default_rng(seed).normal(size=dims), np.radians([[50], [-30]])
        across -= across @ stem * stem
        arms = -np.cos(turns) * stem + np.sin(turns) * across / np.linalg.norm(across)
        depths = [radius - grid.to_line(grid.centre, way, True) for radius, way in zip((3, 2.2, 2.6), (stem, *arms))]
        result = vesselflow.segment(grid.picture(np.max(depths, 0), seed), outputs=("direction", "branches"))
        u, branches = (field[:, *grid.centre.astype(int)] for field in (result.direction, result.branches))
        off = min(degrees(branches.reshape(2, dims), order, signed=True).max() for order in (arms, arms[::-1]))
        errors.append((round(degrees(u, stem, signed=True)), round(off)))
    assert np.max(errors) <= 20, f"degrees off, for u and for the worse branch: {errors}"


@BOTH
def test_a_plain_tube_has_no_fork(shapes, directions, degrees, dims):
    grid = shapes((97, 97) if dims == 2 else (41, 41, 41))
    for seed, direction in enumerate(directions(dims, 4)):
        away = grid.to_line(grid.centre, direction)
        branches = vesselflow.segment(grid.picture(2.5 - away, seed), outputs="branches").branches
        inside = (away < 1.5) & (grid.to_point(grid.centre) < 12)
        off = degrees(branches[:, inside].T.reshape(-1, dims), direction)
        assert np.percentile(off, 95) <= 20, f"degrees off the tube: {np.percentile(off, [50, 95])}"


@BOTH
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_gives_the_masks_of_the_cpu(pair, dice, dims):
    score = dice(*(mask_of(pair(dims)[0], device=device) for device in ("cuda", "cpu")))
    assert score >= 0.995, f"Dice {score:.4f}"
