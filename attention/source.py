"""Where the sensor reads its pixels from."""

from typing import Protocol

import torch
from torch import Tensor

from .areas import Window
from .photos import Photos
from .sensor import SummedArea


class Source(Protocol):
    """A batch of images. `SummedArea` is a table for small ones, `Photos` a pyramid for large ones, and while
    torch exports, each gives way to `Traced`."""

    def read(self, centre: Tensor, sizes: Tensor, columns: int, rows: int) -> Tensor:
        """Mean brightness in 0..1 of each cell: `(batch, scales * channels, rows, columns)`.

        `sizes` is `(batch, scales, 2)`. `centre` is `(batch, 2)`, or has one for each size. Outside the
        image reads as zero. The result is differentiable in both.
        """
        ...

    def overview(self, window: Window, columns: int, rows: int) -> Tensor:
        """The same window of every image."""
        ...

    def replaced(self, rows: Tensor, images: Tensor | Photos) -> "Source":
        """The batch with other images in the place of some. This one may be used up."""
        ...


def source_of(images: Tensor | Photos, large: bool) -> Source:
    """For uint8 `(batch, channels, height, width)`."""
    return SummedArea(images) if isinstance(images, torch.Tensor) and not large else Photos.of(images)
