import csv
import logging
import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import distance_transform_edt
from scipy.spatial.transform import Rotation

from vesselflow.cli import main

ROOT = Path(__file__).parents[2]


def _tube(line, radius, spacing=None, seed=0):
    """An anti-aliased tube of contrast 1 in noise of 0.05, and its mask."""
    distance = distance_transform_edt(~line, sampling=spacing)
    image = np.clip((radius - distance) / np.min(spacing or 1) + 0.5, 0, 1)
    return (image + np.random.default_rng(seed).normal(0, 0.05, line.shape)).astype(np.float32), distance < radius


@pytest.fixture(scope="session")
def tube():
    return _tube


@pytest.fixture(scope="session")
def ell():
    """A 70 x 110 picture of an L, which no turn or flip maps onto itself, and its mask."""
    line = np.zeros((70, 110), bool)
    line[8:50, 15] = line[50, 15:85] = True
    image, truth = _tube(line, 2.5)
    return (image * 150 + 50).astype(np.uint8), truth


@pytest.fixture(scope="session")
def volume(tmp_path_factory):
    """An oblique, flipped NIfTI file of an L at 0.5 x 0.6 x 0.9 mm, and its (z, y, x) mask."""
    line = np.zeros((24, 40, 56), bool)
    line[8, 10, 6:40] = line[8, 10:34, 40] = True
    image, truth = _tube(line, 1.6, (0.9, 0.6, 0.5))
    affine = np.eye(4)
    affine[:3] = np.c_[Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix() * [-0.5, 0.6, 0.9], [10, -20, 30]]
    path = tmp_path_factory.mktemp("volume") / "scan.nii.gz"
    nibabel.save(nibabel.Nifti1Image(image.T, affine), path)
    return path, truth


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, with a space and an accent in its path."""
    (folder := tmp_path / "mes données").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def save(here, ell):
    def save(name, array=None):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(ell[0] if array is None else array).save(here / name)
        return here / name

    return save


@pytest.fixture
def cli(here, capsys):
    """Runs the command line in this process, checks its exit status, and returns what it said."""
    handlers = logging.root.handlers[:]

    def cli(line, *more, status=0):
        result = main([*line.split(), *map(str, more)])
        said = capsys.readouterr().err
        assert result == status, said
        return said

    yield cli
    logging.root.handlers[:] = handlers


@pytest.fixture
def python(here):
    def python(*arguments, **environment):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | environment
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=300)

    return python


@pytest.fixture(scope="session")
def table():
    def table(path, key):
        with Path(path).open(encoding="utf-8") as file:
            return {row[key]: row for row in csv.DictReader(file)}

    return table


@pytest.fixture(scope="session")
def dice():
    return lambda a, b: 2 * np.count_nonzero((a > 0) & (b > 0)) / (np.count_nonzero(a) + np.count_nonzero(b))


@pytest.fixture(scope="session")
def pixels():
    return lambda path: np.array(Image.open(path))


@pytest.fixture(scope="session")
def root():
    return ROOT
