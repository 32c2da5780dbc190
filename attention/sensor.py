"""The glimpse sensor: exact area means of any window, at a cost that ignores the window's size."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from . import kernels
from .areas import WHOLE, Window, cell_edges
from .photos import Photos, pixels
from .traced import Traced


@dataclass(frozen=True)
class Sensor:
    """What one glimpse holds, and where the first one lands."""

    patch: int = 12
    """Each scale is averaged down to `patch × patch` cells."""
    scales: int = 1
    """Concentric windows per glimpse, finest first."""
    zoom: tuple[float, float] = (2.0, 2.0)
    """How many times as wide and as tall each scale is as the one before."""
    opening: Window = WHOLE
    """The first window: centre `(x, y)` and size `(w, h)`. The default is the whole image."""
    glance: tuple[int, int] | None = None
    """If set, the opening glimpse is one scale of this many `(columns, rows)` instead of a patch."""

    def __post_init__(self) -> None:
        if min(self.patch, self.scales, *self.zoom, *self.opening[2:], *(self.glance or ())) <= 0:
            raise ValueError(f"a sensor's counts and sizes must be above zero: {self}")

    def sizes(self, size: Tensor) -> Tensor:
        """The size of every scale `(..., scales, 2)`, given the finest `(..., 2)`."""
        power = torch.arange(self.scales, device=size.device)
        return size[..., None, :] * torch.stack([self.zoom[0] ** power, self.zoom[1] ** power], -1)


class SummedArea:
    """A `Source` made of the running sums of a batch of uint8 images `(batch, channels, height, width)`.

    Between pixel corners such a table is exactly bilinear, so interpolating it at a cell's four corners
    gives the cell's sum. That is done in float64: float32 loses a tenth of the range on a megapixel image.

    Plain torch serves any device. The CPU has faster kernels.
    """

    def __new__(cls, images: Tensor | None = None) -> Any:
        return (
            Traced(images) if images is not None and torch.compiler.is_exporting() else super().__new__(cls)
        )

    def __init__(self, images: Tensor) -> None:
        self.height, self.width = images.shape[2:]
        if images.dtype != torch.uint8:
            raise ValueError(f"the sensor reads uint8 images, not {images.dtype}")
        self._native = images.is_cpu and self.height * self.width <= kernels.MAX_PIXELS
        if self._native:
            self.table = kernels.table_of(images)
        else:
            self.table = F.pad(images, (1, 0, 1, 0)).double().cumsum_(-1).cumsum_(-2)

    def replaced(self, rows: Tensor, images: Tensor | Photos) -> Self:
        images = pixels(images)
        shape = (len(rows), self.table.shape[1], self.height, self.width)
        if images.shape != shape or not 0 <= rows.min() <= rows.max() < len(self.table):
            raise ValueError("give one image of the table's shape for each of its rows")
        if self._native:
            kernels.fill(self.table, rows, images)
        else:
            self.table.index_copy_(0, rows, SummedArea(images).table)
        return self

    def read(self, centre: Tensor, sizes: Tensor, columns: int, rows: int) -> Tensor:
        centre = centre[:, None].expand(-1, sizes.shape[1], -1) if centre.ndim == 2 else centre
        batch, scales, _ = sizes.shape
        if self._native:
            learning = centre.requires_grad or sizes.requires_grad
            means: Any = kernels.DifferentiableMeans.apply if learning else kernels.means_of
            return means(self.table, centre, sizes, columns, rows).flatten(1, 2)
        centre, sizes = centre.double(), sizes.double()
        x = cell_edges(centre[..., :1], sizes[..., :1], columns)
        y = cell_edges(centre[..., 1:], sizes[..., 1:], rows)
        grid = torch.stack(torch.broadcast_tensors(x[:, :, None], y[..., None]), -1).flatten(1, 2)
        corners = F.grid_sample(self.table, grid, padding_mode="border", align_corners=True)
        corners = corners.unflatten(2, (scales, rows + 1)).transpose(1, 2)  # (batch, scales, channels, …)
        sums = corners.diff(dim=-2).diff(dim=-1).float()
        cell = sizes[..., 0] * sizes[..., 1] * (255 * self.width * self.height / (columns * rows))
        return (sums / cell.float()[..., None, None, None]).clamp_(0, 1).reshape(batch, -1, rows, columns)

    def overview(self, window: Window, columns: int, rows: int) -> Tensor:
        windows = repeated(window, len(self.table), self.table.device)
        return self.read(windows[:, :2], windows[:, None, 2:], columns, rows)


def repeated(values: Window, count: int, device: torch.device) -> Tensor:
    """`(count, 4)`, made on the device: a captured step may copy nothing from the host."""
    return torch.stack([torch.full((count,), float(value), device=device) for value in values], 1)
