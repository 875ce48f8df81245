"""The `main.py` of a MONAI Label app that serves and trains each bundle in its `model` folder."""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.train import TrainTask
from monailabel.tasks.infer.bundle import BundleInferTask
from monailabel.utils.others.generic import device_list, name_to_device

from vesselflow import __version__, bundle
from vesselflow.devices import choose_device
from vesselflow.errors import InputError
from vesselflow.io import read_shape
from vesselflow.networks import load_network, save_network
from vesselflow.options import POLARITIES, as_choice, as_switch, as_threshold, as_whole

logger = logging.getLogger(__name__)

POLARITY_MENU = ["auto", *POLARITIES]  # clients show a list as a menu


@contextmanager
def _refusing() -> Iterator[None]:
    """Bad input gets status 400 and its message; Label would answer 500 and keep the cause to its log."""
    try:
        with bundle.unwrapped():
            yield
    except InputError as error:
        raise HTTPException(400, str(error)) from error


def _common_options(request: dict[str, Any]) -> dict[str, Any]:
    """Checked here because they go into a config, where a string can be code."""
    polarity = request.get("polarity")
    return {
        "polarity": as_choice("polarity", "auto" if polarity == POLARITY_MENU else polarity, POLARITIES),
        "device": str(choose_device(name_to_device(request.get("device")))),
    }


class Segment(BundleInferTask):
    """Label's own task for bundles, with checked options."""

    def __init__(self, folder: Path, conf: dict[str, str]) -> None:
        super().__init__(str(folder), conf, load_strict=True)
        self.bundle_config["outputs"] = ["mask"]  # Label returns nothing else
        self._config["polarity"] = POLARITY_MENU

    def __call__(self, request: dict[str, Any], callbacks: Any = None) -> Any:
        with _refusing():
            if request["image"] == "":
                raise InputError("there is no such image among the studies; give its file name without the suffix")
            options = _common_options(request) | {"threshold": as_threshold(request.get("threshold"))}
            return super().__call__(request | options, callbacks)


class Train(TrainTask):
    """Trains on every study of the bundle's dimension. Label's own task would pass on the labelled ones only."""

    def __init__(self, folder: Path, spatial_dims: int, runs: Path) -> None:
        super().__init__(f"Adapts the {spatial_dims}D network to the studies, and reads no labels")
        self.folder, self.spatial_dims, self.runs = folder, spatial_dims, runs

    def config(self) -> dict[str, Any]:
        lengths = {"max_epochs": "auto", "steps_per_epoch": "auto"}
        return {"device": device_list(), "pretrained": True, **lengths, "polarity": POLARITY_MENU}

    def _fits(self, image: Path) -> bool:
        try:
            return len(read_shape(image)) == self.spatial_dims
        except InputError:
            return True  # training lists it as failed, with the cause

    def _overrides(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        studies = [Path(datastore.get_image_uri(name)) for name in sorted(datastore.list_images())]
        if not (images := list(filter(self._fits, studies))):
            raise InputError(f"none of the {len(studies)} studies is {self.spatial_dims}D; train the other model")
        pretrained = as_switch("pretrained", request.get("pretrained", True))
        overrides = _common_options(request) | {
            "dataset_dir": images,
            "start_from": self.folder / "models/model.pt" if pretrained else "none",
            "epochs": as_whole("max_epochs", request.get("max_epochs")),
            "steps_per_epoch": as_whole("steps_per_epoch", request.get("steps_per_epoch")),
        }
        return {name: value for name, value in overrides.items() if value is not None}

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, str]:
        with _refusing():
            overrides = self._overrides(request, datastore)
            self.runs.mkdir(parents=True, exist_ok=True)
            run = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self.runs))
            result = {"run": str(run)}
            try:
                bundle.run([str(self.folder / "configs/train.json")], overrides | {"output_dir": run})
            except InputError as error:
                if not (run / "model.pt").exists():
                    raise
                logger.warning("Trained without some studies: %s", error)
                result["warning"] = str(error)
            # One rename, so that a request meanwhile gets the old weights or the new ones.
            save_network(load_network(run / "model.pt"), self.folder / "models/model.pt")
        return result


class VesselflowApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.bundles = sorted(Path(app_dir, "model").glob("vesselflow_*"))
        super().__init__(app_dir, studies, conf, "vesselflow", "Vessel segmentation that needs no labels", __version__)

    def init_infers(self) -> dict[str, Segment]:
        return {folder.name: Segment(folder, self.conf) for folder in self.bundles}

    def init_trainers(self) -> dict[str, Train]:
        runs = Path(self.app_dir, "runs")
        return {f.name: Train(f, self._infers[f.name].dimension, runs / f.name) for f in self.bundles}
