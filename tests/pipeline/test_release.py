"""The releases for the model zoo."""

import os
import re
import shutil
import site

import pytest

import vesselflow
from scripts.hosts.release import NAMES, release, write_bundle
from scripts.hosts.zoo import violations
from vesselflow import bundle
from vesselflow.errors import InputError
from vesselflow.io import read_mask
from vesselflow.networks import load_network


@pytest.fixture(scope="module")
def unzipped(tmp_path_factory):
    built, elsewhere = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("ailleurs é")
    for dims in NAMES:
        shutil.unpack_archive(release(built, dims), elsewhere)
    shutil.rmtree(built)
    return {dims: elsewhere / name for dims, name in NAMES.items()}


@pytest.fixture
def uninstalled(python):
    """-S leaves out the .pth file through which this package is installed."""
    return lambda *arguments: python("-S", *arguments, PYTHONPATH=os.pathsep.join(site.getsitepackages()))


@pytest.mark.parametrize("dims", NAMES)
def test_a_release_segments_where_the_package_is_not_installed(unzipped, uninstalled, save, volume, dice, dims):
    # An editable install leaves a folder of that name, with data but no code.
    assert "ModuleNotFoundError" in uninstalled("-c", "import vesselflow.api").stderr
    assert violations(unzipped[dims]) == [] and len(list(unzipped[dims].glob("models/*"))) == 1
    image, mask = (save("a.png"), "out/a_mask.png") if dims == 2 else (volume[0], "out/scan_mask.nii.gz")
    options = ["--config_file", unzipped[dims] / "configs/inference.json", "--dataset_dir", image]
    result = uninstalled("-m", "monai.bundle", "run", *options, "--output_dir", "out")
    assert result.returncode == 0, result.stderr
    assert dice(read_mask(mask).array[0], vesselflow.segment(image).mask) == 1


def test_the_3d_release_trains_on_its_sample(unzipped, here):
    bundle.run([str(unzipped[3] / "configs/train.json")], {"epochs": 1, "steps_per_epoch": 1, "output_dir": "run"})
    assert load_network("run/model.pt").spatial_dims == 3


def test_weights_of_the_other_dimension_leave_the_earlier_bundle(root, here):
    folder = write_bundle(here, 3)
    with pytest.raises(InputError, match="not 3D"):
        write_bundle(here, 3, root / "models/model.pt")
    assert (folder / "models/model.pt").read_bytes() == (root / "models/model_3d.pt").read_bytes()


@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("configs/metadata.json", r'"fire": "', '"fire": ">=', "no exact version"),
        ("configs/metadata.json", r'("pytorch_version": "[^"]*)', r"\1+cpu", "no exact version"),
        ("configs/metadata.json", r'"version": "', '"version": "9', "changelog lacks"),
        ("configs/metadata.json", r'"authors"', '"author"', "lacks authors"),
        ("configs/metadata.json", r'"dtype"', '"kind"', "image lacks dtype"),
        ("configs/train.json", r'"max_epochs"', '"epochs"', "train#trainer#max_epochs"),
        ("configs/inference.json", r'"dataset_dir": null', '"dataset_dir": "/home/me"', "/home/me"),
        ("docs/README.md", r"## Performance", "", "lacks Performance"),
    ],
)
def test_the_zoo_check_finds_a_broken_rule(unzipped, here, file, old, new, complaint):
    path = shutil.copytree(unzipped[2], here / "copy") / file
    path.write_text(re.sub(old, new, path.read_text(encoding="utf-8"), count=1), encoding="utf-8")
    (found,) = violations(here / "copy")
    assert complaint in found


def test_the_zoo_check_finds_large_and_missing_files(unzipped, here):
    copy = shutil.copytree(unzipped[2], here / "copy")
    os.truncate(copy / "models/model.pt", 25_000_001)
    assert violations(copy) == ["model.pt is above 25 MB"]
    (copy / "LICENSE").unlink()
    assert violations(copy) == ["LICENSE is missing"]
