"""Vessel segmentation that needs no labels."""

from typing import TYPE_CHECKING, Any

from vesselflow.allocator import ask_for_huge_pages

if TYPE_CHECKING:
    from vesselflow.api import Segmentation, measure, segment

__version__ = "0.1.0"
__all__ = ["Segmentation", "measure", "segment"]

ask_for_huge_pages()


def __getattr__(name: str) -> Any:
    """The functions are imported on first use, so that `vesselflow --help` does not wait for their libraries."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vesselflow import api

    return getattr(api, name)
