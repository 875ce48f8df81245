"""report.html: one page for a run, which needs no network."""

import os
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from string import Template
from urllib.parse import quote

import numpy as np

from vesselflow import __version__
from vesselflow.io import atomic_path
from vesselflow.report.cohort import (
    IDENTITY,
    LENGTHS,
    OUTLIER_SCORE,
    Distribution,
    Row,
    distributions,
    failed,
    figure_columns,
    is_empty,
    number,
    outliers,
    title,
)

BINS = 24


def write_report(folder: str | Path, rows: Iterable[Row]) -> Path:
    """Writes report.html for the rows of summary.csv. It shows each row's `overlay`, a file name in `folder`."""
    rows = list(rows)
    columns = figure_columns(rows)
    cohort = distributions(rows, columns)
    apart = outliers(cohort)

    def urgency(case: int) -> tuple[bool, bool, float]:
        return (
            not failed(rows[case]),
            not is_empty(rows[case]),
            -max(map(abs, apart.get(case, {}).values()), default=0),
        )

    failures = sum(map(failed, rows))
    flagged = sum(case in apart or is_empty(row) for case, row in enumerate(rows))
    page = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).substitute(
        version=__version__,
        counts=f"{len(rows):,} {'case' if len(rows) == 1 else 'cases'}: {failures:,} failed, {flagged:,} to check",
        distributions=_distributions(cohort),
        headings="".join(f'<th class="figure"><button>{escape(title(column))}</button></th>' for column in columns),
        cases="\n".join(_case(rows[i], columns, apart.get(i, {})) for i in sorted(range(len(rows)), key=urgency)),
    )
    path = Path(folder, "report.html")
    with atomic_path(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")
    return path


def _shown(value: object) -> str:
    """A number with the digits that the eye can use; anything else as it is."""
    if (amount := number(value)) is None:
        return "" if value is None else escape(str(value))
    return f"{amount:,.0f}" if abs(amount) >= 1000 else f"{amount:.4g}"


def _case(row: Row, columns: Sequence[str], scores: dict[str, float]) -> str:
    name = escape(str(row.get("name") or row.get("input", "")))
    picture = ""
    if row.get("overlay"):
        address = quote(os.fsencode(row["overlay"]))
        picture = f'<a href="{address}"><img src="{address}" loading="lazy" alt="overlay"></a>'

    reasons = [f"{'high' if score > 0 else 'low'} {title(column).lower()}" for column, score in scores.items()]
    reasons = ["no vessel found"] if is_empty(row) else reasons
    state = "failed" if failed(row) else "check" if reasons else "ok"
    message = "; ".join(filter(None, [str(row.get("message") or ""), ", ".join(reasons)]))
    details = "".join(
        f"<dt>{escape(column)}<dd>{_shown(value)}"
        for column, value in row.items()
        if column not in (*IDENTITY, *columns) and value not in (None, "")
    )
    about = (
        f'<b>{name}</b> <span class="state">{state}</span><p class="path">{escape(str(row.get("input", "")))}</p>'
        f"<p>{escape(message)}</p>"
    )
    if details:
        about += f"<details><summary>Settings and other figures</summary><dl>{details}</dl></details>"

    cells = ""
    for column in columns:
        value = number(row.get(column))
        unit = f" {escape(str(row.get('unit') or ''))}" if column in LENGTHS else ""
        kind = "figure apart" if column in scores else "figure"
        cells += "<td></td>" if value is None else f'<td class="{kind}" data-value="{value}">{_shown(value)}{unit}</td>'
    return f'<tr class="{state}"><td class="picture">{picture}</td><td class="case">{about}</td>{cells}</tr>'


def _distributions(cohort: Sequence[Distribution]) -> str:
    sections = ""
    plotted = sorted((item for item in cohort if len(item.values) > 1), key=lambda item: item.group)
    for group, items in groupby(plotted, lambda item: item.group):
        members = list(items)
        heading = f"Distributions over {len(members[0].values):,} cases" + (f" ({escape(group)})" if group else "")
        sections += f'<h2>{heading}</h2><div class="charts">{"".join(map(_histogram, members))}</div>'
    return sections


def _histogram(distribution: Distribution) -> str:
    values = distribution.values
    low, high = values.min(), values.max()
    whole = (values == np.rint(values)).all()
    bins = int(min(BINS, high - low + 1)) if whole and high > low else BINS
    places = (
        np.minimum((values - low) / (high - low) * bins, bins - 1) if high > low else np.full(len(values), bins / 2)
    )
    counts = np.bincount(places.astype(int), minlength=bins)
    unusual = np.bincount(places.astype(int), np.abs(distribution.scores()) > OUTLIER_SCORE, bins)
    bars = ""
    for place in np.flatnonzero(counts):
        height = max(100 * counts[place] / counts.max(), 6)  # a single case stays visible among a thousand
        bars += (
            f'<rect x="{place}" y="{100 - height:.0f}" width=".9" height="{height:.0f}"'
            f' class="{"apart" if unusual[place] else "usual"}"><title>{counts[place]} of the cases</title></rect>'
        )
    name = escape(title(distribution.column))
    return (
        f"<figure><figcaption><b>{name}</b><br>median {_shown(np.median(values))}</figcaption>"
        f'<svg viewBox="0 0 {bins} 100" preserveAspectRatio="none" role="img" aria-label="{name}">{bars}</svg>'
        f'<p class="axis"><span>{_shown(low)}</span><span>{_shown(high)}</span></p></figure>'
    )
