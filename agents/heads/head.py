"""What every head is to an agent."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ...attention import Sensor, to_shares
from ...envs.episode import Observation
from ...envs.scenes import TaskSpec
from ...envs.usage import settings
from ..parts import Policy


class Aim(NamedTuple):
    """What a head remembers between moves. An agent keeps it in its state."""

    last: Tensor
    """The centre that the next move starts from."""
    seen: Observation
    cells: Any = None
    """What it made of the opening glance, such as the `Cells` to choose among."""


class Head(nn.Module):
    """`state` is the length of the vector that steers it. With `follows`, it chooses within the newest
    glimpse's widest scale, and not within the opening glance."""

    class Settings(settings.Settings):
        pass

    blind: ClassVar[bool] = False
    """Whether its moves owe nothing to that vector, so that all can be made before any glimpse is read."""

    def __init__(
        self, spec: TaskSpec, settings: Any, sensor: Sensor, state: int, follows: bool = False
    ) -> None:
        super().__init__()
        self.settings, self.sensor, self.follows = settings, sensor, follows
        size = to_shares(settings.window, spec.width, spec.height).clamp(max=1)
        self.size = nn.Buffer(size, persistent=False)
        self.origin = nn.Buffer(torch.tensor([-1.0 if spec.sequence else 0.0, 0.0]), persistent=False)
        self.build(spec, state)

    def build(self, spec: TaskSpec, state: int) -> None:
        """Makes its networks."""

    def begin(self, opening: Observation) -> Aim:
        """The first move starts from the middle or, on a text, from the left edge."""
        return Aim(self.origin.expand_as(opening.centre), opening)

    def after(self, aim: Aim, seen: Observation) -> Aim:
        return Aim(seen.centre, seen, aim.cells)

    def forward(self, aim: Aim, state: Tensor, advance: bool) -> Policy:
        """`advance` is true for each symbol's first glimpse."""
        raise NotImplementedError

    def slow(self) -> list[nn.Module]:
        """Its layers that sum many inputs under a noisy gradient, and so need a lower rate."""
        return []
