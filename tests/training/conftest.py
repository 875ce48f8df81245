import csv
import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

from vesselflow import bundle
from vesselflow.drawing import scenes

ROOT = Path(__file__).parents[2]
SHORT = {"epochs": 2, "steps_per_epoch": 2, "batch_size": 2, "patch_size": 32, "device": "cpu"}


def _tubes(shape, seed):
    """Three straight, anti-aliased tubes of contrast 1 in noise, and their mask."""
    rng, points = np.random.default_rng(seed), np.moveaxis(np.indices(shape), 0, -1)
    depths = []
    for radius in (1.5, 2.0, 3.0):
        offset, direction = points - rng.uniform(0.25, 0.75, len(shape)) * shape, rng.normal(size=len(shape)) * shape
        direction /= np.linalg.norm(direction)
        depths.append(radius - np.linalg.norm(offset - (offset @ direction)[..., None] * direction, axis=-1))
    depth = np.max(depths, 0)
    return (depth + 0.5).clip(0, 1) + rng.normal(0, 0.1, shape), depth > 0


def _write(path, array):
    path.parent.mkdir(exist_ok=True)
    array = array.clip(0, 255).astype(np.uint8)
    if array.ndim == 2:
        Image.fromarray(array).save(path.with_suffix(".png"))
    else:
        nibabel.save(nibabel.Nifti1Image(array.T, np.eye(4)), path.with_suffix(".nii"))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """An empty working directory, with a space and an accent in its path."""
    (folder := tmp_path / "mes données").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(autouse=True)
def small_stock(monkeypatch):
    """Drawing the whole stock of canvases would take longer than these runs' few steps."""
    monkeypatch.setattr(scenes, "CANVASES", {2: 1, 3: 1})


@pytest.fixture
def images(here):
    """Writes in/case_N and labels/case_N, and returns each image's path and mask."""

    def images(count=2, shape=(56, 64), first=0):
        cases = []
        for number in range(first, first + count):
            image, truth = _tubes(shape, number)
            _write(here / f"in/case_{number}", 60 + 120 * image)
            _write(here / f"labels/case_{number}", 255 * truth)
            cases.append((next(here.glob(f"in/case_{number}.*")), truth))
        return cases

    return images


@pytest.fixture(scope="session")
def weights():
    return lambda path: torch.load(path, map_location="cpu", weights_only=True)


@pytest.fixture
def train(weights):
    """A few steps of the shipped configs in this process. Returns the weights."""

    def train(out="run", overlay=None, **overrides):
        overlay = overlay or ("finetune.json" if "label_dir" in overrides else "")
        configs = ["train.json", overlay] if overlay.endswith(".json") else ["train.json"]
        bundle.run(configs, SHORT | {"dataset_dir": "in", "output_dir": out} | overrides)
        return weights(f"{out}/model.pt")

    return train


@pytest.fixture(scope="session")
def differing():
    """The names of the tensors in which two sets of weights differ."""
    return lambda a, b: [name for name in a if not np.array_equal(a[name], b[name], equal_nan=True)]


@pytest.fixture
def launch():
    """Starts `python -m monai.bundle run` for a few steps."""
    started = []

    def launch(*arguments, configs=("train.json",), before=(), **overrides):
        files = [str(ROOT / "configs" / name) for name in configs]
        options = SHORT | {"config_file": files, "dataset_dir": "in", "output_dir": "run"} | overrides
        command = [sys.executable, *before, "-m", "monai.bundle", "run", *arguments]
        command += [word for name, value in options.items() for word in (f"--{name}", str(value))]
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        started.append(subprocess.Popen(command, env=environment, **output))
        return started[-1]

    yield launch
    for process in started:
        process.terminate()
        process.wait()


@pytest.fixture(scope="session")
def rows():
    def rows(path="run/summary.csv"):
        with Path(path).open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return rows


@pytest.fixture(scope="session")
def dice():
    return lambda a, b: 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))


@pytest.fixture(scope="session")
def root():
    return ROOT
