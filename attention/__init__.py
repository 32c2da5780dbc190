"""Tensor operations that know nothing of tasks or training."""

from .additive import AdditiveAttention
from .gaussian import gaussian_read
from .geometry import iou, to_boxes, to_windows
from .sensor import Sensor, SummedArea
from .transformer import SpatialTransformer

__all__ = [
    "AdditiveAttention",
    "Sensor",
    "SpatialTransformer",
    "SummedArea",
    "gaussian_read",
    "iou",
    "to_boxes",
    "to_windows",
]
