"""What the scripts share on the command line: their options, their errors and their tables."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from vesselflow.errors import InputError
from vesselflow.io import write_table

Row = dict[str, Any]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def plain_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def training_parser(description: str | None) -> argparse.ArgumentParser:
    parser = plain_parser(description)
    parser.add_argument("root", type=Path, metavar="DATA_ROOT", help="holds a folder for each data set, by its name")
    parser.add_argument("--epochs", type=positive, help="of each label-free training; by default all its stages' steps")
    parser.add_argument("--steps-per-epoch", type=positive)
    return parser


def experiment_parser(description: str | None) -> argparse.ArgumentParser:
    parser = training_parser(description)
    parser.add_argument("--runs", type=Path, default=Path("runs/experiments"), help="keeps weights, scores and tables")
    parser.add_argument("--cases", type=positive, help="only the first few of each half, for a trial")
    parser.add_argument("--rescore", action="store_true", help="score again, as after a change to the code")
    return parser


def budget(options: argparse.Namespace) -> dict[str, int]:
    """The overrides of train.json that were asked for."""
    return {name: value for name in ("epochs", "steps_per_epoch") if (value := getattr(options, name))}


def exit_briefly(main: Callable[[], object]) -> None:
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")


def over_seeds(name: str, values: Sequence[float]) -> Row:
    """The mean under `name`, and the standard deviation if there are several values."""
    return {name: fmean(values), f"{name} sd": stdev(values) if len(values) > 1 else None}


def _cell(value: object, digits: int) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:.{digits}f}" if isinstance(value, float) else str(value)


def report(title: str, rows: Sequence[Mapping[str, Any]], path: Path, digits: int = 3) -> None:
    """Prints a Markdown table without its empty columns, and writes it in full precision as CSV."""
    if not rows:
        return
    named = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in named if any(row.get(name) is not None for row in rows)]
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(name), digits) for name in columns] for row in rows)]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
    write_table(path, rows, columns)
