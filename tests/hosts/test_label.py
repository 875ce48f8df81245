"""A real MONAI Label server, started by our command and driven over HTTP."""

import io
import json
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import nibabel
import numpy as np
import psutil
import pytest
import SimpleITK as sitk
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from skimage.data import retina

from scripts.hosts.label import write_app
from vesselflow.drawing import phantom
from vesselflow.errors import InputError
from vesselflow.io import read_table

OBLIQUE = nibabel.affines.from_matvec(
    Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix() * [-0.5, 0.6, 0.9], [9, -20, 30]
)
BRIEFLY = {"max_epochs": 3, "steps_per_epoch": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, segment):
    folder = tmp_path_factory.mktemp("label")
    (studies := folder / "mes études").mkdir()
    picture = retina()[400:700, 200:640]
    Image.fromarray(picture).save(studies / "fundus.png")
    Image.fromarray(picture[:200]).save(studies / "photo.JPG", quality=95)
    (studies / "damaged.png").write_bytes((studies / "fundus.png").read_bytes()[:2000])
    nibabel.save(nibabel.Nifti1Image(phantom((32, 48, 64))[0].T, OBLIQUE), studies / "scan.nii.gz")
    section = nibabel.Nifti1Image(picture[:120, :160, 1].T[:, None], OBLIQUE)
    section.header.set_xyzt_units("micron")
    nibabel.save(section, studies / "section.nii")
    flat = sitk.GetImageFromArray(picture[:120, :160, 1])
    flat.SetSpacing((0.5, 0.6))
    flat.SetOrigin((3, -4))
    sitk.WriteImage(flat, studies / "flat.mha")
    segment(*(path for path in studies.iterdir() if path.stem != "damaged"), "--out", folder / "cli")
    return folder


@pytest.fixture(scope="module")
def server(folder, root):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [folder / "mes études", "--app", folder / "app", "--port", str(port)]
    process = subprocess.Popen([sys.executable, "-m", "scripts.hosts.label", *options], cwd=root)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client:
            client.process = psutil.Process(process.pid)
            wait_until(lambda: process.poll() is not None or client.get("/info/"))
            assert process.poll() is None
            yield client
    finally:
        process.terminate()
        process.wait(60)


def wait_until(condition):
    for _ in range(600):
        with suppress(httpx.ConnectError):
            if condition():
                return
        time.sleep(0.5)
    pytest.fail("the server kept us waiting")


def infer(server, dims, image, **options):
    query = {"image": image, "output": "image"}
    return server.post(f"/infer/vesselflow_{dims}d", params=query, data={"params": json.dumps(options)})


def pixels(file):
    return np.array(
        Image.open(io.BytesIO(file.raise_for_status().content) if isinstance(file, httpx.Response) else file)
    )


def volume(response, path):
    path.write_bytes(response.raise_for_status().content)
    return path


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def train(server, dims, **options):
    server.post(f"/train/vesselflow_{dims}d", json=options).raise_for_status()
    wait_until(lambda: server.get("/train/").json()["status"] not in ("SUBMITTED", "RUNNING"))
    task = server.get("/train/").json()
    assert task["status"] == "DONE", task["details"]


def same_weights(first, second):
    first, second = (torch.load(path, weights_only=True) for path in (first, second))
    return all(torch.allclose(first[name], second[name], 0, 0, equal_nan=True) for name in first)


def test_it_offers_both_models_to_this_machine_alone(server):
    response = server.get("/info/", headers={"Origin": "https://example.org"})
    info = response.json()
    assert {name: model["dimension"] for name, model in info["models"].items()} == {
        "vesselflow_2d": 2,
        "vesselflow_3d": 3,
    }
    assert info["labels"] == ["vessel"] and info["trainers"].keys() == info["models"].keys()
    assert {"threshold", "polarity"} <= info["models"]["vesselflow_2d"]["config"].keys()
    assert {link.laddr.ip for link in server.process.net_connections() if link.status == "LISTEN"} == {"127.0.0.1"}
    assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize("name", ["fundus", "photo"])
def test_a_picture_gets_the_command_lines_mask(server, folder, agree, name):
    mask = pixels(infer(server, 2, name))
    assert agree(mask, pixels(folder / f"cli/{name}_mask.png")) and set(np.unique(mask)) == {0, 1}


@pytest.mark.parametrize("asked", [None, ".nrrd"])
@pytest.mark.parametrize(("dims", "name", "suffix"), [(3, "scan", ".nii.gz"), (2, "section", ".nii")])
def test_a_scan_gets_the_command_lines_mask_on_its_grid(server, folder, tmp_path, agree, dims, name, suffix, asked):
    path = volume(infer(server, dims, name, result_extension=asked), tmp_path / f"mask{asked or suffix}")
    assert agree(voxels(path), voxels(folder / f"cli/{name}_mask{suffix}"))
    mask, scan = sitk.ReadImage(path), sitk.ReadImage(folder / f"mes études/{name}{suffix}")
    for corner in np.ndindex(2, 2, 2):
        index = (np.array(corner) * scan.GetSize()).tolist()
        offset = np.subtract(*(image.TransformIndexToPhysicalPoint(index) for image in (mask, scan)))
        assert np.abs(offset).max() < 1e-3 * min(scan.GetSpacing())


