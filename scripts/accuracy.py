"""Dice and clDice on the public sets under the standard protocol, beside the project's targets.

    python -m scripts.accuracy DATA_ROOT --way shipped|train|scratch|flow [--sets DRIVE ...] [--seeds 0 1 2]

shipped   the shipped weights, with no training
train     plain `vesselflow train` on the set's unlabelled training images
scratch   the same with --from none
flow      the same with --method flow

The product gets no option but the spacing where the files lack it, and the liver's region.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from scripts.experiments.cases import Dataset
from scripts.experiments.command import Row, exit_briefly, experiment_parser, over_seeds, report
from scripts.experiments.runs import WAYS, Runs, digest
from scripts.experiments.scoring import RULE_NAMES, score_weights
from vesselflow import bundle
from vesselflow.evaluation import mean_row, score_case
from vesselflow.io import write_table

SETS = ("DRIVE", "STARE", "HRF", "CHASE_DB1", "VessMAP", "VascuSynth", "vesselNN", "IRCADb", "ICBM_MRA")
ROWS = (*SETS[:5], "VascuSynth 1", "VascuSynth 3", "vesselNN", "IRCADb")
TARGETS = {
    "train": dict(zip(ROWS, (0.81, 0.81, 0.78, 0.77, 0.85, 0.86, 0.68, 0.80, 0.58))),
    "shipped": dict(zip(ROWS, (0.79, 0.79, 0.77, 0.75, 0.82, 0.82, 0.60, 0.75, 0.52))),
    "flow": {"DRIVE": 0.76, "STARE": 0.76, "HRF": 0.71, "VascuSynth 1": 0.75, "VascuSynth 3": 0.60, "IRCADb": 0.52},
}
MRA_RECALL, MRA_PERCENT = 0.85, 1.2  # Its label omits thin vessels, so Dice would punish finding them.


def second_observer(data: Dataset) -> dict[str, float | None]:
    rows = []
    for case in data.test:
        if case.second_observer:
            sample = case.read()
            assert sample.truth is not None
            rows.append(score_case(case.read_mask(case.second_observer), sample.truth, region=sample.region))
    return mean_row(rows)


def checkpoints(weights: Path, stages: bool) -> Iterator[tuple[str | None, Path]]:
    """The weights after each stage but the last, if wanted, and then the final ones, which have no stage name."""
    if stages:
        yield from ((path.stem, path) for path in sorted(weights.parent.glob("stages/*.pt"))[:-1])
    yield None, weights


def case_rows(runs: Runs, data: Dataset, way: str, seeds: Sequence[int], stages: bool, float32: bool) -> Iterator[Row]:
    for seed in seeds:
        for stage, weights in checkpoints(runs.weights(data, way, seed), stages):
            for rule, rows in score_weights(runs, data, weights, float32=float32).items():
                for row in rows:
                    name = f"VascuSynth {row['case'].split('_')[-1]}" if data.name == "VascuSynth" else data.name
                    yield {"set": name, "stage": stage, "rule": rule, "seed": seed, **row}


def summarise(cases: Sequence[Row], way: str, observer: Row) -> Iterator[Row]:
    """The mean over the cases, and then over the seeds."""
    groups: dict[tuple, dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in cases:
        groups[row["set"], row["stage"], row["rule"]][row["seed"]].append(row)
    for (name, stage, rule), seeds in groups.items():
        dice, cldice = ([fmean(row[key] for row in rows) for rows in seeds.values()] for key in ("dice", "cldice"))
        judged = stage is None and (way != "flow" or rule != "own")
        target = TARGETS.get(way, {}).get(name) if judged else None
        yield {
            "set": name,
            "after stage": stage,
            "threshold": RULE_NAMES[rule],
            **over_seeds("Dice", dice),
            "clDice": fmean(cldice),
            "target": target,
            "met": target and fmean(dice) >= target,
            "second observer's Dice": observer.get("dice"),
            "second observer's clDice": observer.get("cldice"),
        }


def mra_row(row: Row) -> Row:
    return {
        "case": row["case"],
        "recall": row["sensitivity"],
        "target recall": MRA_RECALL,
        "% of the volume marked": 100 * row["marked"],
        "target %": MRA_PERCENT,
        "met": row["sensitivity"] >= MRA_RECALL and 100 * row["marked"] < MRA_PERCENT,
    }


def keep_masks(runs: Runs, data: Dataset, weights: Path) -> Path:
    """The test masks as `vesselflow segment` writes them, for scripts/score_measuring.py."""
    folder = runs.folder / "masks" / f"{data.name}-{digest(weights)}"
    with runs.lock(folder):
        if runs.rescore or not all((folder / f"{case.name}_mask.png").exists() for case in data.test):
            for stale in folder.glob("*_mask.png"):
                stale.unlink()
            images = [case.image for case in data.test]
            options = {"dataset_dir": images, "output_dir": folder, "weights": weights, "outputs": ["mask"]}
            bundle.run(["inference.json"], options)
    return folder


def main(arguments: Sequence[str] | None = None) -> None:
    parser = experiment_parser(__doc__)
    parser.add_argument("--way", choices=("shipped", *WAYS), required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, help="by default those with a target; DRIVE for scratch")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--stages", action="store_true", help="also score the weights after each earlier stage")
    parser.add_argument("--float32", action="store_true", help="score the same weights without reduced precision")
    options = parser.parse_args(arguments)
    runs, way = Runs.from_options(options), options.way
    if way != "shipped" and "ICBM_MRA" in (options.sets or ()):
        parser.error("ICBM_MRA is for --way shipped only")
    with_target = dict.fromkeys(name.split()[0] for name in TARGETS.get(way, ["DRIVE"]))
    sets = [runs.load(name) for name in options.sets or (SETS if way == "shipped" else with_target)]
    seeds = [0] if way == "shipped" else options.seeds
    table = f"accuracy_{way}" + "_float32" * options.float32
    summary: list[Row] = []
    mra: list[Row] = []
    for data in sets:
        cases = list(case_rows(runs, data, way, seeds, options.stages, options.float32))
        write_table(runs.table(f"{table}_{data.name}_cases.csv"), cases)
        if data.name == "ICBM_MRA":
            mra += map(mra_row, cases)
        else:
            observer = runs.remember(f"{data.name}-observer", data, partial(second_observer, data))
            summary += summarise(cases, way, observer)
        if data.name == "DRIVE":
            print(f"DRIVE's test masks are in {keep_masks(runs, data, runs.weights(data, way, seeds[0]))}")
    title = f"Standard protocol: {way}" + ("" if way == "shipped" else f", seeds {seeds}")
    report(title, summary, runs.table(f"{table}.csv"))
    report("The labelled brain MRA", mra, runs.table(f"{table}_mra.csv"))


if __name__ == "__main__":
    exit_briefly(main)
