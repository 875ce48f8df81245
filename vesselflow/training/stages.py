"""The stages of a training run, and which of them a step falls in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

WARM_UP = 0.08  # share of a round


@dataclass(frozen=True)
class Stage:
    """One way of teaching the network.

    Args:
        name: for the log.
        steps: by default. A run of another length keeps the stages' proportions.
        learning_rate: the peak of each round.
        loss: "flow" for Eq. 4; "mask" for the mask and the fields of drawn tubes; "labels" for the mask alone, on
            real crops that are only flipped and turned.
        marks: what the network marks in the real images before each round: "suspects", "vessels", "first vessels"
            if it has learnt only drawn ones, or "none".
        rounds: how often the images are drawn from the folder and marked anew.
        drawn: share of the crops that get drawn tubes on top.
        invented: share of the crops that are drawn altogether. The rest are real crops.
    """

    name: str
    steps: int
    learning_rate: float
    loss: str = "mask"
    marks: str = "none"
    rounds: int = 1
    drawn: float = 0.0
    invented: float = 0.0


@dataclass(frozen=True)
class Round:
    number: int
    stage: Stage
    steps: range

    def pace(self, step: int) -> float:
        """The share of the peak learning rate."""
        done = (step - self.steps.start + 0.5) / len(self.steps)
        return min(1.0, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2


def plan_rounds(stages: Sequence[Stage], steps: int) -> list[Round]:
    """Share out the steps, so that a run of any length passes through every stage."""
    parts = [stage for stage in stages for _ in range(stage.rounds)]
    total, done, rounds = sum(stage.steps for stage in stages), 0.0, []
    for number, stage in enumerate(parts):
        start, done = round(steps * done / total), done + stage.steps / stage.rounds
        rounds.append(Round(number, stage, range(start, round(steps * done / total))))
    return rounds
