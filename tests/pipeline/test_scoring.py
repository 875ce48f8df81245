import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from vesselflow import bundle
from vesselflow.errors import InputError


def test_anyones_masks_are_scored_inside_the_region(cli, save, here, ell, table):
    truth, rng = ell[1], np.random.default_rng(0)
    region = np.indices(truth.shape)[1] < 60
    masks = {case: np.roll(truth, case, 0) for case in (1, 2, 3)}
    good, poor = ((truth + rng.normal(0, noise, truth.shape)).astype(np.float32) for noise in (0.5, 3))
    for case, mask in masks.items():
        save(f"out/0{case}_test_mask.png", mask)
        save(f"labels/0{case}_manual1.gif", truth)
        save(f"fov/0{case}_fov.png", region)
    save("out/01_test_probability.tif", good)
    save("out/01_test_vesselness.tif", poor)
    save("out/02_test_vesselness.tif", poor)
    cli("evaluate out --labels labels --roi fov")

    rows = list(table("out/metrics.csv", "case").values())
    expected = [f1_score(truth[region], mask[region]) for mask in masks.values()]
    assert [float(row["dice"]) for row in rows] == pytest.approx([*expected, np.mean(expected)])
    areas = [roc_auc_score(truth[region], score[region]) for score in (good, poor)]
    assert [float(row["auc"]) for row in rows[:2]] == pytest.approx(areas) and rows[2]["auc"] == ""
    assert (rows[0]["label"], rows[3]["case"]) == ("labels/01_manual1.gif", "mean")
    assert (here / "out/03_test_errors.png").exists()


def test_a_case_that_cannot_be_scored_is_named(cli, save, ell, table):
    for case in "ab":
        save(f"out/{case}_mask.png", ell[1])
    save("labels/a.png", ell[1])
    assert "b_mask.png: no partner" in cli("evaluate out --labels labels", status=1)
    save("labels/b.png", ell[1].T)
    assert "labels/b.png: is 70 x 110 but its image is 110 x 70" in cli("evaluate out --labels labels", status=1)
    rows = table("out/metrics.csv", "case")
    assert (rows["a"]["dice"], rows["b"]["dice"]) == ("1.0", "") and "1 of 2 cases" in rows["mean"]["message"]


def test_the_bundle_segments_and_scores_with_labels_among_the_images(python, cli, save, ell, root, table):
    for case in (1, 2):
        save(f"in/im{case}.png")
        save(f"in/im{case}_1stHO.png", ell[1])
    configs = str([str(root / "configs" / name) for name in ("inference.json", "evaluate.json")])
    options = ("--dataset_dir", "in", "--label_dir", "in/*_1stHO.png", "--output_dir", "2024")
    result = python("-m", "monai.bundle", "run", "--config_file", configs, *options, "--outputs", "mask,probability")
    assert result.returncode == 0, result.stderr
    rows = table("2024/metrics.csv", "case")
    assert list(rows) == ["im1", "im2", "mean"] and float(rows["mean"]["dice"]) > 0.8
    cli("evaluate 2024 --labels in")
    assert table("2024/metrics.csv", "case") == rows


def test_labels_are_paired_before_anything_is_segmented(save, here, ell):
    save("in/a1.png")
    save("labels/b2.png", ell[1])
    options = {"dataset_dir": "in", "label_dir": "labels", "output_dir": "out"}
    with pytest.raises(InputError, match="no partner"):
        bundle.run(["inference.json", "evaluate.json"], options)
    assert not (here / "out").exists()
