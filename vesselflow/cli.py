"""The command line: each command turns its arguments into overrides of the bundle's configs."""

import argparse
import gc
import importlib
import logging.config
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vesselflow import __version__, bundle
from vesselflow.errors import InputError
from vesselflow.options import OUTPUTS, POLARITIES, as_outputs, as_path, as_spacing, as_switch

INTERRUPTED = 130  # as a shell reports Ctrl-C
PAIRED = "a file, folder or quoted glob, paired by name"
SCORE_ONLY = {"scorer#dataset": None, "run": "$@scorer.run()"}


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("is empty")
    return as_path(text)


def _command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    # An option that is not given stays out of the overrides, so that every default lives in the configs.
    parser = commands.add_parser(
        name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    parser.add_argument("--stack", action="store_true", help="read a folder of slices as one volume")
    return parser


def _add_spacing(group: Any) -> None:
    group.add_argument("--spacing", nargs="+", type=float, metavar="X", help="pixel size, X Y [Z]")
    group.add_argument("--unit", help="of --spacing: nm, um, mm, cm, m or px")


def _add_images(parser: argparse.ArgumentParser, out: str) -> Any:
    """The arguments that segment and train share."""
    inputs = "files, globs, folders or DICOM folders; with none, the built-in sample"
    parser.add_argument("dataset_dir", nargs="*", type=_path, metavar="INPUT", help=inputs)
    parser.add_argument("--out", dest="output_dir", type=_path, required=True, metavar=out, help="the output folder")
    parser.add_argument("--method", choices=("mask", "flow"), help="flow is the paper's method, without the mask head")
    group = parser.add_argument_group("chosen automatically unless given")
    group.add_argument("--polarity", choices=POLARITIES, help="of the vessels against their background")
    group.add_argument("--radius", nargs=2, type=float, metavar=("MIN", "MAX"), help="of the vessels, in the unit")
    _add_spacing(group)
    group.add_argument("--roi", type=_path, help=f"regions to keep to: {PAIRED}")
    group.add_argument("--channel", help="an index from 0, or red, green or blue")
    group.add_argument("--field-of-view", choices=("auto", "none"), help="none keeps an aperture's surround")
    group.add_argument("--device", help="cpu, cuda or cuda:N")
    return group


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("vesselflow", description="Vessel segmentation in 2D and 3D that needs no labels.")
    parser.add_argument("--version", action="version", version=f"vesselflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    segment = _command(commands, "segment", "find the vessels in images")
    _add_images(segment, "OUT").add_argument("--threshold", type=float, help="of the probability, or of V(p) for flow")
    segment.add_argument("--weights", type=_path, metavar="FILE", help="a model.pt from training; else the shipped one")
    outputs = f"any of {', '.join(OUTPUTS)}, with commas between (default: mask,vesselness,overlay)"
    segment.add_argument("--outputs", metavar="LIST", help=outputs)
    segment.add_argument("--colour-by-radius", action="store_true", help="colour the overlay by the vessels' radius")
    segment.add_argument("--float32", action="store_true", help="do not use bfloat16 where the hardware has it")

    train = _command(commands, "train", "adapt the network to images, with no labels")
    _add_images(train, "RUN")
    train.add_argument("--from", dest="start_from", metavar="FILE|none", help="weights to start from, or none")
    train.add_argument("--resume", action="store_true", help="go on from the last checkpoint in RUN")
    fit = f"fit the threshold alone on these: {PAIRED}"
    train.add_argument("--fit-threshold", dest="threshold_labels", type=_path, metavar="LABELS", help=fit)
    train.add_argument("--labels", dest="label_dir", type=_path, metavar="LABELS", help="fine-tune on these")
    train.add_argument("--epochs", type=int, metavar="N")
    train.add_argument("--steps-per-epoch", type=int, metavar="N")
    train.add_argument("--seed", type=int, metavar="N")

    evaluate = _command(commands, "evaluate", "score masks against labels, into OUT/metrics.csv")
    evaluate.add_argument("output_dir", type=_path, metavar="OUT", help="a folder of NAME_mask.* files")
    evaluate.add_argument("--labels", dest="label_dir", type=_path, required=True, metavar="LABELS", help=PAIRED)
    evaluate.add_argument("--roi", type=_path, help="score only inside these")

    measure = _command(commands, "measure", "centrelines, radii and junctions of masks, with a report")
    measure.add_argument("masks", nargs="+", type=_path, metavar="MASK", help="files, globs or folders")
    measure.add_argument("--out", dest="folder", type=_path, required=True, metavar="OUT", help="the output folder")
    measure.add_argument("--regions", type=_path, help=f"label maps, for figures by region: {PAIRED}")
    _add_spacing(measure)
    return parser


def _import_monai() -> None:
    """Its import makes millions of objects that never die, and collecting garbage among them slows the start."""
    if "monai" not in sys.modules:
        gc.disable()
        importlib.import_module("monai.bundle")
        gc.freeze()
        gc.enable()


def _run(command: str, options: dict[str, Any]) -> None:
    if command != "measure":
        _import_monai()
    if not options.get("dataset_dir"):
        options.pop("dataset_dir", None)
    if "field_of_view" in options:
        options["field_of_view"] = as_switch("field_of_view", options["field_of_view"])
    if "outputs" in options:
        options["outputs"] = as_outputs(options["outputs"])
    if options.get("start_from", "none") != "none":
        options["start_from"] = as_path(options["start_from"])
    if command == "segment":
        bundle.run(["inference.json"], options)
    elif command == "train":
        bundle.run(["train.json", "finetune.json"] if "label_dir" in options else ["train.json"], options)
    elif command == "evaluate":
        bundle.run(["inference.json", "evaluate.json"], options | SCORE_ONLY)
    else:
        from vesselflow.cohort import measure_masks

        measure_masks(spacing=as_spacing(options.pop("spacing", None)), **options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 only if every input succeeded."""
    options = vars(build_parser().parse_args(arguments))
    logging.config.fileConfig(bundle.shipped() / "configs" / "logging.conf", disable_existing_loggers=False)
    try:
        _run(options.pop("command"), options)
    except InputError as error:
        print(f"vesselflow: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("vesselflow: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0
