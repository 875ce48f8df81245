"""CSV tables in which no text can become a spreadsheet formula."""

import csv
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from vesselflow.errors import InputError
from vesselflow.io.atomic import atomic_path
from vesselflow.io.header import blaming

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# A spreadsheet set to another delimiter also starts a cell after a semicolon, a tab or a line break.
_CELL_START = r"(?:^|(?<=[;\t\r\n]))"
_NEEDS_QUOTE = re.compile(rf"""^(?=\s*[-=+@]|[\t\r])|{_CELL_START}(?="*[-=+@]|')""")
_QUOTE = re.compile(rf"{_CELL_START}'")


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
        return ""
    text = str(value)
    return text if _NUMBER.fullmatch(text) else _NEEDS_QUOTE.sub("'", text)


def write_table(
    path: str | os.PathLike, rows: Iterable[Mapping[str, object]], columns: Sequence[str] | None = None
) -> Path:
    """Writes `columns`, by default every key in the order first seen. None, NaN and absent values are left blank."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row)) if columns is None else columns
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return Path(path)


def read_table(path: str | os.PathLike) -> list[dict[str, str]]:
    """The rows of a table that `write_table` wrote, with every value as text."""
    with blaming(path), Path(path).open(encoding="utf-8-sig", newline="") as file:
        lines = [[_QUOTE.sub("", cell) for cell in line] for line in csv.reader(file) if line]
        for number, line in enumerate(lines, start=1):
            if len(line) != len(lines[0]):
                raise InputError(f"row {number} has {len(line)} cells, not {len(lines[0])}; save it with commas")
    return [dict(zip(lines[0], line)) for line in lines[1:]]
