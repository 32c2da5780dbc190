"""Both sources of the sensor in plain tensor operations, as `torch.export` records them.

The graph keeps no table and no pyramid. A window gathers the pixels under it, and two matrix products
average them into cells, so it reads what the sources do at a cost that ignores the image's size.
"""

import numpy as np
import torch
from torch import Tensor

from . import areas
from .areas import Window

_BAND_VALUES, _MOST_BANDS = 2**18, 64  # a band of the input stays in the cache once it is floats
_UNCROPPED_PIXELS = 160 * 160  # up to here, products with the whole image beat a gather


class Traced:
    """uint8 images `(batch, channels, height, width)`, read as if from the levels up to `top`."""

    def __init__(self, images: Tensor, top: int = 0) -> None:
        self.shape, self.device, self._top = images.shape, images.device, top
        self._channels, self._height, self._width = images.shape[1:]
        self._images = images
        small = not top and self._height * self._width <= _UNCROPPED_PIXELS
        self._floats = images.float()[:, None] if small else None

    def read(self, centre: Tensor, sizes: Tensor, columns: int, rows: int) -> Tensor:
        if self._floats is None:
            sums = self._cropped_sums(centre[:, None] if centre.ndim == 2 else centre, sizes, columns, rows)
            area = sizes.prod(-1) * (255 * self._width * self._height / (columns * rows))
            return (sums / area[..., None, None, None]).flatten(1, 2)
        down = _weights(centre, sizes, 1, rows, self._height, 1 / 255)
        across = _weights(centre, sizes, 0, columns, self._width, 1)
        if self._width <= self._height:  # the longer side is averaged first
            return (down @ self._floats @ across.mT).flatten(1, 2)
        lines = self._floats.flatten(2, 3) @ across[:, :, 0].mT
        return (down @ lines.unflatten(2, (self._channels, -1))).flatten(1, 2)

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
        within = _range(side.max()).fmod(side) if self._top else torch.zeros(1)
        places = ((first + crop) * side)[:, :, None] + within[..., None]  # (windows, axis, within, crop)
        xs, ys = places.minimum(_constant(sides[..., None] - 1)).long().unbind(1)
        photo = torch.arange(self.shape[0])[:, None].expand(-1, sizes.shape[1]).reshape(-1, 1, 1)
        indices = ((photo * self._height + ys) * self._width)[:, :, None, :, None] + xs[:, None, :, None]
        flat = self._images.permute(0, 2, 3, 1).reshape(-1, self._channels)
        crops = (torch.embedding(flat, indices).float().mean((1, 2)) + 0.5).floor().permute(0, 3, 1, 2)
        sums = weights[:, 1:, :rows] @ crops @ weights[:, :1, :columns].mT
        return sums.reshape(-1, sizes.shape[1], self._channels, rows, columns)


def _range(stop: Tensor) -> Tensor:
    count = stop.long().item()
    torch._check(count >= 1)
    return torch.arange(count).float()


def _differences(cells: int) -> Tensor:
    """The matrix that takes each edge's row from the next."""
    return _constant(np.diff(np.eye(cells + 1), axis=0))


def _weights(centre: Tensor, sizes: Tensor, axis: int, cells: int, pixels: int, total: float) -> Tensor:
    """Each cell's share of each pixel along one whole axis, times `total`: `(batch, windows, 1, cells,
    pixels)`. An operation costs about as much as the products with the image, so there are few, and those
    on fixed sizes fold away."""
    steps, places = np.linspace(-1, 1, cells + 1).repeat(pixels), np.tile(np.arange(pixels), cells + 1)
    each, along = np.eye(sizes.shape[1]), np.eye(2)[:, axis, None] * np.full(len(steps), pixels / 2)
    # How far each edge is past the start of each pixel is linear in the window.
    past = _constant(np.tile(pixels / 2 - places, len(each)))
    past = past.addmm(sizes.flatten(1), _constant(np.kron(each, along * steps)))
    centres = each if centre.ndim == 3 and centre.shape[1] > 1 else each.sum(0)[None]
    past = past.addmm(centre.flatten(1), _constant(np.kron(centres, along)))
    covered = past.clamp(0.0, 1.0).reshape(-1, len(each), 1, cells + 1, pixels)
    return _differences(cells) * (total * cells / pixels) / sizes[..., axis, None, None, None] @ covered


def _fixed_weights(centre: float, size: float, cells: int, pixels: int, side: int) -> Tensor:
    """Each cell's share of each pixel of a level: `(cells, pixels / side)`."""
    edges = ((centre + size * np.linspace(-1, 1, cells + 1)).clip(-1, 1) + 1) * pixels / 2 / side
    covered = (edges[:, None] - np.arange(-(-pixels // side))).clip(0, 1)
    return _constant(np.diff(covered, axis=0) * cells * side / (size * pixels))


def _constant(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
