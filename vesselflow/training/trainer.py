"""MONAI's trainer, taken through the stages of a course."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from torch import Tensor, nn

from vesselflow.devices import choose_device, process_group
from vesselflow.errors import InputError
from vesselflow.networks import FlowUNet
from vesselflow.networks.precision import channels_last, fast_dtype
from vesselflow.options import as_choice, as_numbers, as_switch, as_whole
from vesselflow.training.course import Course
from vesselflow.training.lessons import Lesson
from vesselflow.training.losses import StageLoss

EPOCH_LENGTH = 100
MAX_GRADIENT = 5.0  # the main axis of a nearly isotropic matrix has an unbounded gradient


class Heads(nn.Module):
    """The logit, and the fields on their own coarser grid: the losses need them at a few points only."""

    def __init__(self, network: FlowUNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network.features(image)
        return self.network.logit(features, image), self.network.field_head(features)


class MixedPrecisionInferer(Inferer):
    """Runs the network in bfloat16 where the hardware has it, and leaves the losses in float32.

    MONAI's own `amp` is for CUDA alone, and would take the template's sampling positions down with it.
    """

    def __init__(self, amp: Any = True) -> None:
        self.amp = as_switch("amp", amp)

    def __call__(self, inputs: Tensor, network: Callable, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        reduced = self.amp and fast_dtype(inputs.device) == torch.bfloat16
        # Where the coarsest level is only two slices deep, oneDNN's bfloat16 weight gradients are garbage.
        reduced &= inputs.ndim == 4 or inputs.shape[2] > 16
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=reduced):
            outputs = network(inputs)
        return tuple(output.float() for output in outputs)


def _to_device(lesson: Lesson, device: torch.device, *_: Any) -> tuple[Tensor, Lesson]:
    lesson = lesson.to(device)
    return lesson.image, lesson


class StagedTrainer(SupervisedTrainer):
    """Shares `max_epochs` out among the course's stages. By default each stage gets its own number of steps.

    Args:
        optimizer: makes the optimizer for some parameters.
        learning_rate: in place of every stage's own.
        schedule: "cosine" warms up and decays in each round; "constant" does neither.
        backend: that joins the processes under torchrun.
    """

    def __init__(
        self,
        course: Course,
        optimizer: Callable[..., torch.optim.Optimizer],
        loss_function: StageLoss,
        inferer: Inferer,
        device: Any = None,
        max_epochs: Any = None,
        epoch_length: Any = None,
        learning_rate: Any = None,
        schedule: str = "cosine",
        backend: str = "gloo",
        train_handlers: Sequence | None = None,
    ) -> None:
        device, network = choose_device(device), course.network
        network.to(device, memory_format=channels_last(network.spatial_dims))  # type: ignore[call-overload]
        course.teacher.to(device)
        self.course, self.stage_loss = course, loss_function.to(device)
        self.learning_rate = (as_numbers("learning_rate", learning_rate, (1,)) or [None])[0]
        self.constant = as_choice("schedule", schedule, ("cosine", "constant")) == "constant"
        epoch_length = as_whole("steps_per_epoch", epoch_length) or EPOCH_LENGTH
        epochs = as_whole("epochs", max_epochs) or math.ceil(sum(s.steps for s in course.stages) / epoch_length)
        self.backend = backend
        self.norms = [part for part in network.modules() if isinstance(part, nn.BatchNorm2d | nn.BatchNorm3d)]
        self.resources = ExitStack()  # what handlers hold open, however the run ends
        self.steps = epochs * epoch_length
        super().__init__(
            device,
            epochs,
            self._lessons(),
            Heads(network),
            optimizer(network.parameters()),
            loss_function,
            epoch_length=epoch_length,
            prepare_batch=_to_device,
            inferer=inferer,
            train_handlers=train_handlers,
            decollate=False,
            optim_set_to_none=True,
        )
        self.logger.setLevel(logging.CRITICAL)  # errors reach the user once, from the command
        self.add_event_handler(Events.ITERATION_STARTED, self._follow_stage)
        self.add_event_handler(IterationEvents.LOSS_COMPLETED, self._check_loss)
        self.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self._check_gradient)

    def _lessons(self) -> Iterator[Lesson]:
        while True:
            yield self.course.lesson(self.state.iteration)

    def _follow_stage(self) -> None:
        step = self.state.iteration - 1
        current = self.course.round_at(step)
        self.state.stage, self.stage_loss.kind = current.stage.name, current.stage.loss
        peak = self.learning_rate or current.stage.learning_rate
        pace = 1.0 if self.constant else current.pace(step)
        for group in self.optimizer.param_groups:
            group["lr"] = peak * pace
        # As the weights settle, batch norm averages over more batches: the last few alone would shift the masks.
        for norm in self.norms:
            norm.momentum = 0.01 + 0.09 * pace

    def _require_finite(self, value: Tensor) -> None:
        if not value.isfinite():
            raise InputError(
                f"the loss is not finite at step {self.state.iteration}; the weights of the last whole epoch, if "
                "there was one, are in the run's latest.pt; try a lower learning rate"
            )

    def _check_loss(self) -> None:
        """Before the backward pass, which crashes the process if the template was sampled at NaN.

        Batch norm can turn an overflow into zeros, and so into a finite loss; its statistics show it.
        """
        variances = [value for name, value in self.network.named_buffers() if name.endswith("running_var")]
        sizes = [part.detach().norm() for part in (*self.state.output["pred"], torch.cat(variances))]
        self._require_finite(sum(sizes, self.state.output["loss"].detach()))

    def _check_gradient(self) -> None:
        """Gradients are shared, so no rank touches its weights if any has met a fault."""
        self._require_finite(nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT, foreach=True))

    def run(self) -> None:  # type: ignore[override]
        with process_group(self.backend) as (rank, ranks), self.resources:
            self.state.rank, self.state.ranks = rank, ranks
            self.course.plan(self.steps, rank)
            if dist.is_initialized():  # each stage leaves one head unused
                self.network = nn.parallel.DistributedDataParallel(self.network, find_unused_parameters=True)
            super().run()
