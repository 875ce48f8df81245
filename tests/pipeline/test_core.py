"""MONAI's own checks and exports, on the repository root."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from monai import bundle

from scripts.hosts.release import write_bundle
from vesselflow.networks import load_network

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

RUN_EXPORTS = """
import sys
sys.modules["vesselflow"] = sys.modules["monai"] = None  # importing either now fails
import numpy, onnxruntime, torch
for dims in (2, 3):
    session = onnxruntime.InferenceSession(f"{dims}.onnx")
    numpy.save(f"{dims}_onnx.npy", session.run(None, {"image": numpy.load(f"{dims}_image.npy")})[0])
    script = torch.jit.load(f"{dims}.ts")
    numpy.save(f"{dims}_ts.npy", script(torch.from_numpy(numpy.load(f"{dims}_image.npy"))).detach().numpy())
"""


@pytest.fixture(scope="module")
def bundles(root, tmp_path_factory):
    """The root's own configs describe the 2D network."""
    return {2: root, 3: write_bundle(tmp_path_factory.mktemp("core"), 3)}


def files(folder):
    return {"meta_file": str(folder / "configs/metadata.json"), "config_file": str(folder / "configs/inference.json")}


def test_verify_metadata(bundles, tmp_path):
    """VESSELFLOW_SCHEMA is a local copy of the schema that metadata.json names, or "download"."""
    if not (schema := os.environ.get("VESSELFLOW_SCHEMA")):
        pytest.skip("VESSELFLOW_SCHEMA names no copy of MONAI's schema")
    path = tmp_path / "schema.json" if schema == "download" else Path(schema).resolve(strict=True)
    for folder in bundles.values():
        bundle.verify_metadata(files(folder)["meta_file"], path)
    metadata = json.loads((bundles[2] / "configs/metadata.json").read_text())
    del metadata["network_data_format"]["outputs"]["pred"]["dtype"]
    (tmp_path / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="'dtype' is a required"):
        bundle.verify_metadata(str(tmp_path / "metadata.json"), path)


@pytest.mark.parametrize("dims", [2, 3])
def test_verify_net_in_out(bundles, dims):
    bundle.verify_net_in_out("network_def", **files(bundles[dims]), device="cpu")
    with pytest.raises(ValueError, match="channel"):
        wrong = {"_meta_#network_data_format#outputs#pred#num_channels": 2}
        bundle.verify_net_in_out("network_def", **files(bundles[dims]), device="cpu", **wrong)


def test_training_has_the_required_properties(root, here):
    workflow = bundle.ConfigWorkflow(str(root / "configs/train.json"), logging_file=False, workflow_type="train")
    workflow.initialize()
    assert workflow.check_properties() == [] and not list(here.iterdir())


@pytest.mark.parametrize("dims", [2, 3])
def test_load_takes_every_tensor(bundles, here, monkeypatch, dims):
    monkeypatch.setattr("monai.bundle.workflows.fileConfig", lambda *_, **__: None)  # it would outlast the test
    network = bundle.load(bundles[dims].name, bundle_dir=bundles[dims].parent, device="cpu")
    stored = torch.load(bundles[dims] / "models/model.pt", weights_only=True)
    torch.testing.assert_close(dict(network.state_dict()), stored, rtol=0, atol=0, equal_nan=True)


def test_the_exports_agree_with_the_eager_network_and_need_no_package(bundles, here):
    expected = {}
    for dims, shape in ((2, (1, 1, 45, 70)), (3, (1, 1, 13, 20, 27))):  # no multiples of the network's stride
        image, weights = 5 * torch.randn(shape, generator=torch.manual_seed(0)), bundles[dims] / "models/model.pt"
        np.save(f"{dims}_image.npy", image)
        expected[dims] = load_network(weights)(image).detach().numpy()
        bundle.ckpt_export("network_def", str(here / f"{dims}.ts"), str(weights), **files(bundles[dims]))
        bundle.onnx_export("network_def", f"{dims}.onnx", str(weights), **files(bundles[dims]), input_shape=shape)
    subprocess.run([sys.executable, "-c", RUN_EXPORTS], check=True, timeout=300)
    for dims in expected:
        for kind in ("ts", "onnx"):
            print(
                dims, kind, np.abs(np.load(f"{dims}_{kind}.npy") - expected[dims]).max(), np.abs(expected[dims]).max()
            )
            np.testing.assert_allclose(np.load(f"{dims}_{kind}.npy"), expected[dims], rtol=1e-4, atol=1e-3)
