"""A batch of scenes, and the description of the task that they belong to."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ..attention.lines import may_trim

SplitName = Literal["train", "val", "test"]
Direction = Literal["ltr", "rtl", "ttb"]
Recipe = Literal["object", "search", "text"]


def side_of(size: tuple[float, float]) -> float:
    """The side of a square as hard to see as an object of this size. A thin one's length is no help."""
    return min((size[0] * size[1]) ** 0.5, 1.5 * min(size))


@dataclass(frozen=True)
class TaskSpec:
    """All that an agent may know about a task. Sizes are in pixels."""

    width: int
    height: int
    channels: int
    alphabet: tuple[str, ...]
    """The symbols, or class names. A label holds their indices."""
    symbol: tuple[float, float]
    """A typical symbol's width and height."""
    max_length: int = 1
    pitch: float = 0.0
    """The typical distance from one symbol's centre to the next, in the direction of reading."""
    boxes: bool = False
    direction: Direction = "ltr"
    start: tuple[float, float] | None = None
    """The typical centre of a sequence's first symbol. By default, one pitch in from the edge."""
    drift: tuple[float, float] = (0.0, 0.0)
    """The standard deviation of that centre."""
    rows: int = 1
    """Lines of text in an image."""
    blank: bool = False
    """Whether the background is black. No built-in default depends on it."""
    objects: int = 1
    """The most boxes that a scene of a one-symbol task has. It may have none, and any of them is a target."""
    native: bool = False
    """Whether the images are large photos, which come as `Photos` and are never read whole."""
    leading: float = 0.0
    """The distance from one row of text to the next, where there are several."""
    variety: tuple[float, float] | None = None
    """How far the lines of a text differ in shape, from 0 to 1, and the share that training inverts."""
    empty: bool = False
    """Whether a sequence may have no symbols."""
    recipe: Recipe | None = None
    """Whose defaults the agents take. By default it follows from the labels and the object's size."""

    @property
    def spacing(self) -> float:
        """The pitch or, where the task gives none, a symbol's width."""
        return self.pitch or self.symbol[0]

    @property
    def sequence(self) -> bool:
        return self.max_length > 1

    @property
    def end(self) -> int:
        """The index of END, which closes a sequence and pads every label."""
        return len(self.alphabet)

    @property
    def slots(self) -> int:
        """Answers in the longest episode, and the width of `labels`: a sequence's END takes one."""
        return self.max_length + self.sequence

    @property
    def classes(self) -> int:
        """What a classifier chooses among: the symbols, and END on a sequence task."""
        return len(self.alphabet) + self.sequence

    def turned(self) -> "TaskSpec":
        """The geometry of the images once `turn` has made them read from left to right, and back again."""
        if self.direction == "rtl":
            return replace(self, start=self.start and (self.width - self.start[0], self.start[1]))
        if self.direction == "ttb":
            across = {"symbol": self.symbol[::-1], "start": self.start and self.start[::-1]}
            return replace(self, width=self.height, height=self.width, drift=self.drift[::-1], **across)
        return self

    def turn(self, images: Tensor) -> Tensor:
        """Mirrors or transposes `(..., height, width)` so that text runs to the right. Twice is no change."""
        if self.direction == "ltr":
            return images
        return images.flip(-1) if self.direction == "rtl" else images.mT.contiguous()

    def turn_boxes(self, boxes: Tensor) -> Tensor:
        """The same for boxes `(..., 4)`. Padding stays zero."""
        if self.direction == "ltr":
            return boxes
        left, top, width, height = boxes.unbind(-1)
        if self.direction == "ttb":
            return torch.stack([top, left, height, width], -1)
        return torch.stack([(self.width - left - width) * (width > 0), top, width, height], -1)

    def turn_scenes(self, scenes: "Scenes") -> "Scenes":
        images, labels, boxes = scenes
        return Scenes(self.turn(images), labels, None if boxes is None else self.turn_boxes(boxes))

    def spoken(self, symbols: Tensor) -> Tensor:
        """Which slots of `symbols` `(batch, slots)` come before the first END."""
        return (symbols == self.end).cumsum(1) == 0

    def scored(self, symbols: Tensor) -> Tensor:
        """Which slots count: those up to and including the first END."""
        ends = (symbols == self.end).long()
        return ends.cumsum(1) - ends == 0

    def trimmed(self, scenes: "Scenes") -> "Scenes":
        """With no more slots than the longest of their labels needs."""
        if not (self.sequence and may_trim(scenes.labels)):
            return scenes
        slots = max(2, int(self.scored(scenes.labels).sum(1).max()))
        return Scenes(scenes.images, *(part if part is None else part[:, :slots] for part in scenes[1:]))  # type: ignore

    def text(self, symbols: Tensor) -> str:
        """One label as text."""
        kept = symbols[self.spoken(symbols[None])[0]]
        return "".join(self.alphabet[index] for index in kept.tolist())


class Scenes(NamedTuple):
    images: Tensor
    """uint8 `(batch, channels, height, width)`."""
    labels: Tensor
    """int64 `(batch, slots)`, padded with END."""
    boxes: Tensor | None = None
    """float32 `(batch, slots or objects, 4)`: left, top, width and height in pixels, padded with zeros."""

    def take(self, rows: Tensor | slice) -> "Scenes":
        return Scenes(*(part if part is None else _rows(part, rows) for part in self))  # type: ignore

    def to(self, device: torch.device | str) -> "Scenes":
        return Scenes(*(part if part is None else part.to(device) for part in self))  # type: ignore


def _rows(tensor: Tensor, rows: Tensor | slice) -> Tensor:
    # index_select copies whole rows; plain indexing goes a byte at a time.
    return tensor[rows] if isinstance(rows, slice) else tensor.index_select(0, rows)
