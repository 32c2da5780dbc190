"""Adds squares cut from uint8 sprites to a batch of canvases, clipping at white."""

import numpy as np
import torch
from torch import Tensor

from ...attention.compiling import kernel


def paste(canvas: Tensor, sprites: Tensor, which: Tensor, cuts: Tensor, places: Tensor, side: int) -> None:
    """Cuts a square at each of `cuts` from `sprites[which]`, and adds it to its scene at `places`.

    `which` is `(batch, squares)`, and the corners are `(batch, squares, 2)`: x, y. A square may pass the
    canvas's right or lower edge only where it is black.
    """
    if canvas.is_cpu:  # torch's indexing would pass over every pixel, twice
        _add_squares(side, canvas.numpy(), *(t.contiguous().numpy() for t in (sprites, which, cuts, places)))
    else:
        scatter_squares(canvas, sprites, which, cuts, places, side)


@kernel()
def _add_squares(
    side: int,
    canvas: np.ndarray,
    sprites: np.ndarray,
    which: np.ndarray,
    cuts: np.ndarray,
    places: np.ndarray,
) -> None:
    for scene, square, channel in np.ndindex(*which.shape, canvas.shape[1]):
        (left, top), (x, y) = cuts[scene, square], places[scene, square]
        source = sprites[which[scene, square], channel, top : top + side, left : left + side]
        target = canvas[scene, channel, y : y + side, x : x + side]
        for row in range(target.shape[0]):
            for column in range(target.shape[1]):
                target[row, column] = min(255, target[row, column] + source[row, column])


def scatter_squares(
    canvas: Tensor, sprites: Tensor, which: Tensor, cuts: Tensor, places: Tensor, side: int
) -> None:
    """`paste` in plain torch, for any device."""
    channels, pixels = canvas.shape[1], canvas.flatten(2)
    donors = sprites.index_select(0, which.flatten()).flatten(2)
    squares = donors.gather(2, _indices(cuts.reshape(-1, 1, 2), side, sprites).expand(-1, channels, -1))
    squares = squares.unflatten(0, which.shape).transpose(1, 2).flatten(2)
    indices = _indices(places, side, canvas).clamp_(max=pixels.shape[2] - 1).expand(-1, channels, -1)
    # Sum in 16 bits, and write back the touched pixels only: overlapping squares agree on the total.
    totals = pixels.short().scatter_add_(2, indices, squares.short()).gather(2, indices)
    pixels.scatter_(2, indices, totals.clamp_(max=255).byte())


def _indices(corners: Tensor, side: int, images: Tensor) -> Tensor:
    """Where the squares at `corners` lie in flattened `images`: `(batch, 1, squares * side²)`."""
    steps, width = torch.arange(side, device=corners.device), images.shape[-1]
    square = (steps[:, None] * width + steps).flatten()
    return (corners[..., 1:] * width + corners[..., :1] + square).flatten(1)[:, None]
