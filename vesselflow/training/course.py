"""What the network is shown at each step.

A lesson depends only on the seed, the rank, the step and the round's teacher, so a resumed run goes on exactly as
the interrupted one would have.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from vesselflow.drawing import Studio
from vesselflow.errors import InputError
from vesselflow.flow import Vesselness
from vesselflow.io import check_memory
from vesselflow.networks import FlowUNet, freeze
from vesselflow.options import as_numbers, as_whole
from vesselflow.training.examples import Example
from vesselflow.training.images import TrainingImages
from vesselflow.training.lessons import Lesson, compose_lesson
from vesselflow.training.marks import MARKERS
from vesselflow.training.stages import Round, Stage, plan_rounds

RESTOCK = 100  # steps for which a studio's canvases last
REDRAW = 200  # steps for which a draw from the folder lasts, where no marking makes a new one costly
BYTES_PER_PIXEL = {2: 600, 3: 150}  # of a batch, with its gradients
BATCH = {2: (8, 96), 3: (4, 40)}  # crops, and their side


class Course:
    """The lessons of a run.

    Args:
        stages: the ways of teaching, in order.
        vesselness: V(p), for marking suspects.
        batch_size: crops in a step.
        patch_size: their side in working pixels, or "whole" for whole images.
        style: the `share`, `contrast` and `blur` of vessels, where they are not to be read off each image.
    """

    def __init__(
        self,
        images: TrainingImages,
        network: FlowUNet,
        stages: Sequence[Stage],
        vesselness: Vesselness,
        seed: Any = 0,
        batch_size: Any = None,
        patch_size: Any = None,
        style: Mapping[str, Any] | None = None,
    ) -> None:
        self.images, self.network, self.stages, self.vesselness = images, network, stages, vesselness
        self.seed = as_whole("seed", seed, least=0) or 0
        crops, side = BATCH[images.spatial_dims]
        self.batch_size = as_whole("batch_size", batch_size) or crops
        self.side = None if patch_size == "whole" else as_whole("patch_size", patch_size, least=16) or side
        given = {name: as_numbers(f"vessel_{name}", value, (1,)) for name, value in (style or {}).items()}
        self.style = {name: numbers[0] for name, numbers in given.items() if numbers}
        if self.style.get("share", 0) >= 1:
            raise InputError(f"vessel_share cannot be {self.style['share']:g}; give a fraction below 1")
        self.teacher = copy.deepcopy(network)
        self.rounds: list[Round] = []
        self.rank = 0
        self._drawn_at: int | None = None
        self._examples: list[Example] = []
        self._size: tuple[int, ...] = ()
        self._studio: Studio | None = None

    def plan(self, steps: int, rank: int) -> None:
        self.rounds, self.rank = plan_rounds(self.stages, steps), rank

    def round_at(self, step: int) -> Round:
        return next(part for part in self.rounds if step in part.steps)

    def _rng(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.rank, purpose, number])

    def _mark(self, current: Round, step: int) -> list[Example]:
        teacher, mark = freeze(self.teacher), MARKERS[current.stage.marks]
        marked = []
        for index, example in self.images.draw(self._rng(0, step)).items():
            example = mark(example, teacher, self.vesselness)
            marked.append(replace(example, style=replace(example.style, **self.style)))
            if current.stage.marks != "none":
                style = {f"vessel_{name}": round(value, 4) for name, value in asdict(marked[-1].style).items()}
                self.images.rows[self.images.sources[index].name] |= style  # type: ignore[arg-type]
        return marked

    def _crop_size(self) -> tuple[int, ...]:
        side = self.side or max(max(example.image.shape) for example in self._examples)
        size = (side + -side % self.network.multiple,) * self.network.spatial_dims
        try:
            check_memory(size, self.batch_size * BYTES_PER_PIXEL[len(size)])
        except InputError as error:
            raise InputError(
                f"{self.batch_size} crops of side {side} do not fit in memory; lower --patch_size or --batch_size"
            ) from error
        return size

    def lesson(self, step: int) -> Lesson:
        current = self.round_at(step)
        if step == current.steps.start:  # within a round, a checkpoint brings the teacher
            self.teacher.load_state_dict(self.network.state_dict())
            for buffer in self.teacher.buffers() if dist.is_initialized() else ():
                dist.broadcast(buffer, 0)  # each rank has its own batch statistics, and only the first's are stored
        since = step - current.steps.start
        drawn_at = step - (since % REDRAW if current.stage.marks == "none" else since)
        if drawn_at != self._drawn_at:
            self._examples, self._studio = [], None  # freed before their successors are made
            self._drawn_at, self._examples = drawn_at, self._mark(current, drawn_at)
            self._size = self._crop_size()
        size = self._size
        if current.stage.loss == "mask" and (self._studio is None or step % RESTOCK == 0):
            marked = current.stage.marks != "none"
            shares = [example.style.share for example in self._examples] if marked else None
            self._studio = Studio(self._rng(1, step // RESTOCK), size, shares)
        rng = self._rng(2, step)
        torch.manual_seed(int(rng.integers(1 << 62)))  # for the pixels that the flow's loss samples
        if self._studio is not None:
            self._studio.rng = rng
        return compose_lesson(rng, current.stage, self._examples, self._studio, self.batch_size, size)
