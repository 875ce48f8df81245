"""A run's rows as distributions, and the cases that stand apart from them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Row = Mapping[str, Any]

FIGURES = {
    "density": "Density",
    "length": "Length",
    "calibre_mean": "Calibre",
    "tortuosity_mean": "Tortuosity",
    "fractal_dimension": "Fractal dimension",
    "segments": "Segments",
    "bifurcations": "Bifurcations",
    "crossings": "Crossings",
    "ends": "Ends",
    "loops": "Loops",
    "components": "Components",
}
LENGTHS = ("length", "calibre_mean")
IDENTITY = ("input", "name", "status", "message", "mask", "overlay", "unit")
OUTLIER_SCORE = 3.5  # robust standard deviations from the median
LEAST_COHORT = 5


@dataclass(frozen=True)
class Distribution:
    """The values of one column among cases that can be compared; `cases` are their row numbers."""

    column: str
    group: str
    cases: np.ndarray
    values: np.ndarray

    def scores(self) -> np.ndarray:
        """Signed distances from the median in robust standard deviations, or 0 where there are too few to tell."""
        median = np.median(self.values)
        # The floors keep a near-identical cohort, or a count that is mostly 0, from making outliers of trifles.
        floor = max(0.02 * abs(median), 1 if (self.values == np.rint(self.values)).all() else 1e-9)
        spread = max(1.4826 * np.median(np.abs(self.values - median)), floor)
        return (self.values - median) / spread * (len(self.values) >= LEAST_COHORT)


def number(value: object) -> float | None:
    try:
        result = float(str(value))
    except ValueError:
        return None
    return result if math.isfinite(result) else None


def title(column: str) -> str:
    return FIGURES.get(column, column.replace("_", " ").capitalize())


def failed(row: Row) -> bool:
    return row.get("status") != "ok"


def is_empty(row: Row) -> bool:
    return number(row.get("density")) == 0


def figure_columns(rows: Sequence[Row]) -> list[str]:
    """The measurements among the columns or, for a run that did not measure, whatever numbers vary between cases."""
    values = defaultdict(set)
    for row in rows:
        for column, value in row.items():
            if not failed(row) and column not in IDENTITY and value not in (None, ""):
                values[column].add(number(value))
    varying = [column for column, seen in values.items() if len(seen) > 1 and None not in seen]
    return [column for column in FIGURES if column in values] or varying


def distributions(rows: Sequence[Row], columns: Sequence[str]) -> list[Distribution]:
    """Pictures are never pooled with volumes, nor one unit with another. The zeros of empty masks are left out."""
    pools = defaultdict(list)
    for case, row in enumerate(rows):
        kind = "" if number(row.get("length")) is None else "2D" if number(row.get("volume")) is None else "3D"
        group = ", ".join(filter(None, (kind, str(row.get("unit") or ""))))
        for column in columns:
            if not (failed(row) or is_empty(row)) and (value := number(row.get(column))) is not None:
                pools[column, group].append((case, value))
    return [Distribution(*key, *map(np.array, zip(*pool))) for key, pool in pools.items()]


def outliers(cohort: Sequence[Distribution]) -> dict[int, dict[str, float]]:
    """For each row number that has any, the columns in which it stands apart, with their scores."""
    found: dict[int, dict[str, float]] = defaultdict(dict)
    for distribution in cohort:
        for case, score in zip(distribution.cases.tolist(), distribution.scores().tolist()):
            if abs(score) > OUTLIER_SCORE:
                found[case][distribution.column] = score
    return dict(found)
