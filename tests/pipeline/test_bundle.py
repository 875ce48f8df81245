"""The bundle's contract with MONAI, and the calls that its hosts make, without the hosts themselves."""

import json
import shutil
import tomllib
import zipfile

import nibabel
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow
from monai.data import MetaTensor
from monai.transforms import Compose, LoadImaged, SaveImaged
from monai.utils import ensure_tuple

import vesselflow
from vesselflow.networks import load_network


@pytest.fixture
def config(root):
    parser = ConfigParser(excludes="monai")
    parser.read_config(root / "configs/inference.json")
    return parser


def test_the_metadata_agrees_with_the_rest(root, config):
    assert (root / "metadata.json").read_bytes() == (root / "configs/metadata.json").read_bytes()
    metadata = json.loads((root / "metadata.json").read_text())
    assert metadata["version"] == vesselflow.__version__ and metadata["version"] in metadata["changelog"]
    versions = metadata["required_packages_version"] | {
        name: metadata[f"{key}_version"] for name, key in (("monai", "monai"), ("torch", "pytorch"), ("numpy", "numpy"))
    }
    needed = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    assert versions.keys() == {requirement.split(">")[0].lower() for requirement in needed}
    assert {f"{name}=={pin}" for name, pin in versions.items()} <= set((root / "requirements.txt").read_text().split())

    image, pred = metadata["network_data_format"]["inputs"]["image"], metadata["network_data_format"]["outputs"]["pred"]
    network = config.get_parsed_content("network_def")
    network.load_state_dict(torch.load(root / "models/model.pt", weights_only=True))
    assert network(torch.zeros(1, 1, *image["spatial_shape"])).shape == (
        1,
        pred["num_channels"],
        *pred["spatial_shape"],
    )


def test_the_required_ids_are_there_and_building_them_writes_nothing(root, here):
    workflow = ConfigWorkflow(str(root / "configs/inference.json"), logging_file=False, workflow_type="infer")
    workflow.initialize()
    assert workflow.check_properties() == []
    assert workflow.dataset[0]["image"].shape[0] == 1 and not list(here.iterdir())


def test_the_calls_of_monai_label(config, root, save, ell):
    path = str(save("ell.png", 255 - ell[0]))
    config["displayable_configs"].update({"threshold": "0.9", "polarity": "dark"})
    data = {"image": path, "image_path": path}
    for transform in config.get_parsed_content("preprocessing").transforms:
        if isinstance(transform, LoadImaged):
            transform._loader.image_only = False
        data = transform(data)
    data["pred"] = config.get_parsed_content("inferer")(data["image"][None], load_network(root / "models/model.pt"))[0]
    for transform in config.get_parsed_content("postprocessing").transforms:
        data = data if isinstance(transform, SaveImaged) else transform(data)
    expected = vesselflow.segment(path, threshold=0.9).mask
    assert expected.any() and np.array_equal(data["pred"].numpy().T, expected) and data["result_dtype"] == "uint8"
    assert tuple(data["image"].meta["spatial_shape"]) == tuple(data["image_meta_dict"]["spatial_shape"]) == (110, 70)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("export", [lambda network: network, torch.jit.script], ids=["eager", "torchscript"])
def test_the_calls_of_monai_deploy(config, root, volume, export):
    def steps(name):
        transforms = config.get_parsed_content(name).transforms
        return Compose([t for t in transforms if not any(word in type(t).__name__ for word in ("LoadIm", "SaveIm"))])

    scan = nibabel.load(volume[0])
    meta = {"affine": scan.affine, "original_channel_dim": "no_channel"}
    data = steps("preprocessing")({"image": MetaTensor.ensure_torch_and_prune_meta(scan.get_fdata(dtype="f4"), meta)})
    assert [key for key, value in data.items() if isinstance(value, torch.Tensor)] == ["image"]
    network = export(load_network(root / "models/model_3d.pt"))
    output = config.get_parsed_content("inferer")(inputs=data["image"][None], network=network)
    pred = steps("postprocessing")({"pred": ensure_tuple(output)[0], **data})["pred"]
    expected = vesselflow.segment(volume[0], device="cpu").mask
    assert expected.any() and np.array_equal(pred.numpy(), expected.T[None]) and np.allclose(pred.affine, scan.affine)


def test_the_inferer_notices_new_weights_in_the_same_network(config, root):
    inferer, network = config.get_parsed_content("inferer"), load_network(root / "models/model.pt")
    image = torch.zeros(1, 1, 32, 32)
    assert inferer(image, network)[0].score.max() < 0.5
    network.load_state_dict(network.state_dict() | {"mask_head.bias": network.mask_head.bias + 1e3})
    assert inferer(image, network)[0].score.min() > 0.5


def test_a_misspelt_override_ends_in_one_line(python, root):
    result = python("-m", "monai.bundle", "run", "--config_file", root / "configs/inference.json", "--datset_dir", "x")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "did you mean dataset_dir" in result.stderr.splitlines()[-1]


def test_the_wheel_segments_with_its_own_weights(python, root, here, save, ell, pixels, table, dice):
    built = python("-c", f"import os, hatchling.build as b; os.chdir({str(root)!r}); b.build_wheel({str(here)!r})")
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(here.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    save("ell.png")
    result = python("-m", "vesselflow", "segment", "ell.png", "--out", "out", PYTHONPATH=str(here / "site"))
    assert result.returncode == 0, result.stderr
    assert table("out/summary.csv", "name")["ell"]["weights"].startswith(str(here / "site"))
    assert dice(pixels("out/ell_mask.png"), ell[1]) > 0.8


def test_a_copy_of_the_bundle_runs_its_own_code_and_weights_from_elsewhere(python, root, here, save, table):
    for folder in ("configs", "models", "vesselflow"):
        shutil.copytree(root / folder, here / "copy" / folder)
    with (here / "copy/vesselflow/__init__.py").open("a") as file:
        file.write("__version__ = 'copied'\n")
    options = ("--dataset_dir", save("a.png"), "--output_dir", "out")
    result = python("-m", "monai.bundle", "run", "--config_file", "copy/configs/inference.json", *options)
    assert result.returncode == 0, result.stderr
    assert '"vesselflow": "copied"' in (here / "out/runs.json").read_text()
    assert table("out/summary.csv", "name")["a"]["weights"] == str(here / "copy/models/model.pt")
