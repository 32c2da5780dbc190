"""An object at a random place on black, among 8×8 pieces of other objects (Mnih et al. 2014)."""

import copy
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from ..draws import Draws
from ..scenes import Scenes
from ..task import Task
from .pasting import paste

PIECE = 8
Side = Annotated[int, Field(ge=28, le=1000)]


class ClutteredTask(Task):
    """Pixels are added and clipped. Pieces come from the scene's own split, never from its own object."""

    class Settings(Task.Settings):
        size: Side = 100
        """The image's side in pixels. The clutter grows with the area."""
        clutter: Annotated[int, Field(ge=0, le=10_000)] | None = None
        """The number of pieces. By default it follows the area."""

    pieces_per_pixel: ClassVar[float] = 8 / 100**2

    @property
    def pieces(self) -> int:
        chosen = self.settings.clutter
        return round(self.pieces_per_pixel * self.spec.width**2) if chosen is None else chosen

    def other_clutter(self) -> list[Self]:
        """The same objects in the same places, among no pieces and among 2, 4 and 8 times as many."""
        usual, others = self.pieces or max(1, round(ClutteredTask.pieces_per_pixel * self.spec.width**2)), []
        for pieces in sorted({0, 2 * usual, 4 * usual, 8 * usual} - {self.pieces}):
            others.append(copy.copy(self))
            others[-1].settings = self.settings.model_copy(update={"clutter": pieces})
        return others

    def objects(self, sprites: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """The squares to paste, and the side `(batch, 1)` of the object in each one's top left corner."""
        return sprites, sprites.new_full((len(sprites), 1), sprites.shape[-1], dtype=torch.long)

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        chosen, size = items.take(rows), self.spec.width
        sprites, side = self.objects(chosen.images, draws)
        corner = draws.integers(size - side + 1, 2)[:, None]  # (batch, 1, 2): x, y
        canvas = sprites.new_zeros((len(rows), self.spec.channels, size, size))
        own = torch.arange(len(rows), device=rows.device)[:, None]
        paste(canvas, sprites, own, torch.zeros_like(corner), corner, sprites.shape[-1])
        if count := self.pieces:
            total, donor_side = len(items.images), items.images.shape[-1]
            others = (rows[:, None] + 1 + draws.integers(max(1, total - 1), count)) % total
            cuts = draws.integers(donor_side - PIECE + 1, 2 * count).view(-1, count, 2)
            places = draws.integers(size - PIECE + 1, 2 * count).view(-1, count, 2)
            paste(canvas, items.images, others, cuts, places, PIECE)
        return Scenes(canvas, chosen.labels, torch.cat([corner[:, 0], side, side], 1)[:, None].float())
