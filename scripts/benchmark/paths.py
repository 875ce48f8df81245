"""The commands as a user runs them, each in a process of its own, start-up included."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from PIL import Image

from scripts.benchmark.inputs import drawn_volume, make_input
from scripts.benchmark.meter import timed
from scripts.experiments.command import Row
from scripts.experiments.datasets import load
from vesselflow import bundle
from vesselflow.errors import InputError

HELP_SECONDS = 0.5
SERIES_SHAPE = (64, 256, 256)


def write_pictures(root: Path | None, folder: Path, count: int) -> Path:
    """Copies of DRIVE's pictures, or of the sample at their size."""
    folder.mkdir()
    if root is None:
        originals = [folder.parent / "sample.png"]
        Image.fromarray(make_input("picture", None).image).save(originals[0])
    else:
        drive = load("DRIVE", root / "DRIVE")
        originals = [case.image for case in drive.train + drive.test]
    for number, original in zip(range(count), cycle(originals)):
        shutil.copyfile(original, folder / f"{number:04}{original.suffix}")
    return folder


def write_series(folder: Path, shape: Sequence[int]) -> Path:
    """A drawn volume as one DICOM file a slice."""
    folder.mkdir()
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for number, plane in enumerate((1000 * drawn_volume(shape)).astype(np.int16)):
        image = sitk.GetImageFromArray(plane)
        tags = {"0008|0060": "CT", "0020|000d": "2.25.1", "0020|000e": "2.25.2", "0020|0013": str(number + 1)}
        for tag, value in (tags | {"0020|0032": f"0\\0\\{number}", "0020|0037": "1\\0\\0\\0\\1\\0"}).items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"{number:04}.dcm"))
        writer.Execute(image)
    return folder


def time_command(name: str, arguments: Sequence[object], threads: int) -> Row:
    def run() -> None:
        environment = os.environ | dict.fromkeys(
            ("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"), str(threads)
        )
        done = subprocess.run(
            [sys.executable, "-m", *map(str, arguments)], env=environment, capture_output=True, errors="replace"
        )
        if done.returncode:
            raise InputError(f"{name} failed: {done.stderr[-2000:]}")

    before, seconds, after = os.times(), timed(run).seconds, os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return {"path": name, "seconds": seconds, "CPU seconds": cpu_seconds}


def command_times(root: Path | None, scratch: Path, device: torch.device, threads: int, count: int) -> Iterator[Row]:
    row = time_command("--help", ["vesselflow", "--help"], threads)
    yield row | {"target": HELP_SECONDS, "met": row["seconds"] < HELP_SECONDS}
    pictures = write_pictures(root, scratch / "pictures", count)
    if root is None:
        series = write_series(scratch / "series", SERIES_SHAPE)
    else:
        series = load("IRCADb", root / "IRCADb").test[0].image
    cohorts = {f"{count} pictures": pictures, f"a DICOM series of {len(list(series.iterdir()))} slices": series}
    config = bundle.shipped() / "configs" / "inference.json"
    for name, images in {"one picture from a cold start": min(pictures.iterdir()), **cohorts}.items():
        out, other = scratch / name / "command", scratch / name / "bundle"
        segment = ["vesselflow", "segment", images, "--out", out, "--device", device]
        yield time_command(f"{name}: segment", segment, threads)
        options = ["--config_file", config, "--dataset_dir", images, "--output_dir", other, "--device", device]
        yield time_command(f"{name}: monai.bundle run", ["monai.bundle", "run", *options], threads)
        if name in cohorts:  # The time of an evaluation hardly depends on the labels, so the other masks serve.
            masks = other / "*_mask.*"
            yield time_command(f"{name}: evaluate", ["vesselflow", "evaluate", out, "--labels", masks], threads)
            measure = ["vesselflow", "measure", masks, "--out", scratch / name / "measured"]
            yield time_command(f"{name}: measure", measure, threads)
