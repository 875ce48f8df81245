"""The paper's third experiment (Figure 2c): segmentation around bifurcations, with and without Eq. 3 and Eq. 2.

    python -m scripts.experiments.bifurcations DATA_ROOT

DATA_ROOT holds DRIVE and DRIVE_junctions, and VascuSynth to train the 3D flow. Thresholds are fitted on the whole field
of view of DRIVE's training half, and the test half is scored inside boxes around its marked bifurcations.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch
from scipy import ndimage

from scripts.experiments.baselines import RIDGE_FILTERS, Baselines
from scripts.experiments.cases import Case, Sample
from scripts.experiments.command import Row, exit_briefly, experiment_parser, over_seeds, positive, report
from scripts.experiments.datasets import read_junctions
from scripts.experiments.junctions import junction_errors
from scripts.experiments.protocols import Enhancer, Rule, standard_protocol
from scripts.experiments.runs import Runs, shipped_weights
from scripts.experiments.scoring import product
from vesselflow.flow import TubeTemplate, Vesselness
from vesselflow.inference.prediction import predict
from vesselflow.networks import freeze, load_network
from vesselflow.preparation import prepare

FULL = "flow"
# For each arm: its overrides for training, and Eq. 3's share of V(p) if that is not the default.
ARMS: dict[str, tuple[dict[str, float], float | None]] = {
    FULL: ({}, None),
    "flow without Eq. 3": ({"bifurcation_weight": 0}, 0.0),
    "flow with Eq. 3 in V(p) only": ({"bifurcation_weight": 0}, None),
    "flow without Eq. 2": ({"continuity_weight": 0}, None),
}
TARGET_DEGREES = 20


def boxes(points: np.ndarray, shape: Sequence[int], reach: int) -> np.ndarray:
    """The union of the squares that reach `reach` pixels to each side of the (N, 2) points."""
    marked = np.zeros(shape, bool)
    marked[tuple(points.T)] = True
    return ndimage.maximum_filter(marked, 2 * reach + 1)


def flow_enhancer(weights: Path, branch_share: float | None) -> Enhancer:
    """The product's V(p) of a colour picture, with a choice that only its configs offer."""
    network, vesselness = freeze(load_network(weights)), Vesselness(TubeTemplate(2), branch_share)

    def enhance(image: np.ndarray, *_: object) -> np.ndarray:
        working, record = prepare(torch.from_numpy(image).movedim(-1, 0))
        score = predict(network, working, ["vesselness"], vesselness)["vesselness"]
        return record.restore_score("vesselness", score)[0].numpy()

    return enhance


class BoxScorer:
    """Scores enhancers in the boxes of DRIVE's test half."""

    def __init__(self, runs: Runs, reach: int) -> None:
        self.runs, self.reach, self.data = runs, reach, runs.load("DRIVE")
        self.points = {case: read_junctions(runs.root / "DRIVE_junctions", case)[0] for case in self.data.test}
        self.read = cache(self._read)

    def _read(self, case: Case) -> Sample:
        sample = case.read()
        if case not in self.points:
            return sample
        assert sample.region is not None
        return replace(sample, region=sample.region & boxes(self.points[case], sample.region.shape, self.reach))

    def __call__(self, method: object, enhancer: Enhancer, rule: Rule = "fitted") -> Row:
        return self.runs.remember(
            "DRIVE-boxes",
            (self.data, self.reach, method, rule),
            lambda: standard_protocol(self.data, enhancer, [rule], self.read, brief=True)[rule].mean,
        )


def box_row(method: str, means: Sequence[Row]) -> Row:
    accuracy, dice = ([mean[metric] for mean in means] for metric in ("accuracy", "dice"))
    return {"method": method, **over_seeds("accuracy", accuracy), **over_seeds("Dice", dice)}


def gains(scores: Mapping[str, Sequence[Row]]) -> Iterator[Row]:
    """What each term adds to the accuracy, against the wider of the two arms' ranges over the seeds."""
    accuracy = {arm: [mean["accuracy"] for mean in means] for arm, means in scores.items()}
    for arm in [arm for arm in accuracy if arm != FULL]:
        gain = fmean(accuracy[FULL]) - fmean(accuracy[arm])
        spread = float(max(np.ptp(accuracy[FULL]), np.ptp(accuracy[arm]))) if len(accuracy[arm]) > 1 else None
        beyond = None if spread is None else gain > spread
        yield {"against": arm, "gain in accuracy": gain, "seeds' range": spread, "gain exceeds it": beyond}


def angle_row(runs: Runs, name: str, dims: int, weights: Sequence[Path], count: int) -> Row:
    def errors(path: Path) -> list[dict[str, float]]:
        return list(junction_errors(path, dims, count))

    rows = [row for path in weights for row in runs.remember("junctions", (path, count), partial(errors, path))]
    means = {angle: fmean(row[angle] for row in rows) for angle in rows[0]}
    branches = [row["b1, b2 to the arms"] for row in rows]
    verdict = {
        "median for b1, b2": median(branches),
        f"mean within {TARGET_DEGREES}": fmean(branches) <= TARGET_DEGREES,
    }
    return {"weights": f"{dims}D, {name}", **means, **verdict}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = experiment_parser(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--reach", type=positive, default=10, help="pixels from a bifurcation to its box's sides")
    parser.add_argument("--filters", nargs="*", choices=RIDGE_FILTERS, default=RIDGE_FILTERS)
    parser.add_argument("--choose-on", type=positive, default=3, metavar="N", help="cases that choose the scales")
    parser.add_argument("--dims", nargs="+", type=int, choices=(2, 3), default=[2, 3], help="of the drawn junctions")
    parser.add_argument("--junctions", type=positive, default=50, help="drawn in each dimension")
    options = parser.parse_args(arguments)
    runs = Runs.from_options(options)
    score, baselines = BoxScorer(runs, options.reach), Baselines(runs, options.choose_on)
    volumes = runs.load("VascuSynth") if 3 in options.dims else None

    flows = {arm: [runs.weights(score.data, "flow", seed, **ARMS[arm][0]) for seed in options.seeds] for arm in ARMS}
    scores = {
        arm: [score((path, share), flow_enhancer(path, share)) for path in flows[arm]]
        for arm, (_, share) in ARMS.items()
    }
    rows = [box_row(arm, means) for arm, means in scores.items()]
    rows.append(box_row("shipped mask, label-free", [score(shipped_weights(2), product(shipped_weights(2)), "own")]))
    for name in options.filters:
        scales = baselines.scales(name, score.data.fitting, score.read, "standard")
        rows.append(box_row(name, [score((name, scales), baselines.enhancer(name, scales))]))
    side = 2 * options.reach + 1
    title = f"In boxes of {side} x {side} around DRIVE's bifurcations, seeds {options.seeds}"
    report(title, rows, runs.table("bifurcations_boxes.csv"), digits=4)
    report("What the terms add", list(gains(scores)), runs.table("bifurcations_gains.csv"), digits=4)

    in_2d = {arm: flows[arm] for arm in (FULL, "flow without Eq. 3")}
    entrants = {2: in_2d, 3: {FULL: [runs.weights(volumes, "flow", options.seeds[0])]} if volumes else {}}
    angles = [
        angle_row(runs, name, dims, weights, options.junctions)
        for dims in options.dims
        for name, weights in {**entrants[dims], "shipped": [shipped_weights(dims)]}.items()
    ]
    title = f"Mean angles at {options.junctions} drawn junctions, in degrees"
    report(title, angles, runs.table("bifurcations_angles.csv"), digits=1)


if __name__ == "__main__":
    exit_briefly(main)
