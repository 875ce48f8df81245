"""A folder that keeps what the experiments have trained and scored, so that nothing is done twice.

Everything in it is named by a digest of what it was made from. The code is no part of that: after changing how the
product infers, pass --rescore, and after changing how it trains, use another folder. Several processes may share one.
"""

import argparse
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from scripts.experiments import datasets
from scripts.experiments.cases import Case, Dataset
from scripts.experiments.command import budget
from scripts.experiments.protocols import paper_sample
from scripts.experiments.training import Reader, read_config, train_on
from vesselflow import bundle
from vesselflow.io import atomic_path
from vesselflow.networks import SHIPPED

# For each way of training: its plan in train.json, and its overrides.
WAYS: dict[str, tuple[str, dict[str, str]]] = {
    "train": ("adapt", {}),
    "scratch": ("scratch", {"start_from": "none"}),
    "flow": ("flow", {"method": "flow"}),
}


def digest(key: object) -> str:
    """Of plain data, in which a weights file stands for its content."""

    def plain(part: object) -> str:
        is_weights = isinstance(part, Path) and part.suffix == ".pt"
        return hashlib.sha256(Path(str(part)).read_bytes()).hexdigest() if is_weights else repr(part)

    return hashlib.sha256(json.dumps(key, default=plain, sort_keys=True).encode()).hexdigest()[:12]


def shipped_weights(dims: int) -> Path:
    return bundle.shipped() / "models" / SHIPPED[dims]


@dataclass
class Runs:
    """`budget` overrides each label-free training, and `cases` cuts each half of a set short."""

    folder: Path
    root: Path
    budget: Mapping[str, int] = field(default_factory=dict)
    cases: int | None = None
    rescore: bool = False
    _scored: set[Path] = field(default_factory=set)

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> "Runs":
        return cls(options.runs.absolute(), options.root.resolve(), budget(options), options.cases, options.rescore)

    def load(self, name: str, folder: Path | None = None) -> Dataset:
        data = datasets.load(name, folder or self.root / name)
        return replace(data, train=data.train[: self.cases], test=data.test[: self.cases])

    def table(self, name: str) -> Path:
        return self.folder / "tables" / name

    def lock(self, path: Path) -> FileLock:
        return FileLock(self.folder / "locks" / path.name)

    def remember(self, label: str, key: object, compute: Callable[[], Any]) -> Any:
        """What `compute` returns, as JSON holds it."""
        path = self.folder / "scores" / f"{label}-{digest(key)}.json"
        with self.lock(path):
            if not path.exists() or (self.rescore and path not in self._scored):
                text = json.dumps(compute())
                with atomic_path(path) as unfinished:
                    unfinished.write_text(text)
                self._scored.add(path)
        return json.loads(path.read_text())

    def train(
        self,
        label: str,
        cases: Sequence[Case],
        plan: str,
        overrides: Mapping[str, Any],
        configs: Sequence[str] = ("train.json",),
        present: Reader | None = None,
    ) -> Path:
        """The weights of a run. `plan` names the stages that it takes: a change to other plans does not repeat it."""
        declared = [read_config(name) for name in configs]
        stages = declared[0].pop("plans").get(plan)
        start = shipped_weights(cases[0].spatial_dims) if plan == "adapt" else None
        key = [(case.image, case.spacing) for case in cases], declared, stages, start, overrides
        folder = self.folder / "weights" / f"{label}-{digest(key)}"
        with self.lock(folder):
            if not (folder / "model.pt").exists():
                keep = {"_target_": "scripts.experiments.training.KeepStages", "output_dir": "@output_dir"}
                handlers = {"train#handlers": [keep, *declared[0]["train"]["handlers"]]}
                train_on(cases, folder, {**handlers, **overrides}, configs, present)
        return folder / "model.pt"

    def weights(self, data: Dataset, way: str, seed: int = 0, **overrides: Any) -> Path:
        """The shipped weights, or those of one of `WAYS` on the set's training images. No label is used."""
        if way == "shipped":
            return shipped_weights(data.spatial_dims)
        plan, settings = WAYS[way]
        overrides = {**settings, **self.budget, "seed": seed, **overrides}
        if data.spatial_dims == 3 and (regions := [case.region for case in data.train if case.region]):
            overrides["roi"] = regions  # An organ is given; a camera's field of view has to be found.
        name = "DRIVE" if data.name == "RITE" else data.name  # The same pictures.
        present = partial(paper_sample, name) if name == "VESSEL12" else None
        return self.train(f"{name}-{way}-{seed}", data.train, plan, overrides, present=present)
