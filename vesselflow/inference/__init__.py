"""Segmenting images with trained weights, and scoring the results."""

from vesselflow.inference.dataset import CohortDataset
from vesselflow.inference.evaluator import CohortEvaluator
from vesselflow.inference.inferer import FlowInferer
from vesselflow.inference.pipeline import Pipeline
from vesselflow.inference.scoring import ScoringEvaluator
from vesselflow.inference.weights import Networks

__all__ = ["CohortDataset", "CohortEvaluator", "FlowInferer", "Networks", "Pipeline", "ScoringEvaluator"]
