"""Images that are made when they are asked for, where keeping them all would take gigabytes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

_AT_ONCE = 1024


@dataclass(frozen=True)
class Painted:
    """Stands in for a uint8 tensor `(count, channels, height, width)`. Any of its rows are a real one."""

    shape: torch.Size
    paint: Callable[[int, np.ndarray], None]
    """Fills an array `(channels, height, width)` with that row's image."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, rows: int | Tensor | slice) -> Tensor:
        numbers = torch.arange(len(self))[rows]
        return self.index_select(0, numbers) if numbers.ndim else self.index_select(0, numbers[None])[0]

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        assert dim == 0
        images = torch.empty((len(rows), *self.shape[1:]), dtype=torch.uint8)
        for row, image in zip(rows.tolist(), images.numpy(), strict=True):
            self.paint(row, image)
        return images

    def to(self, device: torch.device | str) -> Self | Tensor:
        """Any device but the CPU gets them all."""
        if torch.device(device).type == "cpu":
            return self
        images = torch.empty(self.shape, dtype=torch.uint8, device=device)
        for start in range(0, len(self), _AT_ONCE):
            images[start : start + _AT_ONCE] = self[start : start + _AT_ONCE]
        return images
