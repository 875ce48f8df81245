"""Trains the shipped weights: with no labels, on drawn tubes and the training images of the openly licensed sets.

    python -m scripts.train_shipped DATA_ROOT --dims 2 --out runs/shipped_2d --install

The same command goes on after an interruption. Once the run is finished, it only installs.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path

from scripts.experiments.command import budget, exit_briefly, training_parser
from scripts.experiments.datasets import load
from scripts.experiments.runs import shipped_weights
from scripts.experiments.training import stage, train_on
from vesselflow.errors import InputError
from vesselflow.io import atomic_path
from vesselflow.networks import load_network

SETS = {2: ("CHASE_DB1", "HRF", "VessMAP"), 3: ("VascuSynth", "vesselNN")}
# Over thousands of steps on a few real backgrounds, a network learns to tell their vessels from drawn ones. So the
# long stage is drawn altogether.
STAGES = {
    2: [
        stage("drawn scenes", 8000, 0.008, invented=1.0),
        stage("self-training", 1000, 0.001, marks="first vessels", invented=0.5),
    ],
    3: [
        stage("drawn scenes", 10000, 0.008, invented=1.0),
        stage("self-training", 2400, 0.002, marks="first vessels", invented=0.8),
    ],
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = training_parser(__doc__)
    parser.add_argument("--dims", type=int, choices=SETS, required=True)
    parser.add_argument("--out", type=Path, required=True, metavar="RUN")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--install", action="store_true", help="copy the weights into models/")
    options = parser.parse_args(arguments)
    weights, stages = options.out / "model.pt", STAGES[options.dims]
    if weights.exists():
        print(f"{options.out} is finished; name another folder to train again")
    else:
        cases = [case for name in SETS[options.dims] for case in load(name, options.root / name).train]
        plans = {"plans#scratch": stages}
        start = {"start_from": "none", "method": "mask", "seed": options.seed}
        train_on(cases, options.out, {**plans, **start, **budget(options)})
    if load_network(weights).spatial_dims != options.dims:
        raise InputError(f"{weights}: is not {options.dims}D; name another folder")
    if options.install:
        with atomic_path(installed := shipped_weights(options.dims)) as unfinished:
            shutil.copyfile(weights, unfinished)
        weights = installed
    print(f"The weights are in {weights}")


if __name__ == "__main__":
    exit_briefly(main)
