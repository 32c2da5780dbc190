"""The sensor's source for large photos: a read costs what its cells do, whatever the photo's size."""

from dataclasses import dataclass, replace
from typing import Protocol, Self, overload

import numpy as np
import torch
from torch import Tensor

from . import areas
from .areas import WHOLE, Window
from .compiling import on_host
from .pyramid import Pyramid, fill_record, record_bytes
from .traced import Traced

_UNCHANGED = (1.0, 1.0, 0.0, 0.0, 1.0)
_THUMBNAIL = 32


class Store(Protocol):
    """Where photos' pixels come from, on the host."""

    shape: tuple[int, int, int]
    """Channels, height and width."""

    def crops(self, rows: np.ndarray, levels: np.ndarray, corners: np.ndarray, crops: np.ndarray) -> None:
        """Fills uint8 `crops` `(count, height, width, channels)`, each from one photo at one level.

        `corners` are `(count, 2)`: left and top in that level's pixels. They may lie past the edges.
        """
        ...


@dataclass(frozen=True, eq=False)
class Photos:
    """Stands in for a uint8 tensor `(batch, channels, height, width)`. Choosing, moving or changing photos
    copies no pixel. They stay on the host, and only what is read goes to `device`."""

    store: Store
    rows: Tensor
    """Which of the store's photos these are."""
    views: Tensor
    """`(batch, 5)`: each photo's scale and then move, along x and y in [-1, 1], and its brightness."""
    device: torch.device
    transposed: bool = False
    dtype = torch.uint8

    @classmethod
    def stored(cls, store: Store, count: int) -> Self:
        views = torch.tensor(_UNCHANGED, dtype=torch.float64).repeat(count, 1)
        return cls(store, torch.arange(count), views, torch.device("cpu"))

    @classmethod
    @on_host
    def of(cls, images: "Tensor | Photos") -> "Photos":
        """Makes the one pass that new photos need."""
        if not isinstance(images, Tensor):
            return images
        if images.dtype != torch.uint8:
            raise ValueError(f"the sensor reads uint8 images, not {images.dtype}")
        count, channels, height, width = images.shape
        if torch.compiler.is_exporting():
            return Traced(images, areas.top_level(width, height))  # type: ignore
        records = np.empty((count, record_bytes(channels, height, width)), np.uint8)
        for record, photo in zip(records, images.cpu().permute(0, 2, 3, 1).numpy(), strict=True):
            fill_record(record, photo)
        return cls.stored(Pyramid(records, channels, height, width), count).to(images.device)

    @property
    def shape(self) -> torch.Size:
        channels, *sides = self.store.shape
        return torch.Size((len(self), channels, *self._axes(sides)))

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, rows: int) -> Tensor: ...
    @overload
    def __getitem__(self, rows: Tensor | slice) -> Self: ...
    def __getitem__(self, rows: int | Tensor | slice) -> Self | Tensor:
        """Some of the photos, or the pixels of one."""
        if isinstance(rows, int):
            return pixels(self[torch.tensor([rows])])[0]
        rows = rows.cpu() if isinstance(rows, Tensor) else rows
        return replace(self, rows=self.rows[rows], views=self.views[rows])

    def index_select(self, dim: int, rows: Tensor) -> Self:
        assert dim == 0
        return self[rows]

    def replaced(self, rows: Tensor, images: "Tensor | Photos") -> "Photos":
        if isinstance(images, Tensor) or images.store is not self.store:
            return Photos.of(pixels(self).index_copy_(0, rows, pixels(images)))
        chosen = self.rows.index_copy(0, rows.cpu(), images.rows)
        return replace(self, rows=chosen, views=self.views.index_copy(0, rows.cpu(), images.views))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return replace(self, device=torch.device(device))

    def cpu(self) -> Self:
        return self.to("cpu")

    def changed(self, scale: Tensor, move: Tensor, brightness: Tensor) -> Self:
        """Scaled about the middle by `(batch, 2)`, where a negative scale mirrors; then moved by `(batch, 2)`
        in [-1, 1]; and brightened by `(batch, 1)`. What comes into view is the photo's reflection."""
        scale, move = (part.cpu().flip(1) if self.transposed else part.cpu() for part in (scale, move))
        views = self.views * torch.cat([scale, scale, brightness.cpu()], 1)
        views[:, 2:4] += move
        return replace(self, views=views)

    def flip(self, dim: int) -> Self:
        assert dim == -1
        ones = torch.ones(len(self), 1)
        return self.changed(torch.cat([-ones, ones], 1), torch.zeros(len(self), 2), ones)

    @property
    def mT(self) -> Self:
        return replace(self, transposed=not self.transposed)

    def contiguous(self) -> Self:
        return self

    def read(self, centre: Tensor, sizes: Tensor, columns: int, rows: int) -> Tensor:
        """Cells up to 2.8 pixels across are exact; larger ones read a coarser level."""
        centres = centre[:, None] if centre.ndim == 2 else centre
        if len(centres) != len(self) or len(sizes) != len(self):
            raise ValueError("give one centre, and one set of sizes, for each image")
        return self._cells(centres.expand_as(sizes), sizes, columns, rows).flatten(1, 2)

    def overview(self, window: Window, columns: int, rows: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """One window of every photo, from the coarsest level that is as fine as its cells."""
        height, width = self.shape[2:]
        cell = min(window[2] * width / columns, window[3] * height / rows)
        level = areas.overview_level(cell, areas.top_level(width, height))
        centres, sizes = torch.tensor(window, dtype=torch.float64).expand(len(self), 1, 4).split(2, -1)
        return self._cells(centres, sizes, columns, rows, level, dtype)[:, 0]

    def _axes(self, pair: list[int]) -> list[int]:
        return pair[::-1] if self.transposed else pair

    @on_host
    def _cells(
        self,
        centres: Tensor,
        sizes: Tensor,
        columns: int,
        rows: int,
        level: int | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """`(batch, windows, channels, rows, columns)`, for centres and sizes `(batch, windows, 2)`."""
        if self.transposed:
            return self.mT._cells(centres.flip(-1), sizes.flip(-1), rows, columns, level, dtype).mT
        channels, height, width = self.store.shape
        batch, windows, _ = sizes.shape
        fetched = torch.cat([centres, sizes], 2).cpu()  # the one wait for a GPU
        centres, sizes = fetched.double().flatten(0, 1).nan_to_num(0, 1, -1).split(2, 1)
        sizes = sizes.clamp(min=1e-9)
        scale, move, brightness = self.views.repeat_interleave(windows, 0).split(2, 1)
        sides = sizes.new_tensor([width, height])
        cells = sizes * sides / (scale * sizes.new_tensor([columns, rows]))  # in pixels; negative if mirrored
        if level is None:
            levels = areas.window_levels(cells.detach().abs(), areas.top_level(width, height))
        else:
            levels = sizes.new_full((len(sizes),), level)
        shrink = 0.5 ** levels[:, None]
        edges, corners, extent = [], [], []
        for axis, count in enumerate((columns, rows)):
            places = areas.cell_edges(centres[:, axis, None], sizes[:, axis, None], count).clamp(-1, 1)
            places = ((places - move[:, axis, None]) / scale[:, axis, None] + 1) * (sides[axis] / 2 * shrink)
            corners.append(places.detach().amin(1, keepdim=True).ceil() - 1)
            edges.append(places - corners[-1])
            extent.append(int(edges[-1].detach().max().ceil()))
        crops = np.empty((len(sizes), extent[1], extent[0], channels), np.uint8)
        chosen = self.rows.repeat_interleave(windows).numpy()
        self.store.crops(chosen, levels.long().numpy(), torch.cat(corners, 1).long().numpy(), crops)
        white = 255.0 if dtype == torch.uint8 else 1.0
        gains = (brightness * (white / 255) / (cells * shrink).prod(1, keepdim=True))[:, 0]
        if gains.requires_grad or edges[0].requires_grad:
            xs, ys, gains = (part.float().to(self.device, non_blocking=True) for part in (*edges, gains))
            sent = torch.from_numpy(crops).to(self.device, non_blocking=True)
            with torch.autocast(self.device.type, enabled=False):
                sums = areas.cell_sums(sent.float(), xs, ys)
            means = (sums * gains[:, None, None, None]).clamp(max=1)
        else:
            means = torch.empty((len(sizes), channels, rows, columns), dtype=dtype)
            areas.fill_cells(crops, *(part.numpy() for part in (*edges, gains.abs())), white, means.numpy())
        return means.to(self.device, non_blocking=True).unflatten(0, (batch, windows))


def pixels(images: Tensor | Photos, size: tuple[int, int] | None = None) -> Tensor:
    """Whole images as a uint8 tensor, averaged down to `(width, height)` if that is given."""
    whole = images.shape[3], images.shape[2]
    size = size or whole
    if isinstance(images, Tensor) and tuple(size) == whole:
        return images
    if isinstance(images, Tensor) and not images.is_cpu:
        return areas.shrunk_in_place(images, *size)
    return Photos.of(images).overview(WHOLE, *size, torch.uint8)


def digest(images: Tensor | Photos) -> bytes:
    """Bytes that identify each image in turn, to be hashed: its pixels, or a thumbnail of a photo."""
    small = images if isinstance(images, Tensor) else pixels(images, (_THUMBNAIL, _THUMBNAIL))
    return small.cpu().contiguous().numpy().tobytes()
