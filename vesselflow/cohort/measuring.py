"""Measuring masks that are already on disk."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vesselflow.cohort.cases import Case, Cohort, all_or_none
from vesselflow.cohort.lanes import in_lanes, is_small
from vesselflow.inputs import read_partner, respaced
from vesselflow.io import Geometry, Scan, find_masks, read_mask, read_regions, write_picture
from vesselflow.io.search import as_list, identity, matching_files
from vesselflow.report import overlay

if TYPE_CHECKING:
    from vesselflow.measuring import Measurements


def measure_on(mask: np.ndarray, geometry: Geometry, regions: np.ndarray | None = None) -> "Measurements":
    """Positions are in the world where the mask's file has one, so that the centrelines lie on it in a viewer."""
    from vesselflow.measuring import measure

    placed = geometry.placement is not None or geometry.suffix.startswith(".nii")
    return measure(mask, geometry.spacing, geometry.unit, geometry.affine if placed else None, regions)


def _write(folder: Path, name: str, scan: Scan, measurements: "Measurements") -> Iterator[Path]:
    from vesselflow.measuring import write_measurements

    geometry = scan.geometry
    picture = overlay(None, scan.array[0], geometry.spacing, measurements.radius_map(), geometry.unit)
    yield write_picture(folder / f"{name}_calibre.png", picture)
    yield from write_measurements(folder, name, measurements)


def measure_masks(
    masks: Any,
    folder: Path,
    *,
    regions: Any = None,
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
    stack: bool = False,
) -> None:
    """Writes each mask's tables, graph, centrelines and picture, then summary.csv and report.html."""
    sources = find_masks(masks, stack)
    folders = {source.paths[0].parent for source in sources}
    aside = {identity(file) for spec in as_list(regions) for file in matching_files(spec, folders)}
    sources = [source for source in sources if identity(source.paths[0]) not in aside] or sources
    cohort = Cohort("measure", sources, folder, ["measurements"], regions=regions, stack=stack, aside=as_list(regions))
    settings = {"spacing": spacing and list(spacing[::-1]), "unit": unit}
    pending = cohort.pending(settings)

    def measure_case(case: Case) -> None:
        with cohort.attempt(case):
            cohort.begin(case)
            scan = respaced(read_mask(case.source), case.source, spacing, unit)
            zones = None if case.region is None else read_partner(case.region, scan.geometry, read_regions)
            measurements = measure_on(scan.array[0], scan.geometry, zones)
            files = all_or_none(_write(folder, case.name, scan, measurements))
            names = {"mask": case.source.paths[0].name, "overlay": files[0].name}
            cohort.succeed(case, files, names | measurements.summary)

    with cohort.running(pending, {"settings": settings}):
        list(in_lanes(measure_case, pending, lambda case: is_small(case.source)))
    cohort.check()
