"""Two ways of scoring an enhancer on a data set: the standard one, and the paper's.

Each returns a `Result` for every threshold rule asked for, from one run of the enhancer per test case:

- "fitted": one threshold, chosen on the labels of `Dataset.fitting`;
- "own": the threshold that the enhancer gave for that case, for which no label is used;
- "best": each test case's best threshold, which is an upper bound.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
from scipy import ndimage
from skimage.transform import resize

from scripts.experiments import vessel12
from scripts.experiments.cases import Case, Dataset, Sample
from vesselflow.errors import InputError
from vesselflow.evaluation import accuracy, auc, best_threshold, dice, local_accuracy, mean_row, score_case

# From (image, spacing, region) to a score map on the image's grid, or to (score map, its own threshold).
Enhancer = Callable[[np.ndarray, tuple[float, ...] | None, np.ndarray | None], np.ndarray | tuple[np.ndarray, float]]
Rule = Literal["fitted", "own", "best"]

PAPER_DATASETS = ("DRIVE", "STARE", "HRF", "RITE", "TubeTK", "VESSEL12")
_PAPER_SHAPE = (512, 512)
_PAPER_EROSION = np.ones((7, 7), bool)


@dataclass
class Result:
    """`rows` have `case`, `threshold` and the metrics. `saw_test_labels` tells whether those set the threshold."""

    saw_test_labels: bool
    rows: list[dict[str, Any]] = field(default_factory=list)

    @property
    def mean(self) -> dict[str, float | None]:
        return mean_row(self.rows)


@dataclass(frozen=True)
class _Scored:
    """What is left to threshold of one case: whole maps, or their values at the annotated points."""

    name: str
    score: np.ndarray
    own_threshold: float | None
    truth: np.ndarray
    region: np.ndarray | None = None

    def best_threshold(self) -> float:
        return best_threshold([(self.score, self.truth, self.region)])

    def metrics(self, threshold: float, brief: bool) -> dict[str, float | None]:
        mask = self.score > threshold
        if self.score.ndim == 1:
            return vessel12.score_points(mask, self.truth, self.score)
        if brief:
            cut = {
                metric.__name__: metric(mask, self.truth, self.region) for metric in (accuracy, local_accuracy, dice)
            }
            return {"auc": auc(self.score, self.truth, self.region), **cut}
        return {**score_case(mask, self.truth, self.score, self.region), "marked": np.count_nonzero(mask) / mask.size}


def standard_protocol(
    data: Dataset,
    enhancer: Enhancer,
    rules: Sequence[Rule] = ("fitted",),
    read: Callable[[Case], Sample] = Case.read,
    brief: bool = False,
) -> dict[Rule, Result]:
    """Native size, inside the region, first observer. The fitted threshold has the best mean Dice.

    `read` may keep the cases in memory. `brief` keeps to the paper's metrics, which spares the slow clDice.
    """

    def run(cases: Iterable[Case]) -> Iterator[_Scored]:
        return (_enhance(case, read(case), enhancer) for case in cases)

    fitted = None
    if "fitted" in rules:
        fitted = best_threshold((scored.score, scored.truth, scored.region) for scored in run(data.fitting))
    return _tabulate(run(data.test), rules, fitted, not data.has_training_labels, brief)


def paper_protocol(
    data: Dataset,
    enhancer: Enhancer,
    rules: Sequence[Rule] = ("fitted",),
    drive: Dataset | None = None,
    read: Callable[[str, Case], Sample] | None = None,
    brief: bool = False,
) -> dict[Rule, Result]:
    """Scores `paper_sample`s over the whole grid. The fitted threshold is the mean of the fitting cases' best ones.

    STARE and HRF are tested whole. STARE takes its threshold from the training half of `drive`. HRF, TubeTK and
    VESSEL12 have no labels but those that they are tested on, so theirs is fitted on those. `read` stands in for
    `paper_sample`, and `brief` is as in `standard_protocol`.
    """

    def run(dataset: Dataset, cases: Iterable[Case]) -> Iterator[_Scored]:
        return (_enhance(case, (read or paper_sample)(dataset.name, case), enhancer, blank=True) for case in cases)

    data = paper_split(data)
    test: Iterable[_Scored] = run(data, data.test)
    if "fitted" not in rules:
        return _tabulate(test, rules, None, False, brief)
    source = drive if data.name == "STARE" else data
    if source is None:
        raise InputError("The paper's protocol fits STARE's threshold on DRIVE; give DRIVE as well.")
    fitting: Iterable[_Scored] = run(source, source.fitting)
    if not source.has_training_labels and data.name != "TubeTK":  # TubeTK's 42 volumes are too large to keep.
        fitting = test = list(test)
    fitted = fmean(scored.best_threshold() for scored in fitting)
    return _tabulate(test, rules, fitted, not source.has_training_labels, brief)


def paper_split(data: Dataset) -> Dataset:
    """The set as the paper divides it."""
    if data.name not in PAPER_DATASETS:
        raise InputError(f"The paper has no protocol for {data.name}; choose from {', '.join(PAPER_DATASETS)}.")
    return Dataset.unsplit(data.name, data.train + data.test) if data.name in ("STARE", "HRF") else data


def paper_sample(name: str, case: Case) -> Sample:
    """A case of the set `name` as the paper presents it to a method, for training as well as for testing."""
    sample = case.read()
    if name == "VESSEL12":
        assert sample.region is not None
        return replace(sample, image=vessel12.clip_to_lungs(sample.image, sample.region))
    if name == "TubeTK":
        without_corners = ndimage.generate_binary_structure(3, 2)
        return replace(
            sample, truth=None if sample.truth is None else ndimage.binary_dilation(sample.truth, without_corners)
        )
    green = sample.image[..., 1].astype(np.float32)
    shape = tuple(size // 4 for size in green.shape) if name == "HRF" else _PAPER_SHAPE
    # Nearest neighbours keep the masks' share of thin vessels, which smoothing and cutting would lower.
    truth, region = (None if mask is None else resize(mask, shape, order=0) for mask in (sample.truth, sample.region))
    return Sample(resize(green, shape, order=1, anti_aliasing=True), None, truth, region)


def _enhance(case: Case, sample: Sample, enhancer: Enhancer, blank: bool = False) -> _Scored:
    """With `blank`, the score is blanked outside the region, and all of the grid then counts."""
    points = vessel12.read_points(case.points, sample.image.shape) if case.points else None
    output = enhancer(sample.image, sample.spacing, sample.region)
    score, own_threshold = output if isinstance(output, tuple) else (output, None)
    shape = sample.image.shape if sample.truth is None else sample.truth.shape
    if score.shape != shape:
        raise InputError(f"{case.image}: its score map has shape {score.shape}; return one of {shape}.")
    region = sample.region
    if blank and region is not None:
        kept = ndimage.binary_erosion(region, _PAPER_EROSION, border_value=1) if region.ndim == 2 else region
        score, region = np.where(kept, score, min(0, score.min())), None
    if points:
        return _Scored(case.name, points.sample(score), own_threshold, points.vessel)
    assert sample.truth is not None
    return _Scored(case.name, score, own_threshold, sample.truth, region)


def _tabulate(
    test: Iterable[_Scored], rules: Sequence[Rule], fitted: float | None, fitted_on_test: bool, brief: bool
) -> dict[Rule, Result]:
    results = {rule: Result({"fitted": fitted_on_test, "own": False, "best": True}[rule]) for rule in rules}
    for scored in test:
        for rule, result in results.items():
            threshold = (
                fitted if rule == "fitted" else scored.own_threshold if rule == "own" else scored.best_threshold()
            )
            if threshold is None:
                raise InputError(f"{scored.name}: the enhancer gave no threshold of its own; use the 'fitted' rule.")
            result.rows.append({"case": scored.name, "threshold": threshold, **scored.metrics(threshold, brief)})
    return results
