"""What a run leaves to look at: a picture for each case and one page for all."""

from vesselflow.report.page import write_report
from vesselflow.report.pictures import overlay

__all__ = ["overlay", "write_report"]
