"""Brings deep images, which are those of more than 8 bits, signed or floating, down to 8 bits."""

import numpy as np
from PIL import Image

from ..usage.errors import UsageError
from .images import as_image

Levels = tuple[float, float]
"""The values that become black and white."""

_TOPS = (1, 255, 1023, 4095, 16383, 65535)
_STRAY_SHARE = 0.0005
_ROWS = 256


def extremes(pixels: np.ndarray) -> tuple[float, float, float, float]:
    """The least and greatest value, and then the same without the few strays at either end."""
    values = pixels[..., :3].ravel()
    if values.dtype.kind == "f":
        values = values[np.isfinite(values)]
    if not len(values):
        return 0, 0, 0, 0
    strays = min(int(_STRAY_SHARE * len(values)) + 1, (len(values) - 1) // 2)
    values = np.sort(values, kind="stable" if values.itemsize <= 2 else None)  # by radix, where it can be
    return float(values[0]), float(values[-1]), float(values[strays]), float(values[-1 - strays])


def levels_of_set(all_extremes: np.ndarray) -> Levels:
    """The range of images with these `extremes` `(images, 4)`. Where it fills most of a usual range, such
    as that of 10 bits, it is that one."""
    low, high = all_extremes[:, 0].min(), all_extremes[:, 1].max()
    inner_low, inner_high = all_extremes[:, 2].min(), all_extremes[:, 3].max()
    if 0 < inner_high - inner_low < (high - low) / 4:  # hot pixels, or a mark for missing data
        low, high = inner_low, inner_high
    usual = levels_of_depth(low, high)
    return usual if high - low >= 0.75 * (usual[1] - usual[0]) or high == low else (float(low), float(high))


def levels_of_depth(low: float, high: float) -> Levels:
    """The narrowest usual range that holds these values, or else just them."""
    top = next((top for top in _TOPS if high <= top), None)
    return (0.0, float(top)) if top and low >= 0 else (float(low), float(max(high, low + 1e-6)))


def is_usual(levels: Levels) -> bool:
    return levels[0] == 0 and levels[1] in _TOPS


def levels_of_type(pixels: np.ndarray) -> Levels:
    top = 65535 if pixels.dtype == np.uint16 else 1 if pixels.dtype.kind == "f" else 255
    if not 0 <= pixels.min() <= pixels.max() <= top:
        raise UsageError(
            f"{pixels.dtype} pixels must run from 0 to {top}, not {pixels.min()} to {pixels.max()}"
        )
    return 0, top


def eight_bits(pixels: np.ndarray, levels: Levels) -> Image.Image:
    """Values past the levels are clipped, and those that are no number become black."""
    scaled = _scaled(pixels[..., :3], levels)
    if pixels.shape[2] == 4:
        alpha = pixels[..., 3:]
        scaled = np.concatenate([scaled, _scaled(alpha, levels_of_depth(0, alpha.max()))], 2)
    return as_image(scaled)


def _scaled(values: np.ndarray, levels: Levels) -> np.ndarray:
    """A few rows at a time, since all of a large photo's values as floats would take gigabytes."""
    (low, high), result = levels, np.empty(values.shape, np.uint8)
    for top in range(0, len(values), _ROWS):
        with np.errstate(over="ignore"):
            scaled = (values[top : top + _ROWS] - low) * (255 / (high - low))
        result[top : top + _ROWS] = np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).round(out=scaled)
    return result
