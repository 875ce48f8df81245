"""The engine that scores a folder of masks against labels."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai.engines import Evaluator

from vesselflow.cohort import Ledger, in_lanes, is_small, raise_failures
from vesselflow.errors import InputError
from vesselflow.evaluation import METRICS, error_map, mean_row, score_case
from vesselflow.inference.dataset import CohortDataset
from vesselflow.inputs import read_partner
from vesselflow.io import Source, find_masks, pair, read_map, read_mask, write_picture, write_table
from vesselflow.io.formats import format_of, split_name
from vesselflow.io.search import matching_files
from vesselflow.options import as_path, as_switch, optional

logger = logging.getLogger(__name__)

SCORE_MAPS = ("probability", "vesselness")  # in order of preference
COLUMNS = ("case", *METRICS, "mask", "label", "roi", "score", "message")


def _with_inputs(masks: list[Source], ledger: Ledger) -> list[Source]:
    """Each mask with the image that it came from, so that the image is not taken for its label."""
    inputs = {name: Path(record.path) for name, record in ledger.records.items()}
    return [replace(mask, paths=(*mask.paths, inputs[mask.name])) if mask.name in inputs else mask for mask in masks]


def _score_maps(folder: Path) -> dict[Path, Path]:
    """Each score map in the folder, under its path without the suffix."""
    stems = ((file.with_name(split_name(file)[0]), file) for file in matching_files(str(folder.absolute())))
    return {stem: file for stem, file in stems if stem.name.endswith(SCORE_MAPS) and format_of(file)}


class ScoringEvaluator(Evaluator):
    """Writes `metrics.csv` and each case's `NAME_errors.png`. The means are left in `state.metrics`.

    Args:
        output_dir: a folder of `NAME_mask.*` files.
        label_dir, roi: a file, folder or glob each, paired with the cases by name.
        dataset: the inputs that are being segmented into the folder. Without it, every mask there is scored.
    """

    def __init__(
        self,
        output_dir: Any,
        label_dir: Any,
        roi: Any = None,
        stack: Any = False,
        dataset: CohortDataset | None = None,
        val_handlers: Sequence | None = None,
    ) -> None:
        self.folder, stack = as_path(output_dir), as_switch("stack", stack)
        if optional(label_dir) is None:
            raise InputError("there are no labels to score against; name them with --label_dir")
        if dataset is None and not self.folder.is_dir():
            raise InputError(f"{self.folder}: is not a folder; name one that holds NAME_mask.* files")
        if dataset is None:
            self.masks = {mask.name: mask for mask in find_masks(self.folder)}
            ledger = Ledger(self.folder)
            if unscored := [
                name for name in ledger.records if name not in self.masks and not ledger.records[name].files
            ]:
                logger.warning("Not scored, since segmenting failed: %s", ", ".join(unscored))
            sources = _with_inputs(list(self.masks.values()), ledger)
            cases = [{"case": source.name, "pairs_as": source.name} for source in sources]
        else:
            sources = [case.source for case in dataset.cohort.cases]
            cases = [{"case": case.name, "pairs_as": case.source.name} for case in dataset.cohort.cases]
        self.dataset, self.rows = dataset, list[dict[str, Any]]()
        self.labels = pair(sources, label_dir, stack=stack)
        self.regions = {} if optional(roi) is None else pair(sources, roi, stack=stack)
        super().__init__("cpu", cases, val_handlers=val_handlers, decollate=False)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if self.dataset is not None:
            if not self.dataset.cohort.rows:  # under torchrun, the first rank scores
                return
            self.masks = {name: Source.of_file(path) for name, path in self.dataset.cohort.masks().items()}
        self.score_maps = _score_maps(self.folder)
        self.rows.clear()
        cases = list(self.data_loader)
        with closing(in_lanes(self._row, cases, self._is_small)) as self._results:
            super().run(global_epoch)
        failures = [row["message"] for row in self.rows if row.get("message")]
        self.state.metrics.update(means := mean_row(self.rows))
        scored = len(self.rows) - len(failures)
        note = f"{scored} of {len(self.rows)} cases could be scored" if failures else None
        table = write_table(
            self.folder / "metrics.csv", [*self.rows, {"case": "mean", **means, "message": note}], COLUMNS
        )
        figures = ", ".join(f"{name} {value:.4f}" for name, value in means.items() if value is not None)
        logger.info("Mean of %d: %s. Each case is in %s", scored, figures or "nothing", table)
        raise_failures(failures, len(self.rows), table)

    def _score(self, name: str, label: Source, roi: Source | None) -> dict[str, Any]:
        if name not in self.masks:
            raise InputError(f"{name}: has no mask, since segmenting it failed; see summary.csv")
        path = self.masks[name].paths[0]
        stem = path.parent / split_name(path)[0].rsplit("_", 1)[0]
        scan = read_mask(self.masks[name])
        mask, truth = scan.array[0], read_partner(label, scan.geometry)
        region = None if roi is None else read_partner(roi, scan.geometry)
        found = next(filter(None, (self.score_maps.get(Path(f"{stem}_{kind}")) for kind in SCORE_MAPS)), None)
        score = None if found is None else read_map(found)
        figures = score_case(mask, truth, score, region)
        write_picture(self.folder / f"{name}_errors.png", error_map(mask, truth, region))
        return {**figures, "mask": path.name, "score": found and found.name}

    def _is_small(self, case: dict[str, str]) -> bool:
        return case["case"] in self.masks and is_small(self.masks[case["case"]])

    def _row(self, case: dict[str, str]) -> dict[str, Any]:
        name, label, roi = case["case"], self.labels[case["pairs_as"]], self.regions.get(case["pairs_as"])
        row: dict[str, Any] = {"case": name, "label": label.label, "roi": roi and roi.label}
        try:
            row |= self._score(name, label, roi)
        except InputError as error:
            row["message"] = str(error) if str(error).startswith(f"{name}: ") else f"{name}: {error}"
        return row

    def _iteration(self, engine: Evaluator, case: Any) -> dict[str, Any]:
        self.rows.append(next(self._results))
        return self.rows[-1]
