"""Area means of cells that are laid over crops, and the level of a pyramid to take a crop from.

Edges are in the crop's pixels. Those of a mirrored window run backwards.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .compiling import kernel

Window = tuple[float, float, float, float]
WHOLE = (0.0, 0.0, 1.0, 1.0)

_FEWEST_PIXELS = 16  # along the shorter side of the coarsest level
_MOST_STRETCH = 4  # cells that are longer than this blur across, so that their crops stay small


def top_level(width: int, height: int) -> int:
    """The coarsest level of a photo. A pixel of level `k` is the rounded mean of `2^k × 2^k` of its own."""
    return max(0, (min(width, height) // _FEWEST_PIXELS).bit_length() - 1)


def window_levels(cells: Tensor, top: int) -> Tensor:
    """For cells `(..., 2)` of that many pixels, the level at which they are 1.4 to 2.8 pixels across."""
    across = torch.maximum(cells.amin(-1), cells.amax(-1) / _MOST_STRETCH)
    return (across.log() / math.log(2) - 0.5).floor().clamp(0.0, float(top))


def overview_level(cell: float, top: int) -> int:
    """The coarsest level whose pixels are no larger than a cell, but for the rounding of a count of cells."""
    return min(max(0, math.floor(math.log2(cell * 1.02))), top)


def cell_edges(centre: Tensor, size: Tensor, cells: int) -> Tensor:
    """`(..., cells + 1)` places in [-1, 1], for centres and sizes `(..., 1)` along one axis."""
    steps = torch.arange(-cells, cells + 1, 2, dtype=size.dtype, device=size.device) / cells
    return centre + size * steps


def overlaps(edges: Tensor, pixels: int) -> Tensor:
    """How much of each pixel lies in each cell: `(..., cells, pixels)`."""
    places = torch.arange(pixels + 1, dtype=edges.dtype, device=edges.device)
    past = (edges[..., None] - places).relu()  # `clamp` would double the gradient of an edge between pixels
    covered = past[..., :-1] - past[..., 1:]
    return covered[..., 1:, :] - covered[..., :-1, :]


def cell_sums(crops: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """The sums `(count, channels, rows, columns)` of float crops `(count, height, width, channels)`.

    It serves any device, and is differentiable in the edges `(count, cells + 1)`.
    """
    _, height, width, channels = crops.shape
    lines = overlaps(ys, height) @ crops.flatten(2)
    planes = lines.unflatten(2, (width, channels)).permute(0, 3, 1, 2)
    return planes @ overlaps(xs, width).mT[:, None]


def shrunk_in_place(images: Tensor, columns: int, rows: int) -> Tensor:
    """What a pyramid's overview gives of whole uint8 images, made on their own device."""
    height, width = images.shape[2:]
    side = 2 ** overview_level(min(width / columns, height / rows), top_level(width, height))
    xs, ys = (
        torch.arange(cells + 1, device=images.device) * (pixels / side / cells)
        for cells, pixels in ((columns, width), (rows, height))
    )
    with torch.autocast("cuda" if images.is_cuda else "cpu", enabled=False):
        level = F.avg_pool2d(F.pad(images.float(), (0, -width % side, 0, -height % side), "replicate"), side)
        sums = overlaps(ys, level.shape[2]) @ (level + 0.5).floor() @ overlaps(xs, level.shape[3]).T
    return (sums * (side**2 * columns * rows / (width * height)) + 0.5).clamp(max=255).byte()


@kernel(error_model="numpy", fastmath={"contract"})
def fill_cells(
    crops: np.ndarray, xs: np.ndarray, ys: np.ndarray, gains: np.ndarray, top: float, cells: np.ndarray
) -> None:
    """Fills `cells` with `cell_sums` of uint8 crops, times `gains`, up to `top`. Integers are rounded."""
    count, channels, rows, columns = cells.shape
    width, step = crops.shape[2], np.uint64(channels)
    lines, half = crops.reshape(count, crops.shape[1], -1), np.float32(0.5 if top > 1 else 0)
    firsts, sums, most = np.empty(columns, np.uint64), np.empty(columns, np.float32), np.float32(top)
    for crop in range(count):
        # Every cell gets the same number of taps, a multiple of three, so that the loop has no branch.
        taps = (int(np.abs(np.diff(xs[crop])).max()) + 4) // 3 * 3
        weights = np.empty((taps, columns), np.float32)
        for i in range(columns):
            low, high = min(xs[crop, i], xs[crop, i + 1]), max(xs[crop, i], xs[crop, i + 1])
            firsts[i] = int(low) * channels
            for tap in range(taps):
                x = int(low) + tap
                weights[tap, i] = max(0.0, min(high, x + 1) - max(low, x)) * gains[crop]
        line = np.zeros((width + taps + 1) * channels, np.float32)
        for j in range(rows):
            low, high = min(ys[crop, j], ys[crop, j + 1]), max(ys[crop, j], ys[crop, j + 1])
            line[:] = 0
            for y in range(int(low), math.ceil(high)):
                weight, source = np.float32(min(high, y + 1) - max(low, y)), lines[crop, y]
                for x in range(len(source)):
                    line[x] += weight * np.float32(source[x])
            for channel in range(channels):
                sums[:] = half
                for tap in range(0, taps, 3):
                    part, a, b, c = (
                        line[tap * channels + channel :],
                        weights[tap],
                        weights[tap + 1],
                        weights[tap + 2],
                    )
                    for i in range(columns):
                        at = firsts[i]
                        sums[i] += a[i] * part[at] + b[i] * part[at + step] + c[i] * part[at + step + step]
                target = cells[crop, channel, j]
                for i in range(columns):
                    target[i] = min(sums[i], most)
