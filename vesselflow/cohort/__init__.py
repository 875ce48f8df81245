"""Many inputs into one output folder, with nothing lost, hidden or done twice. Needs neither torch nor MONAI."""

from vesselflow.cohort.cases import Case, Cohort, all_or_none, raise_failures
from vesselflow.cohort.lanes import in_lanes, is_small
from vesselflow.cohort.ledger import Ledger
from vesselflow.cohort.measuring import measure_masks, measure_on

__all__ = [
    "Case",
    "Cohort",
    "Ledger",
    "all_or_none",
    "in_lanes",
    "is_small",
    "measure_masks",
    "measure_on",
    "raise_failures",
]
