"""Both sources of the sensor in plain tensor operations, as `torch.export` records them.

The graph keeps no table and no pyramid. A window gathers the pixels under it, and two matrix products
average them into cells, so it reads what the sources do at a cost that ignores the image's size.
"""

import torch
from torch import Tensor

from . import areas
from .areas import Window

_UNCROPPED_PIXELS = 160 * 160  # up to here, products with the whole image beat a gather


class Traced:
    """uint8 images `(batch, channels, height, width)`, read as if from the levels up to `top`."""

    def __init__(self, images: Tensor, top: int = 0) -> None:
        self.shape, self.device, self._top = images.shape, images.device, top
        self._channels, self._height, self._width = images.shape[1:]
        self._images = images
        self._whole = (
            images.float()[:, None] if not top and self._height * self._width <= _UNCROPPED_PIXELS else None
        )

    def read(self, centre: Tensor, sizes: Tensor, columns: int, rows: int) -> Tensor:
        centres = centre[:, None] if centre.ndim == 2 else centre
        xs = _edges(centres[..., :1], sizes[..., :1], columns, self._width)
        ys = _edges(centres[..., 1:], sizes[..., 1:], rows, self._height)
        cells = sizes * sizes.new_tensor([self._width / columns, self._height / rows])
        area = 255 * cells[..., :1] * cells[..., 1:]
        if self._whole is None:
            sums = self._cropped_sums(xs.flatten(0, 1), ys.flatten(0, 1), cells.flatten(0, 1))
            sums = sums.unflatten(0, (-1, sizes.shape[1]))
        else:
            sums = _sums(self._whole, xs[:, :, None], ys[:, :, None])
        return (sums / area[..., None, None]).flatten(1, 2)

    def overview(self, window: Window, columns: int, rows: int, dtype: torch.dtype = torch.float32) -> Tensor:
        x, y, w, h = window
        across, down = w * self._width / columns, h * self._height / rows
        side = 2 ** areas.overview_level(min(across, down), self._top)
        means = self._level(side)
        if (x, y, w, h, across, down) != (0, 0, 1, 1, side, side):
            xs = _edges(torch.tensor([x]), torch.tensor([w]), columns, self._width).clamp(
                0.0, 1.0 * self._width
            )
            ys = _edges(torch.tensor([y]), torch.tensor([h]), rows, self._height).clamp(
                0.0, 1.0 * self._height
            )
            means = _sums(means, xs / side, ys / side) * (side * side / (across * down))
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
        lines = photos.reshape(-1, side, columns * side * channels).float().sum(1)
        means = lines.reshape(-1, side * channels) @ (torch.eye(channels).repeat(side, 1) / side**2)
        return (means + 0.5).floor().reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)

    def _cropped_sums(self, xs: Tensor, ys: Tensor, cells: Tensor) -> Tensor:
        """The crops are as large as the batch's largest window, which is known only as the graph runs."""
        side = 2.0 ** areas.window_levels(cells, self._top)[:, None]
        most = _count(side)
        # Each pixel of a level is gathered as `most × most` of the photo's, which finer levels repeat.
        within = (torch.arange(most) % side.long())[..., None]
        edges, places = [], []
        for bounds, pixels in ((xs, self._width), (ys, self._height)):
            bounds = bounds.clamp(0.0, float(pixels)) / side
            first = bounds[:, :1].floor()
            edges.append(bounds - first)
            starts = (first + torch.arange(_count(edges[-1][:, -1].floor() + 1))) * side
            places.append((starts.long()[:, None] + within).clamp(max=pixels - 1))  # (windows, most, crop)
        batch = self.shape[0]
        photo = torch.arange(batch)[:, None].expand(batch, xs.shape[0] // batch).reshape(-1, 1, 1)
        lines = (photo * self._height + places[1]) * self._width
        indices = lines[:, :, None, :, None] + places[0][:, None, :, None, :]
        flat = self._images.permute(0, 2, 3, 1).reshape(-1, self._channels)
        crops = torch.embedding(flat, indices).float().flatten(1, 2).mean(1)
        return areas.cell_sums((crops + 0.5).floor(), *edges) * (side * side)[..., None, None]


def _count(values: Tensor) -> int:
    count = values.max().long().item()
    torch._check(count >= 1)
    return count  # type: ignore


def _edges(centre: Tensor, size: Tensor, cells: int, pixels: int) -> Tensor:
    return (areas.cell_edges(centre, size, cells) + 1) * (pixels / 2)


def _sums(images: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """`areas.cell_sums` of whole `(..., height, width)` images, in the fewest operations."""
    height, width = images.shape[-2:]
    down = (ys[..., None] - torch.arange(height, dtype=torch.float32)).clamp(0.0, 1.0)
    across = (xs[..., None, :] - torch.arange(width, dtype=torch.float32)[:, None]).clamp(0.0, 1.0)
    return (down[..., 1:, :] - down[..., :-1, :]) @ images @ (across[..., 1:] - across[..., :-1])
