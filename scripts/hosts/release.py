"""Builds the 2D and the 3D release, each a folder and a zip, and checks them against the model zoo's rules."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from scripts.hosts.zoo import violations
from vesselflow import __version__
from vesselflow.errors import InputError
from vesselflow.flow.fields import field_channels
from vesselflow.networks import SHIPPED, load_network

SOURCE = Path(__file__).resolve().parents[2]
NAMES = {2: "vesselflow_2d", 3: "vesselflow_3d"}
WEIGHTS = Path("models/model.pt")
# What a release changes in the source's configs, which are written for 2D.
CHANGES: dict[int, dict[str, dict]] = {
    2: {},
    3: {
        "inference.json": {"spatial_dims": 3, "outputs": ["mask"]},
        "train.json": {
            "spatial_dims": 3,
            "dataset_dir": {"_target_": "vesselflow.bundle.sample_3d", "output_dir": "@output_dir"},
        },
    },
}


def _update(path: Path, changes: dict) -> None:
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes, indent=4) + "\n")


def _metadata_changes(dims: int) -> dict:
    metadata = json.loads((SOURCE / "configs/metadata.json").read_bytes())
    tensors = metadata["network_data_format"]
    image, pred = tensors["inputs"]["image"], tensors["outputs"]["pred"]
    image["spatial_shape"] = pred["spatial_shape"] = image["spatial_shape"][:1] * dims
    pred["num_channels"] = 1 + field_channels(dims)
    return {
        "name": f"{metadata['name']} {dims}D",
        "task": f"{metadata['task']} in {dims}D",
        "network_data_format": tensors,
    }


def write_bundle(parent: Path, dims: int, weights: Path | None = None) -> Path:
    """A bundle of one dimension that carries its own code. It replaces an earlier one, but only once it is whole."""
    folder, weights = parent / NAMES[dims], weights or SOURCE / "models" / SHIPPED[dims]
    if load_network(weights).spatial_dims != dims:
        raise InputError(f"{weights}: these weights are not {dims}D; give ones that were trained on {dims}D images")
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".building-", dir=parent) as scratch:
        new = Path(scratch, "new")
        for part in ("configs", "docs", "vesselflow"):
            shutil.copytree(SOURCE / part, new / part, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        shutil.copy(SOURCE / "LICENSE", new)
        (new / WEIGHTS).parent.mkdir()
        shutil.copyfile(weights, new / WEIGHTS)
        for config, changes in (CHANGES[dims] | {"metadata.json": _metadata_changes(dims)}).items():
            _update(new / "configs" / config, changes)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        return new.rename(folder)


def release(parent: Path, dims: int) -> Path:
    """Returns the zip, which is named and laid out as `monai.bundle.download` expects."""
    folder = write_bundle(parent, dims)
    if found := violations(folder):
        raise InputError(f"{folder}: breaks the model zoo's rules: {'; '.join(found)}")
    return Path(shutil.make_archive(f"{folder}_v{__version__}", "zip", parent, folder.name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=Path, default="dist", help="default: dist")
    out = parser.parse_args().out
    try:
        print(*(release(out, dims) for dims in NAMES), sep="\n")
    except InputError as error:
        sys.exit(f"vesselflow: error: {error}")
