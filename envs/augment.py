"""Random changes to training scenes that keep their labels true. Nothing is ever flipped."""

import torch
from torch.nn import functional as F

from ..attention.geometry import cell_offsets, to_boxes, to_windows
from .draws import Draws
from .scenes import Scenes


def augment(scenes: Scenes, draws: Draws, shift: float, stretch: float = 0.0, invert: bool = False) -> Scenes:
    """Shifts and stretches each axis by up to those shares of the image, and changes the brightness
    by up to 20%. With `invert`, half of the scenes become negatives. Boxes move with the pixels."""
    images, labels, boxes = scenes
    height, width = images.shape[2:]
    move, scale = draws.uniform(-2 * shift, 2 * shift, 2), draws.uniform(1 - stretch, 1 + stretch, 2)
    x = (cell_offsets(width, move) - move[:, :1]) / scale[:, :1]
    y = (cell_offsets(height, move) - move[:, 1:]) / scale[:, 1:]
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[..., None]), -1)
    pixels = F.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)
    pixels = pixels.mul_(draws.uniform(0.8, 1.2)[..., None, None]).clamp_(max=255).round_().byte()
    if invert:
        pixels ^= 255 * draws.integers(2).byte()[..., None, None]
    if boxes is not None:
        centres, sizes = to_windows(boxes, width, height).split(2, -1)
        moved = torch.cat([centres * scale[:, None] + move[:, None], sizes * scale[:, None]], -1)
        boxes = to_boxes(moved, width, height) * (boxes[..., 2:3] > 0)
    return Scenes(pixels, labels, boxes)
