"""Centrelines, radii, junctions and the figures that follow from them, for any mask."""

from vesselflow.measuring.export import write_measurements
from vesselflow.measuring.measurements import Measurements, measure

__all__ = ["Measurements", "measure", "write_measurements"]
