"""The two ways to name a rectangle, and the conversions between them.

A *window* is `(x, y, w, h)`: its centre in [-1, 1] (x to the right, y down, ±1 at the image's
outer edges) and its size as a share of the image. A *box* is `(left, top, w, h)` in pixels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def to_boxes(windows: Tensor, width: float, height: float) -> Tensor:
    """Windows `(..., 4)` as pixel boxes on an image of the given size."""
    centre, size = windows.split(2, -1)
    sides = torch.stack([windows.new_full((), side) for side in (width / 2, height / 2, width, height)])
    return torch.cat([centre + 1 - size, size], -1) * sides


def to_windows(boxes: Tensor, width: float, height: float) -> Tensor:
    """Pixel boxes `(..., 4)` as windows on an image of the given size."""
    left, top, w, h = boxes.unbind(-1)
    return torch.stack([(2 * left + w) / width - 1, (2 * top + h) / height - 1, w / width, h / height], -1)


def to_shares(sizes: Tensor | Sequence[float], width: float, height: float) -> Tensor:
    """Sizes `(..., 2)` in pixels as a window's sizes."""
    return torch.as_tensor(sizes) / torch.tensor([width, height])


def cell_offsets(cells: int, like: Tensor) -> Tensor:
    """The centres of `cells` equal parts of [-1, 1]. Times a size, plus a centre, they tile a window."""
    return torch.linspace(1 / cells - 1, 1 - 1 / cells, cells, device=like.device)


def bumps(x: Tensor, y: Tensor, centres: Tensor, spreads: Tensor) -> Tensor:
    """Log-weights `(batch, bumps, rows * columns)` of Gaussians `(batch, bumps, 2)`, on a grid whose columns
    and rows are at `x` and `y` `(batch, ·)`. They carry no gradient."""
    across = ((x[:, None] - centres[..., :1]) / spreads[..., :1]).square()
    down = ((y[:, None] - centres[..., 1:]) / spreads[..., 1:]).square()
    return (-0.5 * (down[..., None] + across[..., None, :])).flatten(2).detach()


def middles(boxes: Tensor) -> Tensor:
    """The centres `(..., 2)` of boxes, in pixels."""
    return boxes[..., :2] + boxes[..., 2:] / 2


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of boxes `(..., 4)`; 0 where both are empty."""
    low = torch.maximum(a[..., :2], b[..., :2])
    high = torch.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    both = _area((high - low).clamp(min=0))
    return both / (_area(a[..., 2:]) + _area(b[..., 2:]) - both).clamp(min=1e-9)


def holds(outer: Tensor, inner: Tensor) -> Tensor:
    """Whether each `outer` box contains the centre of its `inner` box."""
    return ((middles(inner) - middles(outer)).abs() <= outer[..., 2:] / 2).all(-1)


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]
