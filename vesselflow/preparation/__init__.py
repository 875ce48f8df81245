"""Everything that is read off an image before the network sees it."""

from vesselflow.preparation.pipeline import Preparation, prepare

__all__ = ["Preparation", "prepare"]
