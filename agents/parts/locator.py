"""Where a glimpse agent looks next, by the head that its settings name."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from ...attention.geometry import to_shares
from ...envs.episode import Observation
from ...envs.scenes import TaskSpec
from ...envs.usage.settings import Extent, Settings, Widths
from .pointer import Cells, Pointer
from .policies import Gaussian, NormalCentre, Policy


class LocatorSettings(Settings):
    """Of the head that chooses the next centre."""

    window: Extent = (32, 32)
    """The finest window, in pixels."""
    head: Literal["pointer", "gaussian", "prior"] = "pointer"
    """How the next centre is chosen. `prior` is the pointer with nothing to learn."""
    keys: Widths = (8, 8)
    """Channels of the pointer's convolutions."""
    pitch: NonNegativeFloat = 0.0
    """The pointer expects the next symbol this many pixels on; 0 for no such prior."""
    salience: NonNegativeFloat = 0.0
    """The weight of the pointer's prior for places that are not black."""
    spread: PositiveFloat = 0.15
    """The Gaussian head's standard deviation."""

    def idle(self) -> dict[str, str]:
        unused = {
            "pointer": ["spread"],
            "gaussian": ["keys", "pitch", "salience", "entropy"],
            "prior": ["spread", "keys"],
        }
        return dict.fromkeys(unused[self.head], f"agent.head={self.head}")


class Locator(nn.Module):
    """`state` is the length of the vector that steers it, and `cell` the side in pixels of the cells that
    it may point at."""

    def __init__(self, spec: TaskSpec, settings: LocatorSettings, state: int, cell: float) -> None:
        super().__init__()
        self.gaussian = self.pointer = None
        if settings.head == "gaussian":
            self.gaussian = Gaussian(state, settings.spread)
        else:
            keys = settings.keys if settings.head == "pointer" else ()
            self.pointer = Pointer(spec, state, keys, settings.pitch, settings.salience, cell)
        size = to_shares(settings.window, spec.width, spec.height).clamp(max=1)
        self.size = nn.Buffer(size, persistent=False)
        self.origin = nn.Buffer(torch.tensor([-1.0 if spec.sequence else 0.0, 0.0]), persistent=False)

    def cells(self, patch: Tensor, centre: Tensor, size: Tensor) -> Cells | None:
        return self.pointer.cells(patch, centre, size) if self.pointer else None

    def start(self, opening: Observation) -> Tensor:
        """Where the first move starts from: reading a sequence begins at the left edge."""
        return self.origin.expand_as(opening.centre)

    def forward(self, cells: Cells | None, state: Tensor, last: Tensor, advance: bool) -> Policy:
        size = self.size.expand_as(last)
        if self.gaussian:
            return NormalCentre(self.gaussian(state), size)
        assert self.pointer and cells
        return self.pointer.policy(cells, state, last, size, advance)


def slow_heads(agent: nn.Module) -> dict[nn.Module, float]:
    """Rates for the layers that turn a state into a move. They learn slowly, since they sum many inputs
    under a noisy gradient."""
    queries = [part.query for part in agent.modules() if isinstance(part, Pointer) and part.query]
    return dict.fromkeys([*queries, *(part for part in agent.modules() if isinstance(part, Gaussian))], 0.3)
