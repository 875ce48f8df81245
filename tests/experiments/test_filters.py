import numpy as np
import pytest
from skimage import filters

from scripts.experiments.filters import FILTERS, PAPER_SCALES, Filter
from vesselflow.evaluation import auc, dice


def noisy_tube(dims, noise=0.3):
    shape = (48, 48) if dims == 2 else (20, 20, 12)
    truth = np.square(np.indices(shape)[:-1] - shape[0] // 2).sum(0) <= 5
    return (truth + np.random.default_rng(0).normal(0, noise, shape)).astype(np.float32), truth


@pytest.mark.parametrize("name", ["frangi", "sato", "meijering", "hessian"])
@pytest.mark.parametrize("dims", [2, 3])
def test_scale_by_scale_equals_scikit_image(name, dims):
    image, _ = noisy_tube(dims)
    expected = getattr(filters, name)(image, PAPER_SCALES, black_ridges=name == "hessian")
    np.testing.assert_allclose(FILTERS[name](image), expected, atol=1e-6)


def test_short_kernels_lose_nothing_at_the_smallest_scale():
    image, _ = noisy_tube(2)
    np.testing.assert_allclose(FILTERS["sato"](image, [0.7]), filters.sato(image, [0.7], black_ridges=False), atol=1e-6)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("name", FILTERS)
def test_bright_tubes_score_high(name, dims):
    image, truth = noisy_tube(dims)
    assert auc(FILTERS[name](image, (1.5, 2)), truth) > (0.6 if name == "hessian" else 0.95)


def test_objectness_answers_alike_to_thin_and_wide_ridges():
    rows = np.indices((160, 16))[0]
    image = sum(np.exp(-0.5 * ((rows - centre) / width) ** 2) for centre, width in ((40, 2), (110, 6)))
    score = FILTERS["objectness"](image, (3, 9))
    assert score[110, 8] == pytest.approx(score[40, 8], rel=0.15)


def test_choosing_scales_finds_the_best_run_from_one_response_each():
    image, truth = noisy_tube(2, noise=1)
    region = np.indices(truth.shape)[1] > 8
    sato, computed = FILTERS["sato"], []

    def counted(space, scale):
        computed.append(scale)
        return sato.response(space, scale)

    choice = Filter(counted).choose([(image, truth, region)], (0.7, 2, 7))
    assert computed == [0.7, 2, 7]
    assert dice(sato(image, choice.scales) > choice.threshold, truth, region) == pytest.approx(choice.dice)
    for run in ((0.7,), (2,), (7,), (0.7, 2), (2, 7), (0.7, 2, 7)):
        score = sato(image, run)
        assert max(dice(score > cut, truth, region) for cut in np.linspace(0, 1, 50)) <= choice.dice + 1e-3
