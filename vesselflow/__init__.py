"""Vessel segmentation that needs no labels."""

__version__ = "0.1.0"
