"""The user's images, read and prepared a few at a time, so that a folder may be larger than memory."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import Dataset

from vesselflow.errors import InputError
from vesselflow.inputs import find_inputs, read_partner
from vesselflow.io import Source, pair, read_geometry, read_shape
from vesselflow.io.search import as_list
from vesselflow.options import as_switch, optional
from vesselflow.training.examples import Example
from vesselflow.transforms.axes import reverse_axes

logger = logging.getLogger(__name__)

POOL_PIXELS = 24_000_000  # held at a time
EXAMPLE_PIXELS = 8_000_000  # of one image


class TrainingImages(Dataset):
    """A folder of one dimension. A file that cannot be used is passed over, and reported when training ends.

    Args:
        data: a file, folder or glob, or a list of them. None is the built-in sample.
        transform: reads and prepares an item.
        roi: regions to keep to, paired with the images by name.
        labels: masks to learn, for supervised fine-tuning.
        threshold_labels: masks that only `fit_threshold` gets to see.
    """

    def __init__(
        self,
        data: Any,
        transform: Callable,
        stack: Any = False,
        roi: Any = None,
        labels: Any = None,
        threshold_labels: Any = None,
    ) -> None:
        stack = as_switch("stack", stack)
        given = {"region": optional(roi), "label": optional(labels), "threshold_label": optional(threshold_labels)}
        self.sources = find_inputs(data, stack=stack, exclude=[p for spec in given.values() for p in as_list(spec)])
        self.partners = {role: pair(self.sources, spec, stack=stack) for role, spec in given.items() if spec}
        self.rows = {s.name: {"input": s.label, "status": "ok", "message": "", "name": s.name} for s in self.sources}
        for role, partners in self.partners.items():
            for name, partner in partners.items():
                self.rows[name][role] = partner.label
        super().__init__([{"image": s, "region": self.partner(s, "region")} for s in self.sources], transform)
        self.spatial_dims = self._dimension()
        self._check_threshold_labels()
        self.held_out: set[int] = set()
        self._pool: dict[int, Example] = {}

    def partner(self, source: Source, role: str) -> Source | None:
        return self.partners.get(role, {}).get(source.name)

    def _fail(self, source: Source, error: InputError) -> None:
        message = str(error) if str(error).startswith(source.label) else f"{source.label}: {error}"
        self.rows[source.name] |= {"status": "failed", "message": message}
        if not self.usable():
            raise InputError(message)
        logger.warning("left out: %s", message)

    def usable(self) -> list[int]:
        return [index for index, source in enumerate(self.sources) if self.rows[source.name]["status"] == "ok"]

    def _dimension(self) -> int:
        first: dict[int, str] = {}
        for source in self.sources:
            try:
                first.setdefault(len(read_shape(source)), source.label)
            except InputError as error:
                self._fail(source, error)
        if len(first) > 1:
            raise InputError(f"{first[2]} is 2D but {first[3]} is 3D; train on one dimension at a time")
        return next(iter(first))

    def _check_threshold_labels(self) -> None:
        """They are not read until training is over, which is too late to learn that none of them fits."""
        problem = None
        for source in (self.sources[index] for index in self.usable() if "threshold_label" in self.partners):
            try:
                read_partner(self.partners["threshold_label"][source.name], read_geometry(source))
                return
            except InputError as error:
                problem = error
        if problem:
            raise problem

    def prepared(self, indices: Sequence[int], role: str) -> Iterator[tuple[int, dict[str, Any]]]:
        """The items that can be read. "image" is (1, *working), and "truth" the partner in `role`, if any."""
        for index in indices:
            source = self.sources[index]
            try:
                item = dict(self.data[index])
                for step in self.transform.transforms:  # a Compose would log a traceback for a bad file
                    item = step(item)
                partner = self.partner(source, role)
                item["truth"] = partner and read_partner(partner, item["geometry"])
            except InputError as error:
                self._fail(source, error)
                continue
            self.rows[source.name] |= item["choices"]
            yield index, item | {"image": reverse_axes(item["image"]).contiguous()}

    def examples(self, indices: Sequence[int], rng: np.random.Generator) -> Iterator[tuple[int, Example]]:
        for index in indices:
            if index in self._pool:
                yield index, self._pool[index]
                continue
            for _, item in self.prepared([index], "label"):
                image, preparation = item["image"][0], item["preparation"]
                region = torch.ones_like(image, dtype=torch.bool)
                if preparation.region is not None:
                    region = preparation.to_working(preparation.region, image.shape)
                example = Example(image, region)
                if item["truth"] is not None:
                    target = preparation.to_working(torch.from_numpy(item["truth"]), image.shape, torch.float16)
                    example = replace(example, target=preparation.loosen(target.clamp_(0, 1)), known=region)
                if image.numel() <= EXAMPLE_PIXELS:  # a window is chosen anew each time
                    self._pool[index] = example
                yield index, example.window(rng, EXAMPLE_PIXELS)

    def draw(self, rng: np.random.Generator) -> dict[int, Example]:
        """A random choice of the images that fits in memory; all of them if they do."""
        usable = set(self.usable()) - self.held_out
        order = [index for index in rng.permutation(len(self.sources)).tolist() if index in usable]
        drawn, pixels = {}, 0
        for index, example in self.examples(order, rng):
            drawn[index], pixels = example, pixels + max(example.image.numel(), POOL_PIXELS // 200)
            if pixels >= POOL_PIXELS:
                break
        self._pool = {index: example for index, example in self._pool.items() if index in drawn}
        if not drawn:
            raise InputError("no image is left to train on; see the reasons above")
        return drawn

    def take_over(self, rows: Mapping[str, dict[str, Any]]) -> None:
        """Adds what a checkpoint or another rank knows of the same images. A failure stays one."""
        for name, theirs in rows.items():
            ours = self.rows[name]
            outcome = {key: (theirs if ours["status"] == "ok" else ours)[key] for key in ("status", "message")}
            ours |= theirs | outcome | {"input": ours["input"]}

    def summary(self) -> list[dict[str, Any]]:
        unread = {"message": "not read: the run was too short to come to every image"}
        return [row if row["message"] or "polarity" in row else row | unread for row in self.rows.values()]

    def failures(self) -> list[str]:
        return [row["message"] for row in self.rows.values() if row["status"] != "ok"]
