import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.bundle import ConfigParser

import vesselflow
from vesselflow.errors import InputError
from vesselflow.networks import load_network, save_network
from vesselflow.options import OUTPUTS
from vesselflow.preparation import Preparation
from vesselflow.transforms.thresholding import restore_map


def test_a_picture_gives_every_output_on_its_grid(ell, dice):
    image, truth = ell
    before = image.copy()
    result = vesselflow.segment(image, outputs=OUTPUTS)
    assert np.array_equal(image, before)
    assert result.mask.dtype == bool and dice(result.mask, truth) > 0.8
    assert np.array_equal(result.mask, result.probability > 0.5)
    assert result.vesselness.shape == result.radius.shape == image.shape and result.vesselness.dtype == np.float32
    assert result.direction.shape == (2, *image.shape) and result.branches.shape == (4, *image.shape)
    assert np.abs(result.direction[1, 50, 30:70]).min() > 0.9  # along x, the array's second axis
    assert result.overlay.shape[2] == 3
    assert result.measurements.summary["length"] == pytest.approx(42 + 70, rel=0.1)
    assert (result.choices["polarity"], result.choices["unit"]) == ("bright", "px")


def test_radius_is_in_physical_units(ell):
    radii = [vesselflow.segment(ell[0], step, "radius", unit="um").radius[50, 30:70] for step in (1, 6)]
    assert np.median(radii[0]) == pytest.approx(2.5, rel=0.35)
    np.testing.assert_allclose(radii[1], 6 * radii[0], rtol=1e-5)


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 20)), min_size=2, max_size=3))
def test_opposite_directions_are_never_blended(sizes):
    working, shape = zip(*sizes)
    signs = torch.randint(2, working, generator=torch.Generator().manual_seed(0)) * 2.0 - 1
    field = torch.stack([signs, *[0 * signs] * (len(shape) - 1)])
    preparation = Preparation(shape, tuple(slice(0, size) for size in shape), None, 1.0, 1.0, "grey", "bright", "whole")
    restored = restore_map("direction", field, preparation)
    assert restored.shape[1:] == shape and (restored[0].abs() == 1).all()
    if all(large >= small for small, large in sizes):
        assert restored[0].flatten()[[0, -1]].tolist() == signs.flatten()[[0, -1]].tolist()


def test_a_second_call_parses_and_loads_nothing(ell, monkeypatch):
    first = vesselflow.segment(ell[0])
    for owner, name in ((torch, "load"), (ConfigParser, "parse"), (vesselflow.inference.inferer, "freeze")):
        monkeypatch.setattr(owner, name, None)
    assert np.array_equal(vesselflow.segment(ell[0], spacing=(2, 2)).mask, first.mask)


def test_thresholds_rank_option_then_weights_then_default(ell, root, tmp_path):
    def cut(**options):
        result = vesselflow.segment(ell[0], outputs=["probability", "vesselness"], weights=path, **options)
        score = result.vesselness if options.get("method") == "flow" else result.probability
        assert np.array_equal(result.mask, score > result.choices["threshold"])
        return result.choices["threshold_from"], result.choices["threshold"]

    network, path = load_network(root / "models/model.pt"), tmp_path / "model.pt"
    save_network(network, path)
    assert cut() == ("default", 0.5)
    network.fitted_threshold.fill_(0.25)
    save_network(network, path)  # the same path: new weights have to be noticed
    assert cut() == ("weights", 0.25)
    assert cut(threshold=0.75) == ("option", 0.75)
    assert cut(method="flow")[0] == "image"  # the fitted one belongs to the other method

    network.set_method("flow")
    save_network(network, path)
    assert vesselflow.segment(ell[0], weights=path).choices["method"] == "flow"
    with pytest.raises(InputError, match="trained with --method flow"):
        vesselflow.segment(ell[0], weights=path, method="mask")


def test_channel_and_region_apply_to_arrays(ell, dice):
    image, truth = ell
    region = np.zeros(image.shape, np.uint8)
    region[:, :60] = 255
    result = vesselflow.segment(np.dstack([image, image[::-1], 0 * image]), channel="red", roi=region)
    assert dice(result.mask, truth & (region > 0)) > 0.8 and not result.mask[:, 60:].any()
    assert result.choices["channel"] == "red"


@pytest.mark.parametrize("dtype", ["uint16", "int16", "uint32", "int64", "float16", "float64"])
def test_any_number_type_gives_the_same_mask(ell, dice, dtype):
    result = vesselflow.segment(np.asfortranarray(ell[0].astype(dtype)), outputs="overlay")
    assert dice(result.mask, vesselflow.segment(ell[0]).mask) >= 0.995


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["vesselnes"]}, "did you mean vesselness"),
        ({"polarity": "light"}, "bright, dark"),
        ({"radius": (4, 2)}, "least radius first"),
        ({"spacing": (1, 1, 1)}, "does not fit a 2D image"),
        ({"spacing": (1, 0)}, "positive"),
        ({"threshold": 7}, "no probability"),
        ({"device": "cuda:99"}, "does not exist"),
        ({"device": "abacus"}, "not known"),
        ({"weights": "nowhere.pt"}, "no such weights"),
        ({"roi": np.ones((3, 4))}, "4 x 3 but its image is 110 x 70"),
    ],
)
def test_bad_options_are_named(ell, options, message):
    with pytest.raises(InputError, match=message):
        vesselflow.segment(ell[0], **options)


def test_weights_of_the_other_dimension_are_refused(ell, root):
    with pytest.raises(InputError, match=r"image is 2D but the weights .*model_3d\.pt are 3D"):
        vesselflow.segment(ell[0], weights=root / "models/model_3d.pt")


def test_measure_takes_an_array_a_file_or_a_result(ell, save):
    image, truth = ell
    in_pixels = vesselflow.measure(truth).summary
    from_file = vesselflow.measure(save("ell.png", truth), spacing=2, unit="um").summary
    assert (in_pixels["unit"], from_file["unit"]) == ("px", "um")
    assert from_file["length"] == pytest.approx(2 * in_pixels["length"])
    result = vesselflow.segment(image, 0.5, "measurements")
    assert vesselflow.measure(result).summary == result.measurements.summary
    halves = 1 + (np.indices(truth.shape)[1] >= 55)
    assert vesselflow.measure(truth, regions=halves).regions["length"][1] == pytest.approx(30, abs=3)
