"""The unfolded network, whose weights serve any network and any pilots.

Axes are added with `expand_dims`, because LiteRT cannot index with `None` when shapes are dynamic.
"""

from cfdetect.models.unfolded.model import (
    Unfolded,
    UnfoldedOptions,
    build_unfolded,
    load_unfolded,
    pack_unfolded,
)
from cfdetect.models.unfolded.offset_model import OffsetUnfolded, load_offset_unfolded

__all__ = [
    "OffsetUnfolded",
    "Unfolded",
    "UnfoldedOptions",
    "build_unfolded",
    "load_offset_unfolded",
    "load_unfolded",
    "pack_unfolded",
]
