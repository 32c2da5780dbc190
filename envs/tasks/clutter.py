"""An object at a random place on black, among 8×8 pieces of other objects (Mnih et al. 2014)."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ..draws import Draws
from ..scenes import Scenes
from ..task import Task

PIECE = 8
Side = Annotated[int, Field(ge=28, le=1000)]


class ClutteredTask(Task):
    """Pixels are added and clipped. Pieces come from the scene's own split, never from its own object."""

    class Settings(Task.Settings):
        size: Side = 100
        """The image's side in pixels. The clutter grows with the area."""

    pieces_per_pixel: ClassVar[float] = 8 / 100**2

    def objects(self, sprites: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """The squares to paste, and the side `(batch, 1)` of the object in each one's top left corner."""
        return sprites, sprites.new_full((len(sprites), 1), sprites.shape[-1], dtype=torch.long)

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        chosen, size = items.take(rows), self.spec.width
        sprites, side = self.objects(chosen.images, draws)
        corner = draws.integers(size - side + 1, 2)  # (batch, 2): x, y
        canvas = sprites.new_zeros((len(rows), self.spec.channels, size * size))
        # A square's empty margin may pass the canvas's end or wrap round its edge; it adds only zeros.
        places = _places(corner[:, None], sprites.shape[-1], size).clamp_(max=size * size - 1)
        canvas.scatter_add_(2, places.expand(-1, self.spec.channels, -1), sprites.flatten(2))
        if count := round(self.pieces_per_pixel * size * size):
            self._scatter_pieces(canvas, items.images, rows, draws, count)
        boxes = torch.cat([corner, side, side], 1)[:, None].float()
        return Scenes(canvas.unflatten(2, (size, size)), chosen.labels, boxes)

    def _scatter_pieces(
        self, canvas: Tensor, sprites: Tensor, rows: Tensor, draws: Draws, count: int
    ) -> None:
        total, channels, side, _ = sprites.shape
        size = self.spec.width
        others = (rows[:, None] + 1 + draws.integers(max(1, total - 1), count)) % total
        cut = draws.integers(side - PIECE + 1, 2 * count).view(-1, 1, 2)
        donors = sprites.index_select(0, others.flatten()).flatten(2)
        pieces = donors.gather(2, _places(cut, PIECE, side).expand(-1, channels, -1))
        pieces = pieces.unflatten(0, (len(rows), count)).transpose(1, 2).flatten(2)
        places = _places(draws.integers(size - PIECE + 1, 2 * count).view(-1, count, 2), PIECE, size)
        places = places.expand(-1, channels, -1)
        # Sum in 16 bits, and write back the touched pixels only: overlapping pieces agree on the total.
        totals = canvas.short().scatter_add_(2, places, pieces.short()).gather(2, places)
        canvas.scatter_(2, places, totals.clamp_(max=255).byte())


def _places(corners: Tensor, side: int, stride: int) -> Tensor:
    """Flat indices `(batch, 1, squares * side²)` of the squares at `corners` `(batch, squares, 2)`."""
    steps = torch.arange(side, device=corners.device)
    square = (steps[:, None] * stride + steps).flatten()
    return (corners[..., 1:] * stride + corners[..., :1] + square).flatten(1)[:, None]
