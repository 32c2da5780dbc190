"""Random changes to training scenes that keep their labels true."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..attention import Photos
from ..attention.geometry import cell_offsets, to_boxes, to_windows
from .draws import Draws
from .scenes import Scenes


def augment(
    scenes: Scenes,
    draws: Draws,
    shift: float | tuple[float, float],
    stretch: float = 0.0,
    invert: bool = False,
    flip: bool = False,
    zoom: float = 0.0,
) -> Scenes:
    """Shifts and stretches each axis by up to those shares of the image, and changes the brightness by
    up to 20%. With `zoom`, it also zooms in by up to that, and no edge comes into view, where it would draw
    a search. With `invert`, half of the scenes become negatives, and with `flip` half are mirrored. Boxes
    move with the pixels. `Photos` only note the changes, which their reads apply."""
    images, labels, boxes = scenes
    height, width = images.shape[2:]
    shifts = shift if isinstance(shift, tuple) else (shift, shift)
    move = torch.cat([draws.uniform(-2 * share, 2 * share) for share in shifts], 1)
    scale = draws.uniform(1 - stretch, 1 + stretch, 2)
    brightness = draws.uniform(0.8, 1.2)
    if zoom:
        scale = scale * draws.uniform(1, 1 + zoom)
        move = move.clamp(1 - scale, scale - 1)
    if flip:
        scale = torch.cat([scale[:, :1] * (1 - 2 * draws.integers(2)), scale[:, 1:]], 1)
    if not isinstance(images, Photos):
        images = _redrawn(images, scale, move, brightness)
        if invert:
            images ^= 255 * draws.integers(2).byte()[..., None, None]
    elif invert:
        raise ValueError("large photos cannot be inverted")
    else:
        images = images.changed(scale, move, brightness)
    if boxes is not None:
        centres, sizes = to_windows(boxes, width, height).split(2, -1)
        centres, present = centres * scale[:, None] + move[:, None], boxes[..., 2:3] > 0
        boxes = to_boxes(torch.cat([centres, sizes * scale[:, None].abs()], -1), width, height) * present
        if boxes.shape[1] > labels.shape[1]:  # objects that leave the view give way to those that stay
            gone = ~present | (centres.abs() > 1).any(-1, keepdim=True)
            boxes = (boxes * ~gone).take_along_dim(gone.byte().argsort(dim=1, stable=True), 1)
    return Scenes(images, labels, boxes)  # type: ignore


def _redrawn(images: Tensor, scale: Tensor, move: Tensor, brightness: Tensor) -> Tensor:
    height, width = images.shape[2:]
    x = (cell_offsets(width, move) - move[:, :1]) / scale[:, :1]
    y = (cell_offsets(height, move) - move[:, 1:]) / scale[:, 1:]
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[..., None]), -1)
    pixels = F.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)
    return pixels.mul_(brightness[..., None, None]).clamp_(max=255).round_().byte()
