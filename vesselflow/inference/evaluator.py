"""The engine that segments a cohort."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from monai.engines import Evaluator, IterationEvents

from vesselflow.cohort import Case, in_lanes, is_small
from vesselflow.devices import process_group, wait_for_all
from vesselflow.inference.dataset import CohortDataset
from vesselflow.inference.pipeline import Pipeline


class CohortEvaluator(Evaluator):
    """Segments what is missing or stale, one input an iteration, and writes the summary.

    An input that fails is recorded and the run goes on; `check` then raises. Small inputs are worked on two at a time.
    Under torchrun the ranks share the inputs and the output folder.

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

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        weights = self.pipeline.networks.digests()
        with process_group() as (rank, ranks):
            pending = self.cohort.pending([self.settings, sorted(weights.values())])
            wait_for_all()  # every rank has seen the same folder before any changes it
            share = pending[rank::ranks]
            run = {"weights": weights, "device": str(self.state.device), "ranks": ranks, "settings": self.settings}
            with self.cohort.running(share, run, lead=rank == 0):
                with closing(in_lanes(self._segment, share, lambda case: is_small(case.source))) as self._results:
                    self.data_loader, self.state.epoch_length = share, len(share)
                    if share:
                        super().run(global_epoch)
                wait_for_all()

    def check(self) -> None:
        """Raises if any input failed."""
        self.cohort.check()

    def _segment(self, case: Case) -> dict[str, Any]:
        """The case's data, or nothing if it failed."""
        with self.cohort.attempt(case):
            self.cohort.begin(case)
            data = self.pipeline(dict(self.items[case.name]))
            figures = data["measurements"].summary if "measurements" in data else {}
            self.cohort.succeed(case, data["files"], data["choices"] | figures)
            return data
        return {}

    def _iteration(self, engine: Evaluator, case: Any) -> dict[str, Any]:
        engine.state.output = data = next(self._results)
        if data:
            engine.fire_event(IterationEvents.FORWARD_COMPLETED)
            engine.fire_event(IterationEvents.MODEL_COMPLETED)
        return data
