import numpy as np
import pytest

from scripts.experiments.vessel12 import clip_to_lungs, read_points, score_points
from vesselflow.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "3,2,1,1\n0,1,0,0\n",
        '\ufeffX;Y;Z;Label\r\n"3";"2";"1";"1"\r\n;;;\r\n0;1;0;0',
        "3.0E+00\t2\t1\t1\n\n0, 1, 0, 0,\n",
    ],
)
def test_points_are_x_first_and_count_from_zero(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    points = read_points(tmp_path / "a.csv", (2, 3, 4))
    assert points.sample(np.arange(24).reshape(2, 3, 4)).tolist() == [23, 4]
    assert points.vessel.tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("4,0,0,1", "outside"),
        ("-1,0,0,1", "outside"),
        ("0,0,0,2", "label is 2"),
        ("0,0,1", "line 1"),
        ("0.5,0,0,1", "whole"),
        ("", "no points"),
    ],
)
def test_bad_points_are_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=rf"a\.csv.*{cause}"):
        read_points(tmp_path / "a.csv", (2, 3, 4))


def test_point_metrics():
    score, vessel = np.array([0.9, 0.3, 0.6, 0.2, 0.1]), np.array([1, 1, 0, 0, 0])
    expected = {"auc": 5 / 6, "accuracy": 3 / 5, "sensitivity": 1 / 2, "specificity": 2 / 3}
    assert score_points(score > 0.5, vessel, score) == pytest.approx(expected)


def test_clipping():
    scan = np.array([-1024, -500, 900, 40], np.int16)
    assert clip_to_lungs(scan, np.array([1, 1, 1, 0])).tolist() == [-900, -500, 250, -900]


def test_the_real_annotations_lie_on_three_slices(real_data):
    points = read_points(real_data("VESSEL12") / "Annotations/VESSEL12_21_Annotations.csv", (459, 512, 512))
    assert points.indices[0].tolist() == [155, 120, 114]
    assert len(np.unique(points.indices[:, 0])) == 3
