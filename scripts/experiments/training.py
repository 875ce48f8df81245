"""Training on the cases of public sets, through the product's configs."""

import copy
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from ignite.engine import Events

from scripts.experiments.cases import Case, Sample
from vesselflow import bundle
from vesselflow.networks import save_network
from vesselflow.training import StagedTrainer

Reader = Callable[[Case], Sample]


def read_config(name: str) -> dict[str, Any]:
    return json.loads((bundle.shipped() / "configs" / name).read_text())


def stage(name: str, steps: int, learning_rate: float, **settings: Any) -> dict[str, Any]:
    """An entry of a plan in train.json."""
    target = "vesselflow.training.Stage"
    return {"_target_": target, "name": name, "steps": steps, "learning_rate": learning_rate, **settings}


def _copy_volume(case: Case, sample: Sample, folder: Path) -> Path:
    assert sample.spacing is not None
    volume = nibabel.Nifti1Image(sample.image.T, np.diag([*sample.spacing[::-1], 1]), dtype=sample.image.dtype)
    volume.header.set_xyzt_units("micron" if case.unit == "um" else "mm")
    nibabel.save(volume, path := folder / f"{case.name}.nii")
    return path


def train_on(
    cases: Sequence[Case],
    folder: Path,
    overrides: Mapping[str, Any],
    configs: Sequence[str] = ("train.json",),
    present: Reader | None = None,
) -> Path:
    """Trains on the cases' images, going on from any checkpoint in `folder`, and returns the weights.

    A volume is copied if its file lacks the spacing, which may differ from case to case, or if `present` changes it.
    """
    with tempfile.TemporaryDirectory() as copies:
        images = [
            _copy_volume(case, (present or Case.read)(case), Path(copies)) if case.spacing or present else case.image
            for case in cases
        ]
        bundle.run(configs, {"dataset_dir": images, "output_dir": folder, "resume": True, **overrides})
    return folder / "model.pt"


class KeepStages:
    """Saves the weights at the end of each stage, as stages/N NAME.pt, marked with the method that it taught."""

    def __init__(self, output_dir: Path) -> None:
        self.folder = output_dir / "stages"

    def attach(self, trainer: StagedTrainer) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.save)

    def save(self, trainer: StagedTrainer) -> None:
        course, done = trainer.course, trainer.state.iteration
        ended = course.round_at(done - 1).stage
        if done == trainer.steps or course.round_at(done).stage is not ended:
            network = copy.deepcopy(course.network)
            network.set_method("flow" if ended.loss == "flow" else "mask")
            save_network(network, self.folder / f"{course.stages.index(ended) + 1} {ended.name}.pt")
