"""Times vesselflow against vesselness filters, from an array in memory to an array in memory.

    python -m scripts.benchmark [DATA_ROOT]             the race, on the CPU
    python -m scripts.benchmark [DATA_ROOT] --paths     the commands, and the parts of a training step
    python -m scripts.benchmark [DATA_ROOT] --gpu       the race with cuCIM if it is installed, and default training

Without DATA_ROOT the inputs are made from the built-in samples. Targets are given for the default precision.
"""

import os
import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk
import torch

from scripts.benchmark.inputs import INPUTS, make_input
from scripts.benchmark.paths import command_times
from scripts.benchmark.peers import fast_peers
from scripts.benchmark.race import race
from scripts.benchmark.training import default_training, step_parts
from scripts.experiments.command import exit_briefly, plain_parser, positive, report
from vesselflow.devices import choose_device
from vesselflow.training.course import RESTOCK


def main(arguments: Sequence[str] | None = None) -> None:
    parser = plain_parser(__doc__)
    parser.add_argument("root", nargs="?", type=Path, metavar="DATA_ROOT", help="holds the data sets, by their names")
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    slow = "scikit-image's filters in every round, once (the default on the CPU), or not at all"
    parser.add_argument("--peers", choices=("all", "once", "fast"), help=slow)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads(), help="of torch and SimpleITK")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--paths", nargs="*", choices=("commands", "steps", "training"), help="default: the first two")
    parser.add_argument("--pictures", type=positive, default=200, help="in the folder that --paths times")
    parser.add_argument("--steps", type=positive, default=RESTOCK, help="of each stage; fewer leave out new canvases")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"), help="for the tables as CSV")
    options = parser.parse_args(arguments)
    root, device = options.root and options.root.resolve(), choose_device("cuda" if options.gpu else "cpu")
    torch.set_num_threads(options.threads)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(options.threads)
    hardware = torch.cuda.get_device_name(device) if options.gpu else torch.backends.cpu.get_cpu_capability()
    print(f"{platform.machine()}, {hardware}, {options.threads} threads of {os.cpu_count()}, torch {torch.__version__}")
    if options.gpu and len(fast_peers(gpu=True)) == 1:
        print("cuCIM is not installed, so it is left out")

    def table(name: str) -> Path:
        return options.out / f"{device.type}_{name}.csv"

    if options.paths is None:
        peers = options.peers or ("fast" if options.gpu else "once")
        for name in options.inputs:
            report(name, list(race(make_input(name, root), device, options.rounds, peers)), table(name), digits=4)
    parts = ["training"] * options.gpu if options.paths is None else options.paths or ["commands", "steps"]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        jobs = {
            "commands": ("Commands", command_times(root, scratch, device, options.threads, options.pictures)),
            "steps": ("A training step, in milliseconds", step_parts(root, scratch, device, options.steps)),
            "training": ("Default training", default_training(root, scratch, device)),
        }
        for part in parts:
            title, rows = jobs[part]
            report(title, list(rows), table(part), digits=2)


if __name__ == "__main__":
    exit_briefly(main)
