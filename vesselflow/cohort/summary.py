"""The files that speak for a whole output folder: summary.csv, report.html and runs.json."""

import json
import platform
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vesselflow import __version__
from vesselflow.cohort.ledger import Ledger, Record, write_json
from vesselflow.io import write_table

SUMMARY, REPORT, RUNS = "summary.csv", "report.html", "runs.json"
FIRST_COLUMNS = ("input", "status", "message", "mask", "name", "unit")
LIBRARIES = ("monai", "torch", "pytorch-ignite", "numpy", "scipy", "scikit-image", "nibabel", "SimpleITK", "pillow")

Row = dict[str, Any]


def row_of(record: Record) -> Row:
    """One row, also where a mask was segmented and measured later."""
    rows = [entry.row for entry in record.entries.values()]
    kept = {column: rows[0][column] for column in ("input", "overlay") if column in rows[0]}
    return {column: value for row in rows for column, value in row.items()} | kept


def still_stands(record: Record, ledger: Ledger) -> bool:
    """Whether an earlier run's case has anything left to report: its results, or the input that failed."""
    return any(map(ledger.state, record.files)) if record.files else bool(record.entries) and Path(record.path).exists()


def write_summary(folder: Path, rows: Sequence[Row], report: bool) -> None:
    write_table(folder / SUMMARY, rows, list(dict.fromkeys([*FIRST_COLUMNS, *(key for row in rows for key in row)])))
    if report or (folder / REPORT).exists():
        from vesselflow.report import write_report

        write_report(folder, rows)


def record_run(ledger: Ledger, run: Mapping[str, Any]) -> None:
    path = ledger.folder / RUNS
    try:
        runs = [*json.loads(path.read_text())] if path.exists() else []
    except (ValueError, TypeError):
        ledger.set_aside([RUNS])
        runs = []
    versions = {"vesselflow": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in LIBRARIES}
    started = datetime.now(UTC).isoformat(timespec="seconds")
    write_json(path, [*runs, {"started": started, **run, "versions": versions}], indent=2)
