from dataclasses import replace

import numpy as np
import pytest

from scripts.experiments.datasets import DATASETS, load, read_junctions
from vesselflow.errors import InputError
from vesselflow.evaluation import dice


@pytest.mark.parametrize("name", DATASETS)
def test_a_wrong_folder_says_what_was_expected(name, tmp_path):
    with pytest.raises(InputError, match=rf"expected \w+ of \S+ and found 0; give the folder of {name}"):
        load(name, tmp_path)


def test_a_missing_label_is_named(tmp_path):
    for file in ("images/1.tiff", "images/2.tiff", "labels/1.png"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    with pytest.raises(InputError, match=r"labels/2\.png"):
        load("VessMAP", tmp_path)


@pytest.mark.parametrize(
    ("name", "train", "test", "first_test", "shape"),
    [
        ("DRIVE", 20, 20, "01_test", (584, 565, 3)),
        ("RITE", 20, 20, "01_test", (584, 565, 3)),
        ("STARE", 10, 10, "im0162", (605, 700, 3)),
        ("HRF", 21, 24, "08_dr", (2336, 3504, 3)),
        ("VascuSynth", 2, 2, "dataset_1", (100, 100, 100)),
    ],
)
def test_published_splits(real_data, name, train, test, first_test, shape):
    data = load(name, real_data(name))
    assert (len(data.train), len(data.test), data.test[0].name) == (train, test, first_test)
    assert data.fitting == (data.test if name == "VascuSynth" else data.train)
    sample = data.test[0].read()
    assert sample.image.shape == shape
    assert 0.005 < sample.truth.mean() < 0.15


def test_drive_has_its_published_figures(real_data):
    shares, agreement = [], []
    for case in load("DRIVE", real_data("DRIVE")).test:
        sample = case.read()
        shares.append(sample.truth[sample.region].mean())
        agreement.append(dice(case.read_mask(case.second_observer), sample.truth, sample.region))
    assert (np.mean(shares), np.mean(agreement)) == pytest.approx((0.127, 0.788), abs=0.001)


@pytest.mark.parametrize("name", ["STARE", "CHASE_DB1"])
def test_the_lit_region_stands_in_for_a_missing_field_of_view(real_data, name):
    case = load(name, real_data(name)).train[0]
    assert dice(replace(case, region=None, lit_region=True).read().region, case.read().region) > 0.98


def test_junctions_fit_the_vessels_better_than_if_shifted(real_data):
    drive = load("DRIVE", real_data("DRIVE"))
    hits, counts = np.zeros((3, 3)), np.zeros(2)
    for case in drive.train + drive.test:
        bifurcations, crossings = read_junctions(real_data("DRIVE_junctions"), case)
        truth = case.read().truth
        hits += sum(truth[y - 1 : y + 2, x - 1 : x + 2] for y, x in bifurcations)
        counts += len(bifurcations), len(crossings)
    assert counts.tolist() == [3877, 1538]
    assert hits[1, 1] == hits.max() > 0.85 * 3877
