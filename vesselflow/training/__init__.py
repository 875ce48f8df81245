"""Training without labels, in stages, and fine-tuning with them."""

from vesselflow.training.course import Course
from vesselflow.training.images import TrainingImages
from vesselflow.training.losses import StageLoss
from vesselflow.training.optimizer import Muon
from vesselflow.training.run_folder import RunFolder
from vesselflow.training.stages import Stage
from vesselflow.training.start import Start
from vesselflow.training.supervision import FitThreshold, KeepBest
from vesselflow.training.trainer import MixedPrecisionInferer, StagedTrainer
from vesselflow.training.watching import Watcher

__all__ = [
    "Course",
    "FitThreshold",
    "KeepBest",
    "MixedPrecisionInferer",
    "Muon",
    "RunFolder",
    "Stage",
    "StageLoss",
    "StagedTrainer",
    "Start",
    "TrainingImages",
    "Watcher",
]
