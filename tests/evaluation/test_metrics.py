import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn import metrics as reference

from vesselflow import evaluation
from vesselflow.errors import InputError
from vesselflow.evaluation import auc, cldice, error_map, mean_row, score_case
from vesselflow.evaluation.chunks import CHUNK_SIZE
from vesselflow.evaluation.error_map import FALSE, FOUND, MISSED, OUTSIDE


@given(st.integers(0, 999), st.sampled_from([(31, 40), (9, 12, 14)]), st.booleans())
def test_metrics_agree_with_scikit_learn(seed, shape, with_region):
    rng = np.random.default_rng(seed)
    truth = rng.random(shape) < 0.05
    score = np.round(truth + rng.normal(size=shape), 1)  # Rounded, to have ties.
    mask = score > 0.5
    inside = rng.random(shape) < (0.7 if with_region else 1)
    region = inside.astype(np.uint8) if with_region else None
    near = ndimage.binary_dilation(truth, np.ones((3,) * len(shape))) & inside
    expected = {
        "accuracy": reference.accuracy_score(truth[inside], mask[inside]),
        "local_accuracy": reference.accuracy_score(truth[near], mask[near]),
        "sensitivity": reference.recall_score(truth[inside], mask[inside]),
        "specificity": reference.recall_score(~truth[inside], ~mask[inside]),
        "dice": reference.f1_score(truth[inside], mask[inside]),
    }
    mask, labels = mask * np.uint8(254), truth * np.uint8(255)
    row = score_case(mask, labels, score, region)
    assert tuple(row) == evaluation.METRICS
    assert row["auc"] == pytest.approx(reference.roc_auc_score(truth[inside], score[inside]))
    for name, value in expected.items():
        assert row[name] == getattr(evaluation, name)(mask, labels, region) == pytest.approx(value)


def test_a_case_of_several_chunks_scores_as_a_whole():
    truth = np.zeros((3, CHUNK_SIZE // 2), bool)
    truth[:, :100] = True
    score = np.zeros(truth.shape, np.uint8)
    score[2, :100] = 1
    assert auc(score, truth) == pytest.approx(1 / 3 + 2 / 3 * 0.5)
    assert evaluation.dice(score, truth) == 0.5
    assert 0 <= evaluation.best_threshold([(score, truth, None)]) < 1


@pytest.mark.parametrize("dims", [2, 3])
def test_cldice_counts_length_and_not_width(dims):
    thin = np.zeros((11,) * (dims - 1) + (120,), bool)
    thin[(5,) * (dims - 1)][10:110] = True
    thick = ndimage.binary_dilation(thin, np.ones((3,) * dims))
    first_half = np.broadcast_to(np.arange(120) < 60, thin.shape)
    assert cldice(thin, thick) > 0.97
    assert cldice(thin & first_half, thin) == pytest.approx(2 / 3)
    assert cldice(thin & first_half, thin, first_half) == 1
    assert cldice(np.roll(thin, 3, 0), thin) == 0


def test_cldice_of_a_bar_that_thinning_may_erase():
    bar = np.zeros((12, 12, 20), bool)
    bar[2:4, 2:4, 2:18] = True
    assert cldice(bar, bar) == 1
    assert cldice(np.roll(bar, 5, 0), bar) == 0


def test_empty_masks():
    empty, line = np.zeros((5, 5), bool), np.eye(5, dtype=bool)
    assert score_case(empty, empty, np.ones((5, 5))) == dict.fromkeys(evaluation.METRICS, 1.0) | {"auc": None}
    for mask, truth in ((empty, line), (line, empty)):
        row = score_case(mask, truth)
        assert (row["dice"], row["cldice"], row["accuracy"], row["auc"]) == (0, 0, 0.8, None)


def test_unusable_arrays_are_refused():
    truth = np.eye(4)
    with pytest.raises(InputError, match=r"\(1, 4\).*\(4, 4\)"):
        score_case(np.ones((1, 4)), truth)
    with pytest.raises(InputError, match="NaN"):
        auc(np.full((4, 4), np.nan), truth)


def test_mean_row_skips_blanks_and_names():
    rows = [{"case": "a", "dice": 0.5, "auc": None, "cldice": None}, {"case": "b", "dice": 1.0, "auc": 0.8}]
    assert mean_row(iter(rows)) == {"auc": 0.8, "dice": 0.75, "cldice": None}


def test_error_map_of_a_picture():
    picture = error_map(np.array([[1, 1, 0, 0, 1]]), np.array([[1, 0, 1, 0, 1]]), np.array([[1, 1, 1, 1, 0]]))
    assert picture.dtype == np.uint8
    np.testing.assert_array_equal(picture, [[FOUND, FALSE, MISSED, (0, 0, 0), OUTSIDE]])


def test_error_map_of_a_volume_projects_errors_and_not_masks():
    mask, truth = np.zeros((2, 4, 5, 6), bool)
    mask[0, 1, 2] = truth[3, 1, 2] = True
    picture = error_map(mask, truth)
    np.testing.assert_array_equal(picture[1, 2], np.add(FALSE, MISSED) // 2)
    assert [(picture == colour).all(-1).sum() for colour in (FOUND, FALSE, MISSED)] == [0, 2, 2]