def test_a_2d_scan_keeps_its_spacing_and_origin(server, folder, tmp_path, agree):
    path = volume(infer(server, 2, "flat"), tmp_path / "mask.mha")
    assert agree(voxels(path)[0], voxels(folder / "cli/flat_mask.mha"))
    mask = sitk.ReadImage(path)
    assert np.allclose(mask.TransformIndexToPhysicalPoint((10, 20, 0))[:2], (8, 8))


@pytest.mark.parametrize(("option", "value"), [("threshold", 0.2), ("polarity", "bright")])
def test_an_option_holds_for_its_request_only(server, folder, tmp_path, segment, agree, option, value):
    segment(folder / "mes études/fundus.png", "--out", tmp_path, f"--{option}", value)
    usual, changed = pixels(folder / "cli/fundus_mask.png"), pixels(tmp_path / "fundus_mask.png")
    mask = pixels(infer(server, 2, "fundus", **{option: value}))
    assert np.array_equal(mask > 0, changed > 0) and not agree(mask, usual)
    assert agree(pixels(infer(server, 2, "fundus")), usual)


@pytest.mark.parametrize(
    ("dims", "image", "options", "cause"),
    [
        (2, "scan", {}, "use the 3D bundle"),
        (2, "damaged", {}, "damaged.png"),
        (2, "absent", {}, "no such image"),
        (2, "fundus", {"threshold": 7}, "no probability"),
        (2, "fundus", {"threshold": "$0.25 * 2"}, "threshold cannot be"),
        (2, "fundus", {"polarity": "drak"}, "did you mean dark"),
    ],
)
def test_bad_input_is_refused_with_its_cause(server, dims, image, options, cause):
    response = infer(server, dims, image, **options)
    assert response.status_code == 400 and cause in response.json()["detail"]


def test_training_needs_no_labels_and_its_weights_serve_the_next_request(server, folder, root, segment, agree):
    own, runs = folder / "app/model/vesselflow_2d/models/model.pt", folder / "app/runs/vesselflow_2d"
    shipped, before = (root / "models/model.pt").read_bytes(), pixels(infer(server, 2, "fundus"))
    assert server.get("/datastore/").json()["completed"] == 0
    with own.open("rb") as reader:
        train(server, 2, **BRIEFLY)
        assert reader.read() == shipped  # replaced whole, not written into
    (first,) = runs.iterdir()
    assert same_weights(own, first / "model.pt") and (root / "models/model.pt").read_bytes() == shipped
    rows = {row["name"]: row["status"] for row in read_table(first / "summary.csv")}
    assert rows == {"damaged": "failed", "flat": "ok", "fundus": "ok", "photo": "ok", "section": "ok"}
    log = next(folder.glob("app/logs/*.log")).read_text()
    assert "self-training" in log and "6/6" in log  # the last stage was reached within the steps asked for

    segment(folder / "mes études/fundus.png", "--out", folder / "trained", "--weights", first / "model.pt")
    after = pixels(infer(server, 2, "fundus"))
    assert agree(after, pixels(folder / "trained/fundus_mask.png")) and not agree(after, before)

    train(server, 2, max_epochs=1, steps_per_epoch=3, pretrained=False)
    (second,) = set(runs.iterdir()) - {first}
    write_app(folder / "app")  # as a restart does
    assert same_weights(own, second / "model.pt") and not same_weights(own, first / "model.pt")


def test_the_3d_model_trains_on_the_volumes(server, folder, tmp_path, segment, agree):
    train(server, 3, max_epochs=1, steps_per_epoch=2)
    (run,) = (folder / "app/runs/vesselflow_3d").iterdir()
    segment(folder / "mes études/scan.nii.gz", "--out", tmp_path, "--weights", run / "model.pt")
    mask = voxels(volume(infer(server, 3, "scan"), tmp_path / "mask.nii.gz"))
    assert agree(mask, voxels(tmp_path / "scan_mask.nii.gz"))
    assert not np.array_equal(mask, voxels(folder / "cli/scan_mask.nii.gz"))


def test_a_refused_training_leaves_the_weights(server, folder):
    own = folder / "app/model/vesselflow_2d/models/model.pt"
    before = own.read_bytes()
    response = server.post("/train/vesselflow_2d", params={"run_sync": True}, json={"max_epochs": 0})
    assert response.status_code == 400 and "max_epochs" in response.text and own.read_bytes() == before


def test_another_apps_folder_is_left_alone(tmp_path):
    (tmp_path / "main.py").write_text("theirs")
    with pytest.raises(InputError, match="name a new folder"):
        write_app(tmp_path)
    assert (tmp_path / "main.py").read_text() == "theirs"
