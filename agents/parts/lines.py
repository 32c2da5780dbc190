"""Reading a line of text with convolutions, at a usual scale and no further than it goes."""

import math
from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from ...attention import pixels
from ...attention.lines import line_ends, may_trim
from ...envs.scenes import TaskSpec
from ...envs.usage.settings import Extent
from .backbones import BackboneSettings
from .tones import toned

_MARGIN, _ROUNDED = 8, 16  # in resized pixels: the blank that is read past a line's end, and a view's width


class ViewSettings(BackboneSettings):
    """Of an agent whose convolutions read the whole image."""

    shrink: PositiveInt = 1
    """The image is first made this many times smaller, each way."""
    resize: Extent = (1, 1)
    """Its width and height are then multiplied by these, to give a text's symbols a usual size."""
    trim: bool = False
    """Whether a line of text is standardised by its own pixels alone, and its flat end is left unread."""

    def stride(self, factor: float) -> tuple[float, float]:
        """The pixels across and down to one cell of a map that the convolutions make `factor` times
        smaller."""
        return factor * self.shrink / self.resize[0], factor * self.shrink / self.resize[1]


class View(NamedTuple):
    pixels: Tensor
    """Resized, and toned."""
    ends: Tensor | None
    """With `trim`, `(batch,)`: the columns that are read."""
    values: Tensor
    """`(batch,)`: how many of the image's values that is."""

    def through(self, blocks: nn.Sequential) -> "View":
        """The map that `convolutions` make of it. Past a line's end every layer gives zeros, as its padding
        would: so the result does not depend on the longest line of the batch."""
        features, ends = self.pixels, self.ends
        for block in blocks:
            features = block(features)
            if ends is not None:
                strides = (getattr(layer, "stride", 1) for layer in block.children())
                stride = math.prod(one if isinstance(one, int) else one[1] for one in strides)
                ends = (ends + stride - 1) // stride
                features = features * (
                    torch.arange(features.shape[3], device=ends.device) < ends[:, None, None, None]
                )
        return View(features, ends, self.values)

    def unread(self) -> Tensor | None:
        """`(batch, columns)`: which lie past each line's end."""
        return (
            None
            if self.ends is None
            else torch.arange(self.pixels.shape[3], device=self.ends.device) >= self.ends[:, None]
        )


def view_of(images: Tensor, spec: TaskSpec, settings: ViewSettings) -> View:
    size = max(1, spec.width // settings.shrink), max(1, spec.height // settings.shrink)
    stored, (across, _) = pixels(images, size), settings.resize
    values = torch.full((stored.shape[0],), spec.width * spec.height * spec.channels, device=stored.device)
    if not settings.trim:
        return View(toned(_resized(stored / 255, settings.resize), settings.tone), None, values)
    ends = line_ends(stored)
    widths = (((ends * across + _MARGIN) / _ROUNDED).ceil() * (_ROUNDED / across)).long().clamp(
        max=size[0] - 1
    ) + 1
    stored = (stored[..., : int(widths.max()) + 4] if may_trim(ends) else stored) / 255
    own = torch.arange(stored.shape[3], device=ends.device) < ends[:, None, None, None]
    count = ends[:, None, None, None] * (spec.channels * size[1])
    centred = (stored - (stored * own).sum((1, 2, 3), keepdim=True) / count) * own
    standard = centred * (centred.square().sum((1, 2, 3), keepdim=True) / count + 1e-3).rsqrt()
    resized = _resized(standard, settings.resize).contiguous(memory_format=torch.channels_last)
    return View(resized, (ends * across).long() + _MARGIN, values * widths // size[0])


def _resized(images: Tensor, factors: tuple[float, float]) -> Tensor:
    """By means over whole pixels as far as that goes, so that thin strokes are kept, and then bilinearly."""
    whole = [
        min(max(1, int(1 / factor)), side)
        for factor, side in zip(factors[::-1], images.shape[2:], strict=True)
    ]
    images = F.avg_pool2d(images, whole) if max(whole) > 1 else images
    rest = [factor * pool for factor, pool in zip(factors[::-1], whole, strict=True)]
    return images if rest == [1, 1] else F.interpolate(images, scale_factor=rest, mode="bilinear")
