"""The paper's second experiment (Figure 2a, b): pretraining on DRIVE's images, then fine-tuning on STARE's labels.

    python -m scripts.experiments.transfer DATA_ROOT

Each arm is pretrained once, from scratch and with no labels. All are then fine-tuned alike, on real crops alone. The
last four of STARE's pictures validate; each seed draws its training pictures from the other 16, the same for all arms.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from scripts.experiments import datasets
from scripts.experiments.cases import Case
from scripts.experiments.command import Row, exit_briefly, experiment_parser, over_seeds, positive, report
from scripts.experiments.pretext import PRETEXT_TASKS
from scripts.experiments.pretraining import pretext_overrides
from scripts.experiments.runs import WAYS, Runs
from scripts.experiments.training import read_config, stage
from vesselflow.io import read_table, write_table

OURS = {"default": "scratch", "flow": "flow"}  # The way that pretrains each.
ARMS = (*OURS, *PRETEXT_TASKS, "none")
VALIDATION = 4

Curves = Mapping[str, np.ndarray]  # For each arm, validation Dice as (seeds, validations).


def pretraining_steps(arm: str, options: argparse.Namespace) -> int:
    if arm == "none":
        return 0
    config = read_config("train.json")
    if options.epochs:
        return options.epochs * (options.steps_per_epoch or config["steps_per_epoch"])
    return sum(part["steps"] for part in config["plans"][WAYS[OURS[arm]][0]]) if arm in OURS else options.pretext_steps


def pretrain(runs: Runs, arm: str, steps: int) -> Path | str:
    drive = runs.load("DRIVE")
    if arm in PRETEXT_TASKS:
        return runs.train(f"DRIVE-{arm}", drive.train, "", {**pretext_overrides(arm, steps), **runs.budget})
    return runs.weights(drive, OURS[arm]) if arm in OURS else "none"


def fine_tune(
    runs: Runs, start: Path | str, cases: Sequence[Case], count: int, seed: int, options: argparse.Namespace
) -> list[float]:
    """The validation Dice after each epoch."""
    held_out, order = cases[-VALIDATION:], np.random.default_rng(seed).permutation(len(cases) - VALIDATION)
    chosen = [cases[index] for index in sorted(order[:count])]
    # Only a stage with the loss "mask" draws tubes or decoys; any other but "flow" has the same loss on plain crops.
    plain = stage("labels", options.steps, options.learning_rate, loss="labels")
    overrides = {
        "start_from": start,
        "label_dir": [case.truth[0] for case in chosen],
        "seed": seed,
        "plans#labels": [plain],
        "steps_per_epoch": options.validate_every,
        "batch_size": options.batch_size,
        "patch_size": options.patch_size,
        "keep_best#validation": {
            "_target_": "vesselflow.training.TrainingImages",
            "data": [case.image for case in held_out],
            "labels": [case.truth[0] for case in held_out],
            "transform": "@preprocessing",
        },
        "train#handlers": ["@keep_best", "@run_folder"],
    }
    weights = runs.train(f"STARE-{count}-labels-{seed}", chosen, "labels", overrides, ["train.json", "finetune.json"])
    return [float(row["dice"]) for row in read_table(weights.parent / "validation.csv")]


def summarise(curves: Curves, steps: np.ndarray) -> Iterator[Row]:
    """Each arm's final Dice, and when its mean curve first reaches the final Dice without pretraining."""
    goal = curves["none"][:, -1].mean()
    for arm, dice in curves.items():
        reached = steps[dice.mean(0) >= goal]
        share = float(reached[0] / steps[-1]) if len(reached) else None
        rivals = [other[:, -1].mean() for name, other in curves.items() if name not in OURS]
        yield {
            "pretraining": arm,
            **over_seeds("final Dice", dice[:, -1].tolist()),
            "best Dice": float(dice.max(1).mean()),
            "steps to reach none's final Dice": int(reached[0]) if len(reached) else "never",
            "share of the steps": share,
            "ends above every rival": bool(dice[:, -1].mean() > max(rivals)) if arm in OURS else None,
            "in at most half the steps": share is not None and share <= 0.5 if arm in OURS else None,
        }


def plot(panels: Mapping[int, Curves], steps: np.ndarray, path: Path) -> None:
    """The mean over the seeds, in a band from the lowest to the highest."""
    figure = Figure((5 * len(panels) + 1.5, 4), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (count, curves) in zip(row, panels.items()):
        for arm, dice in curves.items():
            colour = "black" if arm == "none" else f"C{ARMS.index(arm)}"
            axes.plot(steps, dice.mean(0), "-" if arm in OURS else "--", color=colour, label=arm.replace("_", " "))
            axes.fill_between(steps, dice.min(0), dice.max(0), color=colour, alpha=0.12, linewidth=0)
        axes.set(title=f"{count} labelled images", xlabel="fine-tuning steps")
        axes.grid(alpha=0.3)
    finals = [dice[:, -1].mean() for curves in panels.values() for dice in curves.values()]
    row[0].set(ylabel="validation Dice on STARE", ylim=(max(0, min(finals) - 0.08), max(finals) + 0.02))
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", title="pretraining")
    figure.savefig(path, dpi=110)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = experiment_parser(__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS, help="none is always among them")
    parser.add_argument("--labels", nargs="+", type=int, choices=range(1, 17), default=[4, 16], metavar="N")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--pretext-steps", type=positive, default=1200, help="of each pretext task")
    parser.add_argument("--steps", type=positive, default=600, help="of each fine-tuning")
    parser.add_argument("--validate-every", type=positive, default=50, metavar="STEPS")
    parser.add_argument("--batch-size", type=positive, default=4)
    parser.add_argument("--patch-size", type=positive, default=64)
    parser.add_argument("--learning-rate", type=float, default=0.002)
    options = parser.parse_args(arguments)
    if options.steps % options.validate_every:
        parser.error("--steps must be a multiple of --validate-every")
    runs, stare = Runs.from_options(options), datasets.load("STARE", options.root.resolve() / "STARE")
    lengths = {arm: pretraining_steps(arm, options) for arm in (*options.arms, "none")}
    starts = {arm: pretrain(runs, arm, length) for arm, length in lengths.items()}
    steps = np.arange(options.validate_every, options.steps + 1, options.validate_every)
    cases, panels = stare.train + stare.test, {}
    for count in options.labels:
        panels[count] = {
            arm: np.array([fine_tune(runs, start, cases, count, seed, options) for seed in options.seeds])
            for arm, start in starts.items()
        }
        rows = [row | {"pretraining steps": lengths[row["pretraining"]]} for row in summarise(panels[count], steps)]
        title = f"{count} labelled images, {options.steps} steps, seeds {options.seeds}"
        report(title, rows, runs.table(f"transfer_{count}.csv"))
    points = (
        {"labels": count, "pretraining": arm, "seed": options.seeds[run], "step": steps[epoch], "dice": value}
        for count, curves in panels.items()
        for arm, dice in curves.items()
        for (run, epoch), value in np.ndenumerate(dice)
    )
    write_table(runs.table("transfer_curves.csv"), points)
    plot(panels, steps, runs.table("transfer.png"))
    print(f"\nThe plot is {runs.table('transfer.png')}")


if __name__ == "__main__":
    exit_briefly(main)
