"""Both sources of the sensor in plain tensor operations, as `torch.export` records them.

In place of the summed-area table, the graph keeps running sums along the image's longer side, and a matrix
product averages the shorter. It keeps no pyramid of a large photo. There a window gathers the pixels under
it, and two products average them into cells, at a cost that ignores the photo's size.
"""

import numpy as np
import torch
from torch import Tensor

from . import areas
from .areas import Window

_BAND_VALUES, _MOST_BANDS = 2**18, 64  # a band of the input stays in the cache once it is floats


class Traced:
    """uint8 images `(batch, channels, height, width)`, read as if from the levels up to `top`."""

    def __init__(self, images: Tensor, top: int = 0) -> None:
        self.shape, self.device, self._top = images.shape, images.device, top
        self._channels, self._height, self._width = images.shape[1:]
        self._images = images
        self._running = None if top else _RunningSums(images)

    def read(self, centre: Tensor, sizes: Tensor, columns: int, rows: int) -> Tensor:
        area = sizes.prod(-1) * (255 * self._width * self._height / (columns * rows))
        if self._running:
            return self._running.sums(centre, sizes, columns, rows, 1 / area).flatten(1, 2)
        sums = self._cropped_sums(centre[:, None] if centre.ndim == 2 else centre, sizes, columns, rows)
        return (sums / area[..., None, None, None]).flatten(1, 2)

    def overview(self, window: Window, columns: int, rows: int, dtype: torch.dtype = torch.float32) -> Tensor:
        x, y, w, h = window
        cell = w * self._width / columns, h * self._height / rows
        side = 2 ** areas.overview_level(min(cell), self._top)
        means = self._level(side)
        if (x, y, w, h, *cell) != (0, 0, 1, 1, side, side):
            down = _fixed_weights(y, h, rows, self._height, side)
            means = down @ means @ _fixed_weights(x, w, columns, self._width, side).T
        return (means + 0.5).to(dtype) if dtype == torch.uint8 else means / 255

    def _level(self, side: int) -> Tensor:
        """The rounded means of `side × side` pixels, as floats: the one pass over the input."""
        if side == 1:
            return self._images.float()
        photos, channels = self._images.permute(0, 2, 3, 1), self._channels  # as the graph's input has them
        for axis in (1, 2):
            if missing := -photos.shape[axis] % side:
                photos = torch.cat([photos, *[photos.narrow(axis, -1, 1)] * missing], axis)
        rows, columns = photos.shape[1] // side, photos.shape[2] // side
        bands = photos.reshape(-1, rows, side, columns * side * channels)
        count = min(-(-self._height * self._width * channels // _BAND_VALUES), _MOST_BANDS)
        lines = torch.cat([band.float().sum(2) for band in bands.chunk(count, 1)], 1)
        means = lines.reshape(-1, side * channels) @ (torch.eye(channels).repeat(side, 1) / side**2)
        return (means + 0.5).floor().reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)

    def _cropped_sums(self, centres: Tensor, sizes: Tensor, columns: int, rows: int) -> Tensor:
        """The crops are as large as the batch's largest window, which is known only as the graph runs.

        Such sizes make tracing slow, so both axes share each operation, and nothing of that size is reshaped.
        """
        sides, cells = np.array([[self._width], [self._height]]), np.array([[columns], [rows]])
        steps = (2 * np.arange(cells.max() + 1) / cells - 1).clip(max=1)
        bounds = (centres[..., None] + sizes[..., None] * _constant(steps)).clamp(-1.0, 1.0) + 1
        levels = areas.window_levels(sizes * _constant((sides / cells).T), self._top)
        side = (2.0**levels).reshape(-1, 1, 1)
        bounds = bounds.reshape(-1, *steps.shape) * _constant(sides / 2) / side  # (windows, axis, edge)
        first = bounds[..., :1].floor()
        edges = bounds - first
        crop = _range(edges.max() + 1)
        weights = _differences(int(cells.max())) @ (edges[..., None] - crop).clamp(0.0, 1.0) * side[..., None]
        # Every window gathers as many pixels per pixel of its level as the coarsest: finer ones repeat.
        within = _range(side.max()).fmod(side)
        places = ((first + crop) * side)[:, :, None] + within[..., None]  # (windows, axis, within, crop)
        xs, ys = places.minimum(_constant(sides[..., None] - 1)).long().unbind(1)
        photo = torch.arange(self.shape[0])[:, None].expand(-1, sizes.shape[1]).reshape(-1, 1, 1)
        indices = ((photo * self._height + ys) * self._width)[:, :, None, :, None] + xs[:, None, :, None]
        flat = self._images.permute(0, 2, 3, 1).reshape(-1, self._channels)
        crops = (torch.embedding(flat, indices).float().mean((1, 2)) + 0.5).floor().permute(0, 3, 1, 2)
        sums = weights[:, 1:, :rows] @ crops @ weights[:, :1, :columns].mT
        return sums.reshape(-1, sizes.shape[1], self._channels, rows, columns)


class _RunningSums:
    """Along the images' longer side. Single precision holds them exactly, for sides up to 65,793 pixels."""

    def __init__(self, images: Tensor) -> None:
        self._wide = images.shape[3] > images.shape[2]
        lines = (images.mT if self._wide else images).float()
        self._shape = lines.shape  # (batch, channels, longer side, shorter side)
        self._lines, self._sums = lines.flatten(0, 2), lines.cumsum(2).flatten(0, 2)

    def sums(self, centre: Tensor, sizes: Tensor, columns: int, rows: int, factor: Tensor) -> Tensor:
        """Of each cell, times its window's `factor`: `(batch, windows, channels, rows, columns)`."""
        (batch, channels, long, short), cells = self._shape, (columns, rows)
        along, across = (0, 1) if self._wide else (1, 0)
        # The sum up to an edge is that to the end of its line of pixels, less the rest of that line.
        edges = _edges(centre, sizes, along, cells[along], long, np.ones(1)).clamp(1e-6 - 1, long - 1.0)
        last = edges.ceil()
        firsts = torch.arange(batch * channels).reshape(batch, 1, channels, 1) * long
        lines = last.long().squeeze(-1) + firsts
        before = torch.embedding(self._sums, lines) + (edges - last) * torch.embedding(self._lines, lines)
        strips = before[..., 1:, :] - before[..., :-1, :]
        covered = _edges(centre, sizes, across, cells[across], short, np.arange(short)).clamp(0.0, 1.0)
        weights = _differences(cells[across]) * factor[..., None, None, None] @ covered
        return weights @ strips.mT if self._wide else strips @ weights.mT


def _range(stop: Tensor) -> Tensor:
    count = stop.long().item()
    torch._check(count >= 1)
    return torch.arange(count).float()


def _differences(cells: int) -> Tensor:
    """The matrix that takes each edge's row from the next."""
    return _constant(np.diff(np.eye(cells + 1), axis=0))


def _edges(centre: Tensor, sizes: Tensor, axis: int, cells: int, pixels: int, starts: np.ndarray) -> Tensor:
    """How many pixels each edge of the cells lies past each of the `starts`: `(batch, windows, 1, cells + 1,
    starts)`. It is linear in the window, so it takes two operations, and one if the sizes are fixed."""
    steps, places = np.linspace(-1, 1, cells + 1).repeat(len(starts)), np.tile(starts, cells + 1)
    each, along = np.eye(sizes.shape[1]), np.eye(2)[:, axis, None] * np.full(len(steps), pixels / 2)
    past = _constant(np.tile(pixels / 2 - places, len(each)))
    past = past.addmm(sizes.flatten(1), _constant(np.kron(each, along * steps)))
    centres = each if centre.ndim == 3 and centre.shape[1] > 1 else each.sum(0)[None]
    past = past.addmm(centre.flatten(1), _constant(np.kron(centres, along)))
    return past.reshape(-1, len(each), 1, cells + 1, len(starts))


def _fixed_weights(centre: float, size: float, cells: int, pixels: int, side: int) -> Tensor:
    """Each cell's share of each pixel of a level: `(cells, pixels / side)`."""
    edges = ((centre + size * np.linspace(-1, 1, cells + 1)).clip(-1, 1) + 1) * pixels / 2 / side
    covered = (edges[:, None] - np.arange(-(-pixels // side))).clip(0, 1)
    return _constant(np.diff(covered, axis=0) * cells * side / (size * pixels))


def _constant(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))
