"""The paper's mathematics against analytic tubes, finite differences and LAPACK."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vesselflow.flow import RADIUS_RANGE, FlowLoss, TubeTemplate, Vesselness, field_channels, read_flow
from vesselflow.flow.consistency import bifurcation, continuity, profile
from vesselflow.flow.fields import MAX_TURN, encode_flow, main_axis
from vesselflow.flow.loss import draw_points
from vesselflow.flow.sampling import sample

BOTH = pytest.mark.parametrize("dims", [2, 3])
SEEDS = st.integers(0, 2**31)
CONTRAST = 10  # as preparation leaves a tube of contrast 1 in noise of 0.05


def floats(values):
    return torch.from_numpy(np.array(values)).float()


def straight(radius, direction):
    """(N, channels) raw fields of tubes without a fork."""
    arms = -direction[:, None].expand(-1, 2, -1)
    return encode_flow(radius, direction, arms, torch.zeros(len(radius), dtype=torch.bool))


def fit(template, pictures, starts=4, steps=80):
    """The flow that minimises Eq. 4 at the centre of each picture, by descent from the best of many random fields."""
    torch.manual_seed(0)
    image = template.smooth(CONTRAST * floats(pictures)[:, None])
    dims, loss = image.ndim - 2, FlowLoss(template)
    at = ((floats(image.shape[2:]) - 1) / 2)[None, :, None].expand(len(image), -1, -1)

    def total(raw):
        """Of (B, channels, candidates), each a constant field, which is as continuous as can be."""
        flow, centres = read_flow(raw, dims), at.expand(-1, -1, raw.shape[2])
        along, forked = profile(template, image, centres, flow)[0], bifurcation(template, image, centres, flow)
        return -along - loss.weights["bifurcation"] * forked

    def best(raw, count):
        return raw.detach().take_along_dim(total(raw).argsort(1)[:, None, :count], 2)

    raw = torch.randn(len(image), field_channels(dims), 1500)
    raw[:, 1 : 2 + dims] *= 2  # forks of every opening
    optimizer = torch.optim.Adam([raw := best(raw, starts).requires_grad_()])
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.15 * (1 - step / steps)
        optimizer.zero_grad()
        total(raw).sum().backward()
        optimizer.step()
    return read_flow(best(raw, 1), dims)


@BOTH
@pytest.mark.parametrize("sign", [1, -1], ids=["bright", "dark"])
def test_the_loss_recovers_direction_and_radius(shapes, directions, degrees, dims, sign):
    grid = shapes((33,) * dims)
    cases = [(radius, u) for radius in (2.0, 3.0, 4.5) for u in directions(dims, 12 if sign > 0 else 5)]
    pictures = [sign * grid.picture(r - grid.to_line(grid.centre, u), seed) for seed, (r, u) in enumerate(cases)]
    flow = fit(TubeTemplate(dims) if sign > 0 else TubeTemplate(dims, profile=(-1, -1, 1, 1)), pictures)
    angles = degrees(flow.direction[..., 0], [u for _, u in cases])
    errors = np.abs(flow.radius.flatten().numpy() / [radius for radius, _ in cases] - 1)
    assert angles.max() < 10 and np.median(angles) < 4, angles.round(1)
    assert errors.max() < 0.25 and np.median(errors) < 0.15, errors.round(2)


@BOTH
def test_branches_point_down_the_arms_of_a_y_and_u_along_its_stem(shapes, directions, degrees, dims):
    grid, pictures, stems, arms = shapes((33,) * dims), [], [], []
    for seed, stem in enumerate([*directions(dims, 5), *-directions(dims, 5)]):
        across = np.random.default_rng(seed).normal(size=dims)
        across -= across @ stem * stem
        turns = np.radians([40, -40] if seed % 2 else [50, -30])[:, None]
        arms.append(-np.cos(turns) * stem + np.sin(turns) * across / np.linalg.norm(across))
        away = np.min([grid.to_line(grid.centre, way, one_way=True) for way in (stem, *arms[-1])], 0)
        pictures.append(grid.picture(2.5 - away, seed))
        stems.append(stem)
    flow = fit(TubeTemplate(dims), pictures, starts=64 if dims == 2 else 256)
    off_stem = degrees(flow.direction[..., 0], stems, signed=True)
    pairings = [degrees(flow.branches[..., 0], np.array(arms)[:, order], True).max(1) for order in ([0, 1], [1, 0])]
    assert off_stem.max() < 20, f"degrees between u and the stem: {off_stem.round()}"
    assert np.minimum(*pairings).max() < 15, f"degrees between branches and arms: {np.minimum(*pairings).round()}"


@BOTH
def test_a_template_scores_its_own_polarity_and_neither_an_edge_nor_a_flat_patch(shapes, dims):
    grid, direction = shapes((25,) * dims), np.eye(dims)[0]
    tube, edge = grid.ink(3 - grid.to_line(grid.centre, direction)), grid.ink(grid.points[..., -1] - 9)
    image = CONTRAST * floats([tube, -tube, tube + 7, 0 * tube, edge])[:, None]
    at = floats(grid.centre)[None, :, None].expand(5, -1, -1)
    flow = read_flow(straight(floats([3] * 5), floats([direction] * 5))[..., None], dims)
    bright, dark = (profile(TubeTemplate(dims, [s, s, -s, -s]), image, at, flow)[0].numpy().ravel() for s in (1, -1))
    assert bright[0] > 0.95 and bright[1] < -0.95 and dark[1] > 0.95 and dark[0] < -0.95
    assert bright[2] == pytest.approx(bright[0], abs=1e-3) and bright[3] == 0 and bright[4] < 0.01
    with pytest.raises(ValueError, match="must vary"):
        TubeTemplate(dims, profile=(1, 1))


@BOTH
@pytest.mark.parametrize("angle", [0, 30, 90, 150])
def test_continuity_is_the_cosine_of_the_turn_ahead(dims, angle):
    ways = torch.zeros(2, dims)
    ways[0, -1], ways[1, -1], ways[1, 0] = 1, math.cos(math.radians(angle)), math.sin(math.radians(angle))
    here, elsewhere = straight(floats([3, 3]), ways)
    fields = elsewhere.view(1, -1, *[1] * dims).repeat(1, 1, *[11] * dims)
    fields[(0, slice(None), *[5] * dims)] = here
    at, flow = torch.full((1, dims, 1), 5.0), read_flow(here[None, :, None], dims)
    score = continuity(fields, fields.shape[2:], at, flow, (-1.0, 1.0))
    assert float(score) == pytest.approx(abs(math.cos(math.radians(angle))), abs=0.01)


@BOTH
@pytest.mark.parametrize("term", ["profile", "continuity", "bifurcation"])
def test_gradients_match_finite_differences(dims, term):
    """Two terms hold some of their inputs constant by design, so those are left out of the comparison."""
    torch.manual_seed(0)
    loss, shape = FlowLoss(TubeTemplate(dims)).double(), torch.Size((14,) * dims)
    image = CONTRAST * torch.randn(1, 1, *shape, dtype=torch.float64)
    fields = torch.randn(1, field_channels(dims), *(3,) * dims, dtype=torch.float64, requires_grad=True)
    at = 4 + 5 * torch.rand(1, dims, 6, dtype=torch.float64)
    walker = read_flow(sample(fields.detach(), at, shape), dims)

    def score(fields):
        if term == "continuity":  # the walk's positions
            return continuity(fields, shape, at, walker, (-1.0, 0.5), signed=0.3)
        if term == "bifurcation":  # the radius
            fields = torch.cat([torch.zeros_like(fields[:, :1]), fields[:, 1:]], 1)
        return loss.terms(fields, image, at)[term]

    assert torch.autograd.grad(score(fields).sum(), fields)[0].abs().max() > 1e-3
    assert torch.autograd.gradcheck(score, fields, eps=1e-7, atol=1e-6, rtol=1e-4, fast_mode=True)


@BOTH
@pytest.mark.parametrize("scale", [0.0, 1e-9, 1.0, 1e4])
def test_the_loss_and_its_gradient_are_finite_on_a_blank_image(dims, scale):
    torch.manual_seed(0)
    fields = (scale * torch.randn(1, field_channels(dims), *(8,) * dims)).requires_grad_()
    terms = FlowLoss(TubeTemplate(dims))(fields, torch.zeros(1, 1, *(8,) * dims))
    terms["flow"].backward()
    assert set(terms) == {"profile", "continuity", "bifurcation", "flow"}
    assert all(term.isfinite() for term in terms.values()) and fields.grad.isfinite().all()


def test_points_are_drawn_in_proportion_to_their_weight():
    torch.manual_seed(0)
    weight = torch.zeros(1, 1, 4, 6)
    weight[0, 0, 1, 5], weight[0, 0, 3, 2] = 1, 3
    places, counts = draw_points(weight, 400)[1][0].T.unique(dim=0, return_counts=True)
    assert places.tolist() == [[1, 5], [3, 2]] and counts.tolist() == [100, 300]


@BOTH
@given(seed=SEEDS, scale=st.sampled_from([1e-3, 1.0, 1e3]))
def test_the_main_axis_is_the_eigenvector_of_eigh(degrees, dims, seed, scale):
    matrix = np.random.default_rng(seed).normal(size=(200, dims, dims)) * scale
    matrix += matrix.mT
    matrix -= np.trace(matrix, axis1=1, axis2=2)[:, None, None] / dims * np.eye(dims)
    values, vectors = np.linalg.eigh(matrix)
    axis = main_axis(floats(matrix).permute(1, 2, 0)[None])[0].T.numpy()
    distinct = values[:, -1] - values[:, -2] > 0.3 * np.linalg.norm(values, axis=1)
    assert np.allclose(np.linalg.norm(axis, axis=1), 1, atol=1e-3)
    assert degrees(axis, vectors[..., -1])[distinct].max() < 1


@BOTH
@given(seed=SEEDS)
def test_reading_encoded_fields_gives_them_back(degrees, dims, seed):
    rng, (low, high) = np.random.default_rng(seed), RADIUS_RANGE
    radius, fork = rng.uniform(1.2 * low, 0.85 * high, 50), rng.random(50) < 0.5
    u, across = np.linalg.qr(rng.normal(size=(50, dims, dims)))[0].transpose(2, 0, 1)[:2]
    turns = (rng.uniform(0.06, 0.8, (50, 2)) * [MAX_TURN, -MAX_TURN] * fork[:, None])[..., None]
    arms = -np.cos(turns) * u[:, None] + np.sin(turns) * across[:, None]
    flow = read_flow(encode_flow(floats(radius), floats(u), floats(arms), torch.from_numpy(fork))[..., None], dims)
    assert np.allclose(flow.radius.flatten(), radius, rtol=1e-4)
    assert degrees(flow.axis[..., 0], u).max() < 0.5
    assert degrees(flow.direction[..., 0], u, signed=True)[fork].max() < 0.5
    off = np.minimum(*(degrees(flow.branches[..., 0], arms[:, order], True).max(1) for order in ([0, 1], [1, 0])))
    assert off[fork].max() < 1 and degrees(flow.branches[..., 0], arms)[~fork].max() < 6


@BOTH
@given(seed=SEEDS)
def test_any_raw_values_decode_to_unit_vectors_and_a_radius_in_range(dims, seed):
    flow = read_flow(floats(np.random.default_rng(seed).normal(0, 5, (1, field_channels(dims), 100))), dims)
    frame = torch.cat([flow.axis[:, None], flow.normals], 1)[0].permute(2, 0, 1)
    assert torch.allclose(frame @ frame.mT, torch.eye(dims), atol=1e-3)
    assert torch.allclose(flow.branches.norm(dim=2), torch.ones(1), atol=1e-3)
    assert RADIUS_RANGE[0] <= flow.radius.min() and flow.radius.max() <= RADIUS_RANGE[1] * 1.0001


@BOTH
def test_vesselness_marks_a_tube_only_under_the_right_flow(shapes, dims):
    grid, ways = shapes((32,) * dims), np.linalg.qr(np.random.default_rng(0).normal(size=(dims, dims)))[0]
    away = grid.to_line(grid.centre, ways[0])
    image, vesselness = CONTRAST * floats(grid.picture(2.5 - away))[None], Vesselness(TubeTemplate(dims))
    fields = straight(floats([2.5, 2.5]), floats(ways[:2]))
    right, wrong = (vesselness(image, raw.view(-1, *[1] * dims))[0].numpy() for raw in fields)
    inner = (away < 1) & (grid.to_point(grid.centre) < 8)
    assert right.min() >= 0 and right[inner].min() > 20 * right[away > 5].max()
    assert right[inner].mean() > 1.5 * wrong[inner].mean()


def test_vesselness_at_a_fork_is_higher_with_the_true_branches_than_with_closed_ones(shapes):
    grid, stem, arms = shapes((65, 65)), [0.0, -1], [[0.8, 0.6], [-0.8, 0.6]]
    depth = np.max([2.5 - grid.to_line(grid.centre, way, True) for way in (stem, *arms)], 0)
    image, at = CONTRAST * floats(grid.picture(depth))[None, None], floats(grid.centre).view(1, 2, 1)
    opened = encode_flow(floats([2.5]), floats([stem]), floats([arms]), torch.tensor([True]))
    fields = [raw.view(1, -1, 1, 1) for raw in (opened, straight(floats([2.5]), floats([stem])))]
    with_branches, closed = (Vesselness(TubeTemplate(2)).match(image, raw, at) for raw in fields)
    assert with_branches > 1.25 * closed
    assert Vesselness(TubeTemplate(2), 0.0).match(image, fields[0], at) < closed * 1.01
