"""Drawn vessels and decoys in 2D and 3D, whose truth is known."""

from vesselflow.drawing.scenes import Scene, Studio, phantom
from vesselflow.drawing.style import Style, read_style

__all__ = ["Scene", "Studio", "Style", "phantom", "read_style"]
