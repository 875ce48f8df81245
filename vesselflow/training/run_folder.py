"""What a run leaves on disk, and how it goes on after an interruption."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from ignite.engine import Events

from vesselflow.cohort.cases import raise_failures
from vesselflow.cohort.ledger import Ledger
from vesselflow.cohort.summary import SUMMARY, record_run
from vesselflow.devices import wait_for_all
from vesselflow.errors import InputError
from vesselflow.io import atomic_path, write_table
from vesselflow.io.atomic import PARTIAL
from vesselflow.networks import save_network
from vesselflow.options import as_path, as_switch
from vesselflow.training.images import TrainingImages
from vesselflow.training.trainer import StagedTrainer

logger = logging.getLogger(__name__)

CHECKPOINT_VERSION = 1
MODEL, LATEST, CHECKPOINT = "model.pt", "latest.pt", "checkpoint.pt"


def _share_rows(images: TrainingImages) -> None:
    """Each rank draws its own images, and the one summary has to tell of them all."""
    if dist.is_initialized():
        gathered: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(gathered, images.rows)
        for rows in reversed(gathered):
            images.take_over(rows)


class RunFolder:
    """Writes a checkpoint after each epoch, and model.pt once training is complete.

    Args:
        settings: what a resumed run has to share with the interrupted one.
        keep: further parts with a `state_dict`, by name.
        finish: changes the trained network before it is saved.
    """

    def __init__(
        self,
        output_dir: Any,
        resume: Any = False,
        settings: Mapping[str, Any] | None = None,
        keep: Mapping[str, Any] | None = None,
        finish: Callable[[StagedTrainer], None] | None = None,
    ) -> None:
        self.folder, self.resume = as_path(output_dir), as_switch("resume", resume)
        self.settings, self.keep, self.finish = dict(settings or {}), dict(keep or {}), finish

    def attach(self, trainer: StagedTrainer) -> None:
        trainer.add_event_handler(Events.STARTED, self.open)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.checkpoint)
        trainer.add_event_handler(Events.COMPLETED, self.close)

    def _parts(self, trainer: StagedTrainer) -> dict[str, Any]:
        course = trainer.course
        return {"network": course.network, "teacher": course.teacher, "optimizer": trainer.optimizer, **self.keep}

    def open(self, trainer: StagedTrainer) -> None:
        images = trainer.course.images
        names = [source.name for source in images.sources]
        self.settings |= {"inputs": names, "epochs": trainer.state.max_epochs, "steps": trainer.steps}
        self.settings |= {"roi": "region" in images.partners, "labels": "label" in images.partners}
        if self.folder.is_file():
            raise InputError(f"{self.folder}: is a file; name a folder for the run")
        interrupted = (self.folder / CHECKPOINT).exists()
        if interrupted and self.resume:
            self._restore(trainer)
        # A run that was killed while it tidied up has its model, and only the tidying is left.
        if (self.folder / MODEL).exists() and trainer.state.iteration < trainer.steps:
            raise InputError(f"{self.folder / MODEL}: this run is finished; name another folder, or --from that file")
        if interrupted and not self.resume:
            raise InputError(f"{self.folder}: holds an interrupted run; add --resume, or name another folder")
        for name in () if interrupted else (SUMMARY, LATEST):
            if (self.folder / name).exists():
                raise InputError(f"{self.folder / name}: would be replaced; give the run a folder of its own")
        wait_for_all()  # every rank has looked before the first one writes
        if trainer.state.rank == 0:
            for partial in self.folder.glob(f"{PARTIAL}*.pt"):  # left by a kill
                partial.unlink()
            settings = {name: value for name, value in self.settings.items() if name != "inputs"}
            run = {"job": "train", "inputs": len(names), "from_step": trainer.state.iteration, "settings": settings}
            record_run(Ledger(self.folder), run | {"device": str(trainer.state.device), "ranks": trainer.state.ranks})

    def _restore(self, trainer: StagedTrainer) -> None:
        path = self.folder / CHECKPOINT
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
            newer = stored["format_version"] > CHECKPOINT_VERSION
        except Exception as error:  # torch raises a different type for each way that a file can be broken
            raise InputError(f"{path}: not a vesselflow checkpoint, or a damaged one") from error
        if newer:
            raise InputError(f"{path}: a checkpoint of format {stored['format_version']} needs a newer vesselflow")
        if changed := [name for name, value in stored["settings"].items() if self.settings.get(name, value) != value]:
            raise InputError(f"{path}: the run had other {', '.join(changed)}; resume it with its first command")
        for name, part in self._parts(trainer).items():
            part.load_state_dict(stored[name])
        trainer.course.images.take_over(stored["rows"])
        trainer.state.epoch, trainer.state.iteration = stored["epoch"], stored["epoch"] * trainer.state.epoch_length
        logger.info("Resuming after epoch %d of %d", trainer.state.epoch, trainer.state.max_epochs)

    def checkpoint(self, trainer: StagedTrainer) -> None:
        _share_rows(trainer.course.images)
        if trainer.state.rank:
            return
        stored = {name: part.state_dict() for name, part in self._parts(trainer).items()}
        stored |= {"format_version": CHECKPOINT_VERSION, "epoch": trainer.state.epoch, "settings": self.settings}
        with atomic_path(self.folder / CHECKPOINT) as partial, partial.open("wb") as file:
            torch.save(stored | {"rows": trainer.course.images.rows}, file)
        save_network(trainer.course.network, self.folder / LATEST)

    def close(self, trainer: StagedTrainer) -> None:
        if trainer.state.rank:
            return
        images = trainer.course.images
        if self.finish is not None:
            self.finish(trainer)
        write_table(self.folder / SUMMARY, images.summary())
        if not (self.folder / MODEL).exists():
            save_network(trainer.course.network, self.folder / MODEL)
        for name in (LATEST, CHECKPOINT):
            (self.folder / name).unlink(missing_ok=True)
        logger.info("The weights are in %s", self.folder / MODEL)
        raise_failures(images.failures(), len(images.rows), self.folder / SUMMARY)
