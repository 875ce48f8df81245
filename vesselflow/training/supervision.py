"""The two uses of manual labels: fitting the threshold, and choosing the best epoch of a fine-tuning."""

import itertools
import logging
from typing import Any

import numpy as np
import torch
from ignite.engine import Events

from vesselflow.errors import InputError
from vesselflow.evaluation import DiceCurve, dice
from vesselflow.inference.prediction import predict
from vesselflow.io import write_table
from vesselflow.networks import freeze
from vesselflow.options import as_path
from vesselflow.training.examples import Example
from vesselflow.training.images import TrainingImages
from vesselflow.training.trainer import StagedTrainer
from vesselflow.transforms.thresholding import SCORES

logger = logging.getLogger(__name__)

MOST_HELD_OUT = 16


class FitThreshold:
    """Stores with the weights the threshold of best mean Dice on the images' `threshold_labels`, if they have any."""

    def __call__(self, trainer: StagedTrainer) -> None:
        course, curve = trainer.course, DiceCurve()
        if "threshold_label" not in course.images.partners:
            return
        network = freeze(course.network)
        name = SCORES[network.get_method()]
        for _, item in course.images.prepared(course.images.usable(), "threshold_label"):
            preparation = item["preparation"]
            score = preparation.restore_score(name, predict(network, item["image"], [name], course.vesselness)[name])[0]
            region = None if preparation.region is None else preparation.region.numpy()
            curve.add(score.numpy(), item["truth"], region)
        threshold, best = curve.best()
        course.network.fitted_threshold.fill_(threshold)
        logger.info("The fitted threshold is %.4g, with a mean Dice of %.3f on the training labels", threshold, best)


class KeepBest:
    """Scores held-out images after each epoch, into validation.csv, and ends the run with the best epoch's weights.

    Args:
        validation: labelled images to score on. By default every fifth training image is held out, or the last one;
            a single image has to serve for both.
    """

    def __init__(self, output_dir: Any, validation: TrainingImages | None = None) -> None:
        self.table, self.validation = as_path(output_dir) / "validation.csv", validation
        self.rows: list[dict[str, float]] = []
        self.best: dict[str, torch.Tensor] = {}
        self._examples: list[Example] = []

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.best = state["rows"], state["best"]

    def attach(self, trainer: StagedTrainer) -> None:
        trainer.add_event_handler(Events.STARTED, self.hold_out)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.validate)
        trainer.add_event_handler(Events.COMPLETED, lambda: trainer.course.network.load_state_dict(self.best))

    def hold_out(self, trainer: StagedTrainer) -> None:
        images = trainer.course.images if self.validation is None else self.validation
        if "label" not in images.partners:
            raise InputError("fine-tuning needs labels; give them with --label_dir")
        order, count = images.usable(), None
        if self.validation is None:  # the others stand in for those that cannot be read
            order, count = list(dict.fromkeys(order[::-5] + order)), min(len(order[::-5]), MOST_HELD_OUT)
        chosen = dict(itertools.islice(images.examples(order, np.random.default_rng(0)), count))
        self._examples = list(chosen.values())
        if self.validation is None:
            others = [index for index in images.usable() if index not in chosen]
            if next(images.examples(others, np.random.default_rng(0)), None):
                images.held_out = set(chosen)

    def validate(self, trainer: StagedTrainer) -> None:
        network, scores = freeze(trainer.course.network), []
        for example in self._examples:
            assert example.target is not None
            mask = predict(network, example.image[None], ["probability"])["probability"][0] > 0.5
            scores.append(dice(*(m[example.region].numpy() for m in (mask, example.target > 0.5))))
        score = trainer.state.metrics["validation_dice"] = float(np.mean(scores))
        if all(score > row["dice"] for row in self.rows):
            self.best = {name: value.clone() for name, value in trainer.course.network.state_dict().items()}
        self.rows.append({"step": trainer.state.iteration, "dice": score})
        if trainer.state.rank == 0:
            write_table(self.table, self.rows)
