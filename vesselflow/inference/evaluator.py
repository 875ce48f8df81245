"""The engine that segments a cohort."""

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from monai.engines import Evaluator, IterationEvents

from vesselflow.cohort import Case
from vesselflow.devices import process_group, wait_for_all
from vesselflow.errors import InputError
from vesselflow.inference.dataset import CohortDataset
from vesselflow.inference.pipeline import Pipeline
from vesselflow.io import read_shape

SMALL = 10_000_000  # voxels; a larger image is not read ahead, and is written before the next one is computed


@dataclass
class _Job:
    case: Case
    data: dict[str, Any]
    read_ahead: Future[bool]


class CohortEvaluator(Evaluator):
    """Segments what is missing or stale, one input an iteration, and writes the summary.

    An input that fails is recorded and the run goes on; `check` then raises. While one small image is computed, threads
    read the next and write the last. Under torchrun the ranks share the inputs and the output folder.

    Args:
        settings: all that the results depend on, apart from the inputs and the weights.
    """

    def __init__(
        self,
        dataset: CohortDataset,
        pipeline: Pipeline,
        settings: Mapping[str, Any] | None = None,
        val_handlers: Sequence | None = None,
    ) -> None:
        super().__init__(pipeline.networks.device, (), val_handlers=val_handlers, decollate=False)
        self.cohort, self.pipeline, self.settings = dataset.cohort, pipeline, dict(settings or {})
        self.items = {item["name"]: item for item in dataset.data}
        self._writing: Future[None] | None = None

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        weights = self.pipeline.networks.digests()
        with process_group() as (rank, ranks):
            pending = self.cohort.pending([self.settings, sorted(weights.values())])
            wait_for_all()  # every rank has seen the same folder before any changes it
            share = pending[rank::ranks]
            run = {"weights": weights, "device": str(self.state.device), "ranks": ranks, "settings": self.settings}
            with self.cohort.running(share, run, lead=rank == 0):
                with ThreadPoolExecutor(1) as self._reader, ThreadPoolExecutor(1) as self._writer:
                    self.data_loader, self.state.epoch_length = self._jobs(share), len(share)
                    if share:
                        super().run(global_epoch)
                    self._await_writer()
                wait_for_all()

    def check(self) -> None:
        """Raises if any input failed."""
        self.cohort.check()

    def _read_if_small(self, case: Case, data: dict[str, Any]) -> bool:
        try:
            small = case.source.kind == "file" and math.prod(read_shape(case.source)) <= SMALL
        except InputError:
            return False  # it fails again in its turn
        if small:
            self.pipeline.read(data)
        return small

    def _jobs(self, cases: Sequence[Case]) -> Iterator[_Job]:
        """Each job is handed out once the next one has been started."""
        waiting: list[_Job] = []
        for case in cases:
            data = dict(self.items[case.name])
            waiting.append(_Job(case, data, self._reader.submit(self._read_if_small, case, data)))
            if len(waiting) > 1:
                yield waiting.pop(0)
        yield from waiting

    def _await_writer(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def _finish(self, case: Case, data: dict[str, Any]) -> None:
        with self.cohort.attempt(case):
            self.pipeline.finish(data)
            figures = data["measurements"].summary if "measurements" in data else {}
            self.cohort.succeed(case, data["files"], data["choices"] | figures)

    def _iteration(self, engine: Evaluator, job: Any) -> dict[str, Any]:
        case, data, computed = job.case, job.data, False
        with self.cohort.attempt(case):
            self.cohort.begin(case)
            if not (small := job.read_ahead.result()):
                self._await_writer()
                self.pipeline.read(data)
            self.pipeline.compute(data)
            computed = True
        if not computed:
            data.clear()
            return data
        engine.state.output = data
        engine.fire_event(IterationEvents.FORWARD_COMPLETED)
        engine.fire_event(IterationEvents.MODEL_COMPLETED)
        self._await_writer()
        self._writing = self._writer.submit(self._finish, case, dict(data))
        if not small:
            self._await_writer()
        return data
