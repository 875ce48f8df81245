"""Scores of a segmentation against its truth, in 2D and 3D alike.

Masks, truths and regions are arrays of one shape, and any value but zero is inside. Only the `region` counts, where
one is given. Every metric is in 0..1, and higher is better.
"""

from vesselflow.evaluation.error_map import error_map
from vesselflow.evaluation.metrics import (
    METRICS,
    accuracy,
    auc,
    cldice,
    dice,
    local_accuracy,
    mean_row,
    score_case,
    sensitivity,
    specificity,
)
from vesselflow.evaluation.threshold import DiceCurve, best_threshold

__all__ = [
    "METRICS",
    "DiceCurve",
    "accuracy",
    "auc",
    "best_threshold",
    "cldice",
    "dice",
    "error_map",
    "local_accuracy",
    "mean_row",
    "score_case",
    "sensitivity",
    "specificity",
]
