"""Tensor operations that know nothing of tasks or training."""

from .additive import AdditiveAttention
from .alignment import ctc_log_likelihood, place_symbols, symbol_scores
from .gaussian import gaussian_read
from .geometry import bumps, cell_offsets, iou, to_boxes, to_shares, to_windows
from .photos import Photos, digest, pixels
from .sensor import Sensor, SummedArea
from .source import Source, source_of
from .transformer import SpatialTransformer

__all__ = [
    "AdditiveAttention",
    "Photos",
    "Sensor",
    "Source",
    "SpatialTransformer",
    "SummedArea",
    "bumps",
    "cell_offsets",
    "ctc_log_likelihood",
    "digest",
    "gaussian_read",
    "iou",
    "pixels",
    "place_symbols",
    "source_of",
    "symbol_scores",
    "to_boxes",
    "to_shares",
    "to_windows",
]
