"""Where the ink of each line lies: a measurement that takes a moment, and needs no training."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...attention.lines import line_ends


class Ink(NamedTuple):
    boxes: Tensor
    """`(images, 4)`: left, top, width and height."""
    light: Tensor
    """`(images,)`: whether it is lighter than its background."""


def find_ink(images: Tensor) -> Ink:
    """Of uint8 images whose text runs to the right. Ink is taken to be where brightness changes sharply along
    a row, which passes over shading, underlines and what all the images have in common, such as a frame."""
    grey = images.float().mean(1, keepdim=True)
    inside = torch.arange(1, grey.shape[3] + 1) < line_ends(images)[:, None, None, None]
    smooth = F.avg_pool2d(grey, (3, 1), 1, (1, 0), count_include_pad=False)
    edges = F.pad(smooth.diff(dim=3).abs(), (0, 1)) * inside
    edges = (edges - edges.quantile(0.25, 0)).clamp(min=0)
    edges = (edges - 0.3 * edges.amax((1, 2, 3), keepdim=True)).clamp(min=0)[:, 0] + 1e-9
    (left, right), (top, bottom) = _span(edges.sum(1), 0.01), _span(edges.sum(2), 0.04)
    # Strokes cover less than their background does, so they skew the brightness their way.
    values = grey.masked_fill(~inside, torch.nan).flatten(1)
    light = values.nanmean(1) > values.nanmedian(1).values
    return Ink(torch.stack([left, top, right - left, bottom - top], 1), light)


def _span(profile: Tensor, tail: float) -> tuple[Tensor, Tensor]:
    """From the first place to the last that leave a `tail` of each profile's sum outside."""
    shares = profile.cumsum(1) / profile.sum(1, keepdim=True)
    return (shares < tail).sum(1).float(), (shares < 1 - tail).sum(1).float() + 2
