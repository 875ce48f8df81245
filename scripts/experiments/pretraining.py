"""A pretext task in place of train.json's course and loss, so that it shares the network, images and schedule."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from scripts.experiments.pretext import PRETEXT_TASKS
from scripts.experiments.training import stage
from vesselflow import io
from vesselflow.training import Course
from vesselflow.training.lessons import Lesson

LEARNING_RATE = 0.003


def pretext_overrides(task: str, steps: int) -> dict[str, Any]:
    return {
        "start_from": "none",
        "plans#scratch": [stage(task, steps, LEARNING_RATE)],
        "course#_target_": f"{__name__}.PretextCourse",
        "course#task": task,
        "loss": {"_target_": f"{__name__}.PretextLoss"},
    }


class PretextCourse(Course):
    """Lessons whose `target` is what the task asks for, from colour pictures."""

    def __init__(self, task: str, **course: Any) -> None:
        super().__init__(**course)
        self.task = PRETEXT_TASKS[task]()

    @cached_property
    def pictures(self) -> Sequence[Tensor]:
        """The prepared image, then red, green and blue on its grid."""
        stacks = []
        for index, item in self.images.prepared(self.images.usable(), "label"):
            colour = torch.from_numpy(io.read(self.images.sources[index]).array) / 255
            colour = item["preparation"].to_working(colour, item["image"].shape[1:], torch.float32)
            stacks.append(torch.cat([item["image"].float(), colour.clamp(0, 1)]))
        return stacks

    def _crop(self, rng: np.random.Generator) -> Tensor:
        assert self.side is not None
        picture = self.pictures[int(rng.integers(len(self.pictures)))]
        top, left = rng.integers(np.subtract(picture.shape[1:], self.side) + 1)
        crop = picture[:, top : top + self.side, left : left + self.side].rot90(int(rng.integers(4)), (1, 2))
        return crop.flip(1) if rng.random() < 0.5 else crop

    def lesson(self, step: int) -> Lesson:
        rng = np.random.default_rng([self.seed, step])
        if isinstance(self.task, Randomizable):
            self.task.set_random_state(int(rng.integers(2**31)))
        image, target = map(torch.stack, zip(*(self.task(self._crop(rng)) for _ in range(self.batch_size))))
        everywhere, nothing = torch.ones_like(image), torch.empty(0)
        return Lesson(image, everywhere, target, everywhere, nothing, nothing)


class PretextLoss(nn.Module):
    """Regresses the target from the first channels of the fields' head. As with the flow, the mask's stays untaught."""

    def forward(self, prediction: tuple[Tensor, Tensor], lesson: Lesson) -> Tensor:
        error = mse_loss(prediction[1][:, : lesson.target.shape[1]], lesson.target)
        self.terms = {"pretext": error.detach()}
        return error
