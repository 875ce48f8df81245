"""How long training takes: the parts of a step, and a whole default run."""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from ignite.engine import Events
from monai.engines import IterationEvents

from scripts.benchmark.meter import timed
from scripts.experiments.command import Row
from scripts.experiments.datasets import load
from scripts.experiments.training import read_config
from vesselflow import bundle
from vesselflow.inputs import sample_picture, sample_volume
from vesselflow.training import StagedTrainer

TARGET_SECONDS = {"cuda": {2: 60, 3: 120}, "cpu": {2: 360, 3: 1200}}
PARTS = ("drawing", "network", "loss", "optimizer")


class StepClock:
    """Shares the time of each step out among `PARTS`. `steps` has a list of them for each stage."""

    def __init__(self) -> None:
        self.steps: dict[str, list[dict[str, float]]] = defaultdict(list)

    def attach(self, trainer: StagedTrainer) -> None:
        self.device = trainer.state.device
        trainer.add_event_handler(Events.GET_BATCH_STARTED, self.start)
        trainer.add_event_handler(Events.GET_BATCH_COMPLETED, lambda: self.lap("drawing"))
        trainer.add_event_handler(IterationEvents.FORWARD_COMPLETED, lambda: self.lap("network"))
        trainer.add_event_handler(IterationEvents.LOSS_COMPLETED, self.follow_gradient)
        trainer.add_event_handler(IterationEvents.BACKWARD_COMPLETED, lambda: self.lap("network"))
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.stop)

    def start(self) -> None:
        self.parts, self.last = dict.fromkeys(PARTS, 0.0), time.perf_counter()

    def lap(self, part: str) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        now = time.perf_counter()
        self.parts[part] += now - self.last
        self.last = now

    def follow_gradient(self, trainer: StagedTrainer) -> None:
        """The way back belongs to the loss until the gradient reaches the network's outputs."""
        self.lap("loss")
        torch.autograd.graph.register_multi_grad_hook(
            trainer.state.output["pred"], lambda _: self.lap("loss"), mode="any"
        )

    def stop(self, trainer: StagedTrainer) -> None:
        self.lap("optimizer")
        self.steps[trainer.state.stage].append(self.parts)


def _images(dims: int, root: Path | None, scratch: Path) -> list[Path]:
    if root is None:
        return [sample_picture() if dims == 2 else sample_volume(scratch)]
    name = "DRIVE" if dims == 2 else "VascuSynth"
    return [case.image for case in load(name, root / name).train]


def step_parts(root: Path | None, scratch: Path, device: torch.device, steps: int) -> Iterator[Row]:
    """Mean milliseconds. A stage's first step, which reads and marks the images, is given apart."""
    plan = [part | {"steps": steps + 1, "rounds": 1} for part in read_config("train.json")["plans"]["scratch"]]
    for dims in (2, 3):
        clock = StepClock()
        course = {"start_from": "none", "plans#scratch": plan, "epochs": len(plan), "steps_per_epoch": steps + 1}
        inputs = {"dataset_dir": _images(dims, root, scratch), "device": str(device)}
        bundle.run(["train.json"], {**inputs, **course, "train#handlers": [clock]})
        for stage, (first, *rest) in clock.steps.items():
            means = {part: 1000 * fmean(step[part] for step in rest) for part in PARTS}
            yield {
                "stage": f"{dims}D, {stage}",
                **means,
                "loss and drawing cost less than the network": means["loss"] + means["drawing"] < means["network"],
                "first step": 1000 * sum(first.values()),
            }


def default_training(root: Path | None, scratch: Path, device: torch.device) -> Iterator[Row]:
    for dims in (2, 3):
        images, target = _images(dims, root, scratch), TARGET_SECONDS[device.type][dims]
        options = {"dataset_dir": images, "output_dir": scratch / f"default_{dims}d", "device": str(device)}
        seconds = timed(partial(bundle.run, ["train.json"], options)).seconds
        yield {"run": f"{dims}D", "images": len(images), "seconds": seconds, "target": target, "met": seconds <= target}
