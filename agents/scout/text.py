"""Scout on a text, read a slot at a time."""

import torch
from torch import Tensor, nn

from ...envs.scenes import TaskSpec


class Place(nn.Sequential):
    """Features of how far along a window is, and how far it just moved. Scout has no memory, so these alone
    tell END from a second look at the last symbol."""

    def __init__(self, spec: TaskSpec, features: int) -> None:
        super().__init__(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, features))
        self.symbols = spec.width / 2 / spec.symbol[0]  # in one unit of a centre's x

    def forward(self, centre: Tensor, last: Tensor) -> Tensor:  # type: ignore
        moved = (centre[:, :1] - last[:, :1]) * self.symbols
        return super().forward(2 * torch.cat([centre[:, :1], moved - 1], 1))
