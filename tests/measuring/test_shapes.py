"""Drawn shapes whose graph, length and radius are known."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from vesselflow.measuring import measure

pytestmark = pytest.mark.filterwarnings("error")


def towards(degrees, ndim=2):
    return np.array([0, np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])[-ndim:]


def counts(result):
    names = ("segments", "bifurcations", "crossings", "ends", "loops", "components")
    return {name: result.summary[name] for name in names if result.summary[name]}


LINE = {"segments": 1, "ends": 2, "components": 1}
FORK = {"segments": 3, "bifurcations": 1, "ends": 3, "components": 1}


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("section", [(2, 2), (3, 3), (4, 4), (5, 5), (6, 6), (3, 6), (8, 4)])
def test_a_bar_of_any_width_has_one_centreline(section, axis):
    result = measure(np.moveaxis(np.pad(np.ones((40, *section), bool), 3), 0, axis))
    assert counts(result) == LINE
    assert 40 - min(section) <= result.summary["length"] <= 40.5


@pytest.mark.parametrize("width", [2, 4, 6])
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
def test_side_branches_of_even_width_survive(width, axes):
    mask = np.zeros((80, 60, 80), bool)
    mask[2:78, 30:36, 2:8] = mask[24 : 24 + width, 2:32, 2 : 2 + width] = True
    mask[48 : 48 + width, 30 : 30 + width, 5:78] = mask[48 : 48 + width, 4:32, 45 : 45 + width] = True
    assert counts(measure(mask.transpose(axes))) == {"segments": 7, "bifurcations": 3, "ends": 5, "components": 1}


@pytest.mark.parametrize(("ndim", "seed"), [(2, 0), (2, 1), (2, 2), (2, 3), (3, 0), (3, 1), (3, 2)])
def test_bumps_on_a_fork_are_no_branches(draw, ndim, seed):
    rng, centre = np.random.default_rng(seed), np.array([12, 50, 50])[-ndim:]
    arms = [(centre, centre + 38 * towards(25 * seed + angle, ndim), 6) for angle in (0, 135, 225)]
    mask = draw((25, 100, 100)[-ndim:], arms)
    bumps = np.zeros_like(mask)
    bumps[tuple(rng.choice(np.argwhere(mask & ~ndimage.binary_erosion(mask)), 30).T)] = True
    result = measure(mask | (ndimage.distance_transform_edt(~bumps) <= 2))
    assert counts(result) == FORK
    assert result.summary["length"] == pytest.approx(3 * 38, rel=0.08)


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_fork_has_its_place_and_angles(draw, ndim):
    centre, spacing = np.array([10, 50, 55])[-ndim:], (2, 1, 1)[-ndim:]
    arms = [(centre, centre + 40 * towards(angle, ndim), 3) for angle in (10, 130, 200)]
    nodes = measure(draw((11, 100, 110)[-ndim:], arms, spacing), spacing).nodes
    fork = {name: column[nodes["kind"] == "bifurcation"].item() for name, column in nodes.items()}
    assert [fork["angle_min"], fork["angle_median"], fork["angle_max"]] == pytest.approx([70, 120, 170], abs=7)
    assert [fork["x"], fork["y"]] == pytest.approx([55, 50], abs=3)


@pytest.mark.parametrize("radii", [(3.5, 3.5), (1.5, 1.5), (6, 6), (2, 4.5)])
@pytest.mark.parametrize("angle", [90, 60])
@pytest.mark.parametrize("turn", [0, 20, 45, 75])
def test_crossing_bands_make_one_crossing(draw, radii, angle, turn):
    bands = [(60 - 50 * towards(a), 60 + 50 * towards(a), r) for a, r in zip((turn, turn + angle), radii)]
    assert counts(measure(draw((120, 120), bands))) == {"segments": 4, "crossings": 1, "ends": 4, "components": 1}


@pytest.mark.parametrize("second", [((60, 67), (10, 67)), ((60, 69), (110, 69))], ids=["opposite", "same side"])
def test_two_side_branches_are_no_crossing(draw, second):
    mask = draw((120, 120), [((60, 5), (60, 115), 3.5), ((60, 55), (110, 55), 3.5), (*second, 3.5)])
    assert counts(measure(mask)) == {"segments": 5, "bifurcations": 2, "ends": 4, "components": 1}


@pytest.mark.parametrize("spacing", [(1, 1), (1, 1, 1), (2, 1, 1)])
@pytest.mark.parametrize("direction", [(0, 0, 1), (0, 1, 1), (1, 2, 3), (4, 1, 0)])
def test_the_radius_follows_a_cone(draw, spacing, direction):
    ndim = len(spacing)
    axis = np.array(direction[-ndim:]) / np.linalg.norm(direction[-ndim:])
    mask = draw([80 // step for step in spacing], [(40 - 30 * axis, 40 + 30 * axis, 2, 6)], spacing)
    result = measure(mask, spacing)
    points = np.stack([result.centrelines[name] for name in "zyx"[-ndim:]], -1)
    share = ((points - 40) @ axis + 30) / 60
    away = (share > 0.15) & (share < 0.85)
    assert away.sum() > 15
    assert result.centrelines["radius"][away] == pytest.approx(2 + 4 * share[away], abs=0.5)
    assert result.segments["radius_mean"] == pytest.approx([4], abs=0.3)
    assert np.array_equal(result.radius_map() > 0, mask)
    assert result.radius_map()[tuple(40 // step for step in spacing)] == pytest.approx(4, abs=0.5)


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 0, 1), (1, 1, 1), (1, 3, 2)])
def test_thick_slices_change_neither_length_nor_radius(draw, direction):
    axis, spacing = np.array(direction) / np.linalg.norm(direction), (1.5, 0.5, 0.5)
    result = measure(draw((27, 80, 80), [(20 - 16 * axis, 20 + 16 * axis, 2)], spacing), spacing)
    assert counts(result) == LINE
    assert result.summary["length"] == pytest.approx(32, rel=0.08)
    assert result.summary["calibre_mean"] == pytest.approx(4, rel=0.08)
    assert result.summary["tortuosity_mean"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("radius", [0.6, 1.5, 3.5, 8])
@pytest.mark.parametrize("angle", [0, 7, 22.5, 37.5, 45, 100])
@pytest.mark.parametrize("flat", [False, True])
def test_pixel_steps_add_no_tortuosity(draw, radius, angle, flat):
    result = measure(draw((130, 130), [(65.3 - 50 * towards(angle), 65.3 + 50 * towards(angle), radius)], flat=flat))
    assert counts(result) == LINE
    assert result.segments["tortuosity"] == pytest.approx([1], abs=0.01)
    assert result.segments["length"] == pytest.approx([100], rel=0.05)
    assert result.segments["radius_mean"] == pytest.approx([radius], abs=0.36)  # a diagonal band's width goes in steps


@pytest.mark.parametrize("radius", [0.6, 1.5, 2.5, 4])
@pytest.mark.parametrize("turn", [0, 30])
def test_a_half_circle_has_a_tortuosity_of_half_pi(draw, radius, turn):
    points = [70 + 60 * towards(turn + angle) for angle in range(0, 181, 4)]
    rounded = draw((140, 140), [(*pair, radius) for pair in pairwise(points)])
    cut = rounded & ((np.moveaxis(np.indices(rounded.shape), 0, -1) - 70) @ towards(turn + 90) >= 0)
    for mask in (rounded, cut):
        assert measure(mask).segments["tortuosity"] == pytest.approx([np.pi / 2], abs=0.03)


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_ring_keeps_its_loop_and_its_thinnest_arm(draw, ndim):
    centre, shape = np.array([6, 50, 50])[-ndim:], (13, 100, 120)[-ndim:]
    rim = [centre + 20 * towards(angle, ndim) for angle in range(0, 361, 15)]
    ring = [(*pair, 3) for pair in pairwise(rim)]
    arms = [
        (centre + 20 * towards(angle, ndim), centre + 45 * towards(angle, ndim), radius)
        for angle, radius in ((10, 3), (100, 2), (190, 2), (280, 1))
    ]
    result = measure(draw(shape, [*ring, *arms, ((6, 10, 110)[-ndim:], (6, 90, 110)[-ndim:], 3)]))
    assert counts(result) == {"segments": 9, "bifurcations": 4, "ends": 6, "loops": 1, "components": 2}
    assert result.segments["radius_mean"].min() == pytest.approx(1, abs=0.25)

    alone = measure(draw(shape, ring))
    assert counts(alone) == {"segments": 1, "loops": 1, "components": 1}
    assert alone.summary["length"] == pytest.approx(2 * np.pi * 20, rel=0.02)
    assert alone.nodes["kind"].tolist() == ["ring"] and np.isnan(alone.segments["tortuosity"]).all()


@pytest.mark.parametrize("hole", [np.s_[8, 30:32], np.s_[7, 7, 30], np.s_[:, 7, 30]])
def test_a_pinhole_is_no_loop(hole):
    mask = np.pad(np.ones((*[5] * (len(hole) - 1), 60), bool), 5)
    mask[hole] = False
    result = measure(mask)
    assert counts(result) == LINE
    assert np.array_equal(result.radius_map() > 0, mask)


def test_a_vessel_that_leaves_the_picture_is_measured_to_the_edge():
    assert measure(np.pad(np.ones((9, 100), bool), ((20, 20), (0, 0)))).summary["length"] == pytest.approx(100)


@given(st.lists(st.integers(1, 24), min_size=2, max_size=3), st.integers(0, 1000), st.floats(0.05, 0.95), st.booleans())
def test_any_mask_gives_a_consistent_graph(shape, seed, density, smooth):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.random(shape), 1.5 * smooth)
    mask = noise <= np.quantile(noise, density)
    result = measure(mask, rng.uniform(0.5, 3, len(shape)))
    summary, size = result.summary, "area" if mask.ndim == 2 else "volume"
    assert summary["components"] == ndimage.label(mask, np.ones((3,) * mask.ndim))[1]
    assert summary["loops"] == summary["segments"] - len(result.nodes["node"]) + summary["components"]
    assert result.nodes["degree"].sum() == 2 * summary["segments"]
    assert result.segments[size].sum() >= summary[size] * (1 - 1e-5)
    assert all(np.isfinite(result.centrelines[name]).all() for name in ("x", "y", "z", "radius"))
    assert (result.segments["radius_min"] > 0).all() and not (result.segments["tortuosity"] < 1 - 1e-9).any()
