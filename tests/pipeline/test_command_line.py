import json
import shutil

import nibabel
import numpy as np
import pytest
import tifffile

import vesselflow
from vesselflow import bundle
from vesselflow.errors import InputError
from vesselflow.inputs import read_partner
from vesselflow.io import read_geometry


def test_pictures_and_volumes_in_one_run_equal_python(cli, save, here, ell, volume, dice, pixels, table):
    picture = save("in/ell.png")
    shutil.copy(volume[0], here / "in")
    cli("segment in --out out --outputs mask,vesselness,direction,overlay")

    expected = vesselflow.segment(picture)
    assert dice(expected.mask, ell[1]) > 0.8
    assert np.array_equal(pixels("out/ell_mask.png"), 255 * expected.mask)
    assert np.array_equal(tifffile.imread("out/ell_vesselness.tif"), expected.vesselness)

    expected, mask = vesselflow.segment(volume[0], outputs="direction"), nibabel.load("out/scan_mask.nii.gz")
    assert dice(expected.mask, volume[1]) > 0.7
    assert np.array_equal(np.asarray(mask.dataobj).T, expected.mask)
    assert np.array_equal(mask.affine, nibabel.load(volume[0]).affine)
    x_first = nibabel.load("out/scan_direction.nii.gz").get_fdata()[:, :, :, 0]
    assert np.array_equal(x_first.T[::-1], expected.direction)
    assert np.median(np.abs(x_first[12:34, 10, 8, 0])) > 0.9

    rows = table("out/summary.csv", "name")
    assert [rows["scan"][column] for column in ("status", "mask", "unit")] == ["ok", "scan_mask.nii.gz", "mm"]
    assert np.allclose(list(map(float, rows["scan"]["spacing"].split())), (0.5, 0.6, 0.9))
    assert rows["ell"]["polarity"] == "bright" and (here / "out/scan_overlay.png").exists()
    (run,) = json.loads((here / "out/runs.json").read_text())
    assert run["versions"]["vesselflow"] == vesselflow.__version__ and len(run["weights"]) == 2


def test_options_reach_the_pipeline(cli, save, ell, pixels, table):
    save("in/a.png", np.dstack([0 * ell[0], ell[0], 255 - ell[0]]))
    region = np.indices(ell[0].shape)[1] < 60
    save("in/a_fov.png", region)
    cli(
        "segment in --out out --roi *_fov.png --channel blue --polarity dark --spacing 2 3 --unit um --radius 2 20 "
        "--method flow --threshold 0.125 --field-of-view none --float32 --device cpu"
    )
    (row,) = table("out/summary.csv", "name").values()
    columns = ("channel", "polarity", "spacing", "unit", "method", "threshold")
    assert [row[column] for column in columns] == ["blue", "dark", "2 3", "um", "flow", "0.125"]
    assert row["roi"].endswith("a_fov.png")
    options = {"method": "flow", "threshold": 0.125, "field_of_view": False, "float32": True, "radius": (2, 20)}
    expected = vesselflow.segment(255 - ell[0], (3, 2), roi=region, polarity="dark", **options)
    assert expected.mask.any() and np.array_equal(pixels("out/a_mask.png") > 0, expected.mask)


def test_slices_become_one_volume(cli, save, volume, dice):
    for index, plane in enumerate(nibabel.load(volume[0]).get_fdata().T):
        save(f"slices/z{index}.png", (plane * 150 + 50).astype(np.uint8))
    cli("segment slices --stack --spacing 0.5 0.6 0.9 --out out --outputs mask")
    mask = np.asarray(nibabel.load("out/slices_mask.nii.gz").dataobj).T
    assert dice(mask, volume[1]) > 0.7
    assert np.array_equal(mask, vesselflow.segment("slices", (0.9, 0.6, 0.5), stack=True).mask)


def test_names_that_monai_would_take_for_code_stay_names(cli, save, here):
    for name in ("$1.png", "@run.png", "%20.png", "no#2.png"):
        save(name)
    cli("segment $1.png @run.png %20.png no#2.png --out @out#1 --outputs mask")
    assert len(list((here / "@out#1").glob("*_mask.png"))) == 4


def test_without_an_input_the_sample_is_used(cli, pixels):
    assert "built-in sample" in cli("segment --out out --outputs mask")
    assert 0.02 < (pixels("out/retina_mask.png") > 0).mean() < 0.2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("segment empty --out out", "no images found"),
        ("segment b.png --out out", "b.png: does not exist"),
        ("segment a.png --out out --device cuda:99", "does not exist"),
        ("segment a.png --out out --weights a.png", "not a weights file"),
        ("segment a.png --out out --outputs maks", "did you mean mask"),
        ("segment a.png --out out --spacing 1 --unit cubit", "'cubit' is not known"),
        ("segment a.png --out a.png", "is a file"),
        ("evaluate out --labels a.png", "is not a folder"),
    ],
)
def test_bad_arguments_get_one_line_and_write_nothing(cli, save, here, line, message):
    save("a.png")
    (here / "empty").mkdir()
    (said,) = cli(line, status=1).splitlines()
    assert message in said and not (here / "out").exists()


@pytest.mark.parametrize("name", ["datset_dir", "label_dir", "displayable_configs#treshold"])
def test_an_override_that_nothing_reads_is_refused(here, name):
    with pytest.raises(InputError, match=f"--{name} is not an option"):
        bundle.run(["inference.json"], {name: "x"})
    assert not list(here.iterdir())


def test_train_passes_its_options_on(cli, monkeypatch, here):
    calls = []
    monkeypatch.setattr(bundle, "run", lambda *arguments: calls.append(arguments))
    cli("train --out run --from none --spacing 1 2 --field-of-view none --steps-per-epoch 3")
    cli("train a --out run --labels b")
    options = {"start_from": "none", "spacing": [1, 2], "field_of_view": False, "steps_per_epoch": 3}
    run, a, b = (path.relative_to(here) for path in (here / "run", here / "a", here / "b"))
    assert calls == [
        (["train.json"], {"output_dir": run, **options}),
        (["train.json", "finetune.json"], {"output_dir": run, "dataset_dir": [a], "label_dir": b}),
    ]


def test_help_imports_no_heavy_library(python):
    result = python("-X", "importtime", "-m", "vesselflow", "segment", "--help")
    assert result.returncode == 0 and "--weights" in result.stdout
    assert not {"numpy", "torch", "monai"} & set(result.stderr.split())


def test_a_label_stored_in_another_orientation_is_turned(volume, tmp_path):
    path, truth = volume
    label = nibabel.Nifti1Image(truth.T.astype(np.uint8), nibabel.load(path).affine)
    nibabel.save(label.as_reoriented([[1, -1], [2, 1], [0, -1]]), tmp_path / "turned.nii")
    nibabel.save(nibabel.Nifti1Image(truth.T.astype(np.uint8), np.eye(4)), tmp_path / "careless.nii")
    for name in ("turned.nii", "careless.nii"):
        assert np.array_equal(read_partner(tmp_path / name, read_geometry(path)), truth)
