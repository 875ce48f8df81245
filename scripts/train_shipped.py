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
# last long stage is drawn altogether.
STAGES = {
    2: [
        stage("flow", 300, 0.003, loss="flow"),
        stage("drawn tubes", 3200, 0.004, marks="suspects", drawn=0.625, invented=0.375),
        stage("drawn scenes", 2300, 0.003, invented=1.0),
        stage("self-training", 500, 0.0002, marks="vessels", drawn=0.125, invented=0.75, settled=True),
    ],
    3: [
        stage("drawn scenes", 10000, 0.004, invented=1.0),
        stage("self-training", 1800, 0.0007, marks="vessels", invented=0.75, settled=True),
    ],
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = training_parser(__doc__)
    parser.add_argument("--dims", type=int, choices=SETS, required=True)
    parser.add_argument("--out", type=Path, required=True, metavar="RUN")
    parser.add_argument("--from", dest="start", type=Path, metavar="FILE", help="weights to go on from")
    parser.add_argument("--last-stage", action="store_true", help="run only that, with --from")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--install", action="store_true", help="copy the weights into models/")
    options = parser.parse_args(arguments)
    weights, stages = options.out / "model.pt", STAGES[options.dims][-options.last_stage :]
    if weights.exists():
        print(f"{options.out} is finished; name another folder to train again")
    else:
        cases = [case for name in SETS[options.dims] for case in load(name, options.root / name).train]
        plans = {"plans#scratch": stages, "plans#adapt": stages}
        start = {"start_from": options.start or "none", "method": "mask", "seed": options.seed}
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
