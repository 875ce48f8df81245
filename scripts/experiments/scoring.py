"""The product as an enhancer, and scores that are kept between runs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import vesselflow
from scripts.experiments.cases import Case, Dataset
from scripts.experiments.command import Row
from scripts.experiments.protocols import Result, Rule, standard_protocol
from scripts.experiments.runs import Runs
from scripts.experiments.training import Reader
from vesselflow.networks import load_network
from vesselflow.transforms.thresholding import SCORES

Scores = dict[str, list[Row]]  # For each threshold rule, a row for each case.
RULE_NAMES = {"own": "label-free", "fitted": "fitted", "best": "each case's best"}


def organ(region: np.ndarray | None) -> np.ndarray | None:
    """What a method is told of the region: a picture's field of view is for scoring only."""
    return region if region is not None and region.ndim == 3 else None


def enhance(
    weights: Path,
    method: str,
    float32: bool,
    image: np.ndarray,
    spacing: tuple[float, ...] | None,
    region: np.ndarray | None,
) -> tuple[np.ndarray, float]:
    """The map that the method cuts, and where the product cuts it."""
    result = vesselflow.segment(image, spacing, SCORES[method], weights, roi=organ(region), float32=float32)
    return getattr(result, SCORES[method]), result.choices["threshold"]


def product(weights: Path, float32: bool = False) -> partial[tuple[np.ndarray, float]]:
    return partial(enhance, weights, load_network(weights).get_method(), float32)


def rules_for(weights: Path, data: Dataset) -> Sequence[Rule]:
    """The mask is judged as it comes. V(p) also gets a threshold from labels, as in the paper."""
    if load_network(weights).get_method() == "mask":
        return ("own",)
    return ("fitted", "own") if data.has_training_labels else ("best",)


def rows_of(results: dict[Rule, Result]) -> Scores:
    return {rule: result.rows for rule, result in results.items()}


def score_weights(runs: Runs, data: Dataset, weights: Path, read: Reader = Case.read, float32: bool = False) -> Scores:
    """Under the standard protocol."""
    return runs.remember(
        f"{data.name}-standard" + "-float32" * float32,
        (data, weights),
        lambda: rows_of(standard_protocol(data, product(weights, float32), rules_for(weights, data), read=read)),
    )
