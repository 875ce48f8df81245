import numpy as np
import pytest
from PIL import Image

from scripts.experiments.cases import Case, Dataset
from scripts.experiments.datasets import load
from scripts.experiments.filters import FILTERS
from scripts.experiments.protocols import paper_protocol, paper_sample, standard_protocol
from vesselflow.errors import InputError

SHAPE = (20, 24, 32)


def sato(image, spacing, region):
    return FILTERS["sato"](image, (1.5, 2))


def green(image, spacing, region):
    return (image if image.ndim == 2 else image[..., 1]).astype(np.float32)


@pytest.fixture
def tubetk(tubetk_folder):
    return load("TubeTK", tubetk_folder)


def test_tubetk_end_to_end(tubetk):
    assert [[case.name for case in half] for half in (tubetk.train, tubetk.test)] == [
        ["Normal-001"],
        ["Normal-002", "Normal-003"],
    ]
    result = paper_protocol(tubetk, sato)["fitted"]
    assert result.saw_test_labels
    assert result.mean["dice"] > 0.9
    assert result.mean["auc"] > 0.99


def test_tubetk_truth_is_dilated_without_corners(tubetk):
    line = np.zeros(SHAPE, bool)
    line[10, 7] = True
    np.testing.assert_array_equal(tubetk.test[0].read().truth, line)
    model = tubetk.test[0].truth[0]
    model.write_text(model.read_text().partition("NPoints")[0] + "NPoints = 1\nPoints =\n5 7 10 0.3\n")
    assert paper_sample("TubeTK", tubetk.test[0]).truth.sum() == 27 - 8


def test_vessel12_end_to_end(vessel12_folder):
    data = load("VESSEL12", vessel12_folder)
    assert [(case.name, case.region.parent.name) for case in data.train] == [
        ("VESSEL12_01", "VESSEL12_01-20_Lungmasks")
    ]
    seen = []

    def enhancer(image, spacing, region):
        seen.append((image.min(), image.max(), spacing, region.sum()))
        return sato(image, spacing, region), 100.0

    results = paper_protocol(data, enhancer, ("fitted", "own"))
    assert seen == [(-900, 250, (0.8, 0.5, 0.5), 16 * 20 * 28)]
    assert (results["fitted"].saw_test_labels, results["own"].saw_test_labels) == (True, False)
    for result in results.values():
        assert [result.mean[name] for name in ("sensitivity", "specificity", "accuracy")] == [3 / 4, 1, 5 / 6]
        assert "dice" not in result.mean


def picture_case(folder, name, background, vessel):
    """512 x 512: a vessel of 10 rows, and a field of view that ends at column 256, with glare beyond it."""
    rows, columns = np.indices((512, 512))
    region = columns < 256
    truth = (rows // 10 == 20) & region
    picture = np.zeros((512, 512, 3), np.uint8)
    picture[..., 1] = np.where(region, np.where(truth, vessel, background), 255)
    paths = [folder / f"{name}_{part}.png" for part in ("image", "truth", "region")]
    for path, array in zip(paths, (picture, truth, region)):
        Image.fromarray(array).save(path)
    return Case(name, paths[0], (paths[1],), paths[2])


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    levels = {"a": (10, 110), "b": (90, 110), "c": (20, 200), "d": (20, 70)}
    cases = tuple(picture_case(folder, name, *pair) for name, pair in levels.items())
    return cases[:2], cases[2:]


def test_standard_protocol(pictures):
    results = standard_protocol(Dataset("any", *pictures), lambda *case: (green(*case), 50), ("fitted", "own", "best"))
    assert results["fitted"].rows[0]["threshold"] == pytest.approx(100, abs=0.1)
    assert {rule: [row["dice"] for row in result.rows] for rule, result in results.items()} == {
        "fitted": [1, 0],
        "own": [1, 1],
        "best": [1, 1],
    }
    assert results["fitted"].rows[1]["accuracy"] == 502 / 512
    assert [result.saw_test_labels for result in results.values()] == [False, False, True]


def test_paper_protocol_blanks_the_rim_and_counts_the_whole_rectangle(pictures):
    found, missed = paper_protocol(Dataset("DRIVE", *pictures), green)["fitted"].rows
    assert found["threshold"] == pytest.approx((60 + 100) / 2, abs=0.1)
    assert found["dice"] == pytest.approx(2 * 253 / (253 + 256))
    assert missed["accuracy"] == 1 - 10 * 256 / 512**2


def test_stare_is_tested_whole_with_the_threshold_of_drive(pictures):
    stare = Dataset("STARE", *pictures)
    result = paper_protocol(stare, green, drive=Dataset("DRIVE", pictures[1], ()))["fitted"]
    assert [row["threshold"] for row in result.rows] == pytest.approx([(110 + 45) / 2] * 4, abs=0.1)
    assert not result.saw_test_labels
    with pytest.raises(InputError, match="DRIVE"):
        paper_protocol(stare, green)


def test_hrf_is_quartered_and_has_no_split(pictures):
    assert paper_sample("HRF", pictures[0][0]).image.shape == (128, 128)
    result = paper_protocol(Dataset("HRF", *pictures), green)["fitted"]
    assert (len(result.rows), result.saw_test_labels) == (4, True)


def test_an_unfit_enhancer_is_refused(pictures):
    with pytest.raises(InputError, match="no threshold of its own"):
        standard_protocol(Dataset("any", *pictures), green, ("own",))
    with pytest.raises(InputError, match="score map has shape"):
        standard_protocol(Dataset("any", *pictures), lambda image, *_: image)
