import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vesselflow.errors import InputError
from vesselflow.evaluation import DiceCurve, best_threshold, dice


def mean_dice(cases, threshold):
    return np.mean([dice(score > threshold, truth, region) for score, truth, region in cases])


@given(st.integers(0, 999), st.sampled_from([1e-9, 1.0, 4000.0]), st.sampled_from([-10, -1, 0, 10]))
def test_no_threshold_does_better(seed, scale, offset):
    rng = np.random.default_rng(seed)
    cases = []
    for size, share in ((6, 0.5), (20, 0.1), (8, 0.0)):
        truth = rng.random((size, size)) < share
        score = (np.round(2 * truth + rng.normal(size=truth.shape), 1) + offset) * scale
        cases.append((score.astype(np.float32), truth, rng.random(truth.shape) < 0.8))
    candidates = [-np.inf, *np.unique(np.concatenate([score.ravel() for score, _, _ in cases]))]
    best = max(mean_dice(cases, threshold) for threshold in candidates)
    assert mean_dice(cases, best_threshold(iter(cases))) == pytest.approx(best)


def test_the_curve_reports_the_dice_of_its_threshold():
    rng = np.random.default_rng(0)
    truth = rng.random((300, 300)) < 0.2
    case = (truth + rng.normal(size=truth.shape).astype(np.float32), truth, None)
    curve = DiceCurve()
    curve.add(*case)
    threshold, value = curve.best()
    assert value == pytest.approx(mean_dice([case], threshold), abs=1e-9)


def test_the_threshold_lies_midway_in_a_gap():
    truth = np.eye(4, dtype=bool)
    assert best_threshold([(np.where(truth, 200, 100).astype(np.uint8), truth, None)]) == pytest.approx(150, abs=0.1)


@pytest.mark.parametrize("fill", [False, True])
def test_a_flat_score_marks_all_or_nothing(fill):
    case = (np.zeros((3, 3), np.float32), np.full((3, 3), fill), None)
    assert mean_dice([case], best_threshold([case])) == 1


def test_no_cases_is_refused():
    with pytest.raises(InputError, match="no pixels"):
        best_threshold([])
