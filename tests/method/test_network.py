"""The U-Net, its frozen copy, and prediction tile by tile."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vesselflow.flow import TubeTemplate, Vesselness, field_channels, read_flow
from vesselflow.flow.radius import CLEAR, MOST_CHANGE
from vesselflow.inference import prediction
from vesselflow.inference.prediction import predict
from vesselflow.inference.tiles import plan_tiles
from vesselflow.networks import FlowUNet, freeze, load_network, save_network

SHAPE = {2: (150, 301), 3: (11, 30, 205)}


@pytest.fixture(scope="module", params=[2, 3])
def network(request):
    """Untrained, with batch statistics of its own, so that every layer bears on the output."""
    torch.manual_seed(0)
    network = FlowUNet(request.param)
    with torch.no_grad():
        for module in network.modules():
            if hasattr(module, "running_var"):
                module.momentum = 1.0
                module.weight.uniform_(0.5, 1.5)
                module.bias.normal_(0, 0.2)
        network(3 * torch.randn(2, 1, *(32,) * request.param))
    return network.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def image(network):
    return 3 * torch.randn(1, *SHAPE[network.spatial_dims], generator=torch.Generator().manual_seed(1))


@given(
    shape=st.lists(st.integers(1, 120), min_size=2, max_size=3),
    multiple=st.sampled_from([4, 8]),
    halo=st.sampled_from([16, 24, 32]),
    pixels=st.integers(1, 200_000),
)
def test_the_cores_cover_the_image_once_and_have_their_halo(shape, multiple, halo, pixels):
    covered = np.zeros(shape, np.uint8)
    for tile, core in plan_tiles(shape, halo, multiple, pixels):
        covered[core] += 1
        for outer, inner, size in zip(tile, core, shape):
            assert outer.start % multiple == inner.start % multiple == 0
            assert (outer.start, outer.stop) == (max(0, inner.start - halo), min(size, inner.stop + halo))
        assert covered[tile].size <= max(pixels, (3 * halo) ** len(shape))
    assert (covered == 1).all()
    assert len(list(plan_tiles(shape, halo, multiple, math.prod(shape)))) == 1


def test_nothing_beyond_its_reach_changes_the_core_of_a_tile(network, image):
    start, stop = 96, 96 + network.multiple

    def core(reach):
        changed = image + 50
        changed[..., start - reach : stop + reach] = image[..., start - reach : stop + reach]
        return network(changed[None])[..., start:stop]

    expected = network(image[None])[..., start:stop]
    assert core(network.reach).equal(expected) and not core(network.reach // 3).equal(expected)


def test_an_output_does_not_depend_on_the_rest_of_the_batch(network, image):
    alone, together = network(image[None]), network(torch.stack([image, 9 * image.flip(-1)]))
    assert alone.shape == (1, 1 + field_channels(network.spatial_dims), *image.shape[1:])
    assert torch.allclose(alone[0], together[0], atol=1e-4)


def test_tiles_give_the_maps_of_the_whole_image(network, image):
    dims, names = network.spatial_dims, ("probability", "vesselness", "radius", "direction", "branches")
    vesselness, raw = Vesselness(TubeTemplate(dims)), network(image[None])
    whole, tiled = (predict(network, image, names, vesselness, size) for size in (None, image.numel() * 2 // 3))
    assert torch.allclose(whole["probability"].float(), raw[:, 0].sigmoid(), atol=2e-3)
    ratio = whole["radius"].float().flatten() / read_flow(raw[:, 1:].flatten(2), dims).radius.flatten()
    assert (ratio[image.flatten() <= CLEAR[0]] - 1).abs().max() < 2e-3  # elsewhere it is corrected on the image
    assert ratio.log().abs().max() < math.log(MOST_CHANGE) + 2e-3
    for name in ("probability", "radius", "direction", "branches"):
        assert torch.isclose(tiled[name], whole[name], atol=0.01).float().mean() > 0.9999, name
    assert (tiled["vesselness"] - whole["vesselness"]).abs().max() < 0.05 * whole["vesselness"].max()
    assert set(predict(network, image, ["radius"])) == {"radius"}


def test_a_frozen_copy_computes_the_same_and_leaves_the_original(network, image):
    state = {name: value.clone() for name, value in network.state_dict().items()}
    exact, fast = freeze(network, reduced_precision=False), freeze(network)
    assert not any(hasattr(module, "running_var") for module in exact.modules())
    for copy in (exact, freeze(exact, reduced_precision=False)):
        assert torch.allclose(copy(image[None]), network(image[None]), atol=1e-3)
    expected, reduced = (predict(net, image, ["probability"])["probability"].float() for net in (network, fast))
    assert (reduced - expected).abs().mean() < 0.005
    assert fast.fitted_threshold.dtype == torch.float32
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0, equal_nan=True)


def test_tiles_shrink_until_they_fit_and_give_up_if_none_does(network, image, monkeypatch):
    expected, run, sizes = predict(network, image, ["probability"])["probability"], prediction._predict_tile, []

    def short_of_memory(network, tile, *rest):
        sizes.append(tile.numel())
        if tile.numel() > room:
            raise torch.OutOfMemoryError
        return run(network, tile, *rest)

    monkeypatch.setattr(prediction, "_predict_tile", short_of_memory)
    room = 0.6 * image.numel()
    assert torch.allclose(predict(network, image, ["probability"])["probability"], expected, atol=2e-3)
    assert sizes[0] == image.numel() and sizes[-1] <= room
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        predict(network, image, ["probability"])


def test_saved_weights_come_back_whole(network, image, tmp_path):
    save_network(network, tmp_path / "model.pt")
    assert load_network(tmp_path / "model.pt")(image[None]).equal(network(image[None]))
