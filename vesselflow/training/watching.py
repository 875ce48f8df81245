"""The progress bar, and TensorBoard's curves and pictures of the flow."""

import sys
from collections import defaultdict
from typing import Any

import torch
from ignite.engine import Events
from torch import Tensor
from tqdm import tqdm

from vesselflow.flow import RADIUS_RANGE, Vesselness
from vesselflow.inference.prediction import predict
from vesselflow.networks import FlowUNet, freeze
from vesselflow.options import as_path
from vesselflow.training.trainer import StagedTrainer


def flow_picture(network: FlowUNet, image: Tensor, vesselness: Vesselness) -> Tensor:
    """(3, H, 5 W) of a prepared (1, *spatial) crop: itself, V(p), the direction as colour, the radius, the mask.

    A volume is shown where V(p) is greatest along its first axis.
    """
    maps = predict(network, image, ["vesselness", "direction", "radius", "probability"], vesselness)
    maps = {name: values.float() for name, values in maps.items()} | {"image": image}
    if image.ndim == 4:
        depth = maps["vesselness"].argmax(1, keepdim=True)
        maps = {name: values.take_along_dim(depth, 1)[:, 0] for name, values in maps.items()}
    strength = (maps["vesselness"] / maps["vesselness"].max().clamp(min=1e-6)).sqrt()
    direction = maps["direction"]
    if len(direction) == 2:  # the axis's components along three lines, 60 degrees apart
        direction = torch.tensordot(direction.new_tensor([[0, 1], [0.87, 0.5], [0.87, -0.5]]), direction, 1)
    grey = (maps["image"] - image.min()) / (image.max() - image.min()).clamp(min=1e-6)
    radius = (maps["radius"] / RADIUS_RANGE[1]).sqrt() * (strength > 0.3)
    mask = maps["probability"] * (network.get_method() == "mask")
    panels = (grey, strength, direction.square() * strength, radius, mask)
    return torch.cat([panel.expand(3, -1, -1) for panel in panels], 2).clamp(0, 1)


class Watcher:
    """One bar for the whole run; after each epoch, the mean of each term of the loss and a picture."""

    def __init__(self, output_dir: Any) -> None:
        self.folder = as_path(output_dir) / "tensorboard"
        self.terms: dict[str, list[Tensor]] = defaultdict(list)

    def attach(self, trainer: StagedTrainer) -> None:
        trainer.add_event_handler(Events.STARTED, self.open)

    def open(self, trainer: StagedTrainer) -> None:
        if trainer.state.rank or trainer.state.iteration == trainer.steps:
            return
        from torch.utils.tensorboard import SummaryWriter

        done, quiet = trainer.state.iteration, 0.2 if sys.stderr.isatty() else 15
        self.writer = SummaryWriter(str(self.folder), purge_step=done + 1)
        self.bar = tqdm(total=trainer.steps, initial=done, unit="step", mininterval=quiet, maxinterval=2 * quiet)
        trainer.resources.callback(self.writer.close)
        trainer.resources.callback(self.bar.close)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.log)

    def step(self, trainer: StagedTrainer) -> None:
        for name, value in trainer.stage_loss.terms.items():
            self.terms[name].append(value)
        self.bar.set_description(trainer.state.stage, refresh=False)
        self.bar.update()

    def log(self, trainer: StagedTrainer) -> None:
        step, course = trainer.state.iteration, trainer.course
        means = {name: float(torch.stack(values).mean()) for name, values in self.terms.items()}
        self.terms.clear()
        self.bar.set_postfix(means | trainer.state.metrics, refresh=False)
        for name, value in ({f"loss/{term}": mean for term, mean in means.items()} | trainer.state.metrics).items():
            self.writer.add_scalar(name, value, step)
        picture = flow_picture(freeze(course.network), trainer.state.output["image"][-1], course.vesselness)
        self.writer.add_image("flow", picture, step)
        self.writer.flush()
        if step == trainer.steps:  # before the run's last words
            self.bar.close()
