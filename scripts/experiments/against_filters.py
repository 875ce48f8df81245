"""The paper's first experiment (Tables 1 and 2): the flow and the default method against unsupervised filters.

    python -m scripts.experiments.against_filters DATA_ROOT [--sets DRIVE ...] [--tubetk FOLDER] [--vessel12 FOLDER]

Both networks train on the set's unlabelled training images at their native size, once for both protocols. The default
method is judged at its own threshold, with no labels. The filters get the product's preparation, and their scales and
threshold from the labels of the fitting cases; a 3D set without a split lets them choose both for each volume.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from scripts.experiments.baselines import RIDGE_FILTERS, Baselines
from scripts.experiments.cases import Case, Dataset
from scripts.experiments.command import Row, exit_briefly, experiment_parser, positive, report
from scripts.experiments.filters import FILTERS
from scripts.experiments.protocols import Enhancer, Rule, paper_protocol, paper_sample, paper_split, standard_protocol
from scripts.experiments.published import published
from scripts.experiments.runs import Runs
from scripts.experiments.scoring import RULE_NAMES, Scores, product, rows_of, score_weights
from vesselflow.errors import InputError
from vesselflow.evaluation import mean_row

PICTURES, VOLUMES = ("DRIVE", "RITE", "STARE", "HRF"), ("VascuSynth", "vesselNN", "IRCADb")
PROTOCOLS = {"standard": "Standard protocol", "paper": "The paper's protocol"}
HEADINGS = {"auc": "AUC", "accuracy": "Acc", "local_accuracy": "LAcc", "dice": "Dice"}
POINT_HEADINGS = {"auc": "AUC", "accuracy": "Acc", "sensitivity": "Sens", "specificity": "Spec"}
AUC_SLACK = 0.01


class Contest:
    """One set under one protocol."""

    def __init__(self, runs: Runs, baselines: Baselines, data: Dataset, protocol: str) -> None:
        self.runs, self.baselines, self.data, self.protocol = runs, baselines, data, protocol
        fits_memory = data.name in PICTURES + VOLUMES
        self.read: Callable = paper_sample if protocol == "paper" else Case.read
        self.read = cache(self.read) if fits_memory else self.read
        self.drive = runs.load("DRIVE") if (data.name, protocol) == ("STARE", "paper") else None

    def _score(self, data: Dataset, method: object, enhancer: Enhancer, rule: Rule) -> Scores:
        def compute() -> Scores:
            if self.protocol == "paper":
                return rows_of(paper_protocol(data, enhancer, [rule], self.drive, self.read, brief=True))
            return rows_of(standard_protocol(data, enhancer, [rule], self.read, brief=True))

        return self.runs.remember(f"{data.name}-{self.protocol}", (data, self.drive, method, rule), compute)

    def _filter(self, name: str, data: Dataset, rule: Rule) -> list[Row]:
        source, read = data, self.read
        if self.protocol == "paper":
            source = self.drive or paper_split(data)
            read = partial(self.read, source.name)
        scales = self.baselines.scales(name, source.fitting, read, self.protocol)
        scores = self._score(data, (name, scales), self.baselines.enhancer(name, scales), rule)
        span = f"{scales[0]:g} to {scales[-1]:g}" if name in RIDGE_FILTERS else None
        return [row | {"scales": span} for row in scores[rule]]

    def _network(self, way: str, rule: Rule) -> list[Row]:
        weights = self.runs.weights(self.data, way)
        if self.protocol == "standard":
            return score_weights(self.runs, self.data, weights, self.read)[rule]
        return self._score(self.data, weights, product(weights), rule)[rule]

    def _row(self, method: str, rule: Rule, cases: Sequence[Row]) -> Row:
        headings = POINT_HEADINGS if self.data.test[0].points else HEADINGS
        printed = published(self.data.name, method) if self.protocol == "paper" else {}
        means, spans = mean_row(cases), dict.fromkeys(case["scales"] for case in cases if case.get("scales"))
        row: Row = {"method": method, "scales": "; ".join(spans) or None, "threshold": RULE_NAMES[rule]}
        row |= {heading: means[metric] for metric, heading in headings.items()}
        if self.data.name in VOLUMES and len(cases) > 1:
            row["Dice of each"] = "; ".join(f"{case['dice']:.3f}" for case in cases)
        return row | {f"paper's {heading}": printed.get(metric) for metric, heading in headings.items()}

    def rows(self, methods: Sequence[str], default_way: str) -> Iterator[Row]:
        data, unsplit = self.data, self.data.name in VOLUMES
        parts = [Dataset.unsplit(data.name, [case]) for case in data.test] if unsplit else [data]
        for method in methods:
            rule: Rule = "own" if method == "default" else "best" if unsplit else "fitted"
            if method not in FILTERS:
                yield self._row(method, rule, self._network(default_way if method == "default" else method, rule))
            elif method != "intensity" or data.spatial_dims == 3:
                yield self._row(method, rule, [row for part in parts for row in self._filter(method, part, rule)])


def verdicts(name: str, protocol: str, rows: Sequence[Row]) -> Iterator[Row]:
    """Each target that the rows allow to judge."""

    def verdict(claim: str, ours: float, needed: float, met: bool) -> Row:
        return {"set": name, "protocol": protocol, "target": claim, "ours": ours, "against": needed, "met": met}

    by_method, metric = {row["method"]: row for row in rows}, "Dice" if "Dice" in rows[0] else "AUC"
    if (flow := by_method.get("flow")) and protocol == "paper" and name in PICTURES:
        dice, auc = flow["paper's Dice"], flow["paper's AUC"]
        yield verdict("the flow reaches the paper's Dice", flow["Dice"], dice, flow["Dice"] >= dice)
        yield verdict(f"the flow is within {AUC_SLACK} of its AUC", flow["AUC"], auc, flow["AUC"] >= auc - AUC_SLACK)
    if "default" in by_method and (filters := [row for row in rows if row["method"] in FILTERS]):
        ours, best = by_method["default"][metric], max(filters, key=lambda row: row[metric])
        claim = f"the default's {metric} beats the best filter's ({best['method']})"
        yield verdict(claim, ours, best[metric], ours > best[metric])


def main(arguments: Sequence[str] | None = None) -> None:
    methods = [*FILTERS, "flow", "default"]
    parser = experiment_parser(__doc__)
    parser.add_argument("--sets", nargs="*", choices=PICTURES + VOLUMES, default=PICTURES + VOLUMES)
    parser.add_argument("--tubetk", type=Path, metavar="FOLDER", help="adds TubeTK")
    parser.add_argument("--vessel12", type=Path, metavar="FOLDER", help="adds VESSEL12")
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--default", choices=("train", "shipped", "scratch"), default="train", help="its weights")
    parser.add_argument("--choose-on", type=positive, default=3, metavar="N", help="cases that choose the scales")
    options = parser.parse_args(arguments)
    runs, folders = Runs.from_options(options), {"TubeTK": options.tubetk, "VESSEL12": options.vessel12}
    sets = [runs.load(name) for name in options.sets]
    given = [runs.load(name, folder) for name, folder in folders.items() if folder]
    for data in given:
        if not data.train:
            raise InputError(f"{folders[data.name]}: holds no scans without labels to train on; add {data.name}'s.")
    entrants = {"standard": sets, "paper": [data for data in sets if data.name in PICTURES] + given}
    baselines, judged = Baselines(runs, options.choose_on), []
    for protocol in options.protocols:
        for data in entrants[protocol]:
            rows = list(Contest(runs, baselines, data, protocol).rows(options.methods, options.default))
            report(f"{PROTOCOLS[protocol]}: {data.name}", rows, runs.table(f"filters_{protocol}_{data.name}.csv"))
            judged += list(verdicts(data.name, protocol, rows)) if rows else []
    report(f"Targets, with the default method as '{options.default}'", judged, runs.table("filters_targets.csv"))


if __name__ == "__main__":
    exit_briefly(main)
