"""Where a glimpse agent looks next, by the head that its settings name."""

from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from ...attention.geometry import to_shares
from ...envs.episode import Observation
from ...envs.scenes import TaskSpec
from ...envs.usage.settings import Extent, Settings, Widths
from .pointer import Cells, Pointer
from .policies import Gaussian, NormalCentre, Policy
from .search import SearchMap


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
    gaps: NonNegativeInt = 0
    """With a `pitch`, units in the layer by which the pointer sees what lies between it and a place."""
    salience: NonNegativeFloat = 0.0
    """The weight of the pointer's prior for places that are not black."""
    surprise: NonNegativeFloat = 0.0
    """Above 0, the pointer searches: it maps the opening glance once, with a prior of this weight for places
    that stand out, and never returns to a place."""
    map_stride: Annotated[Literal[2, 4, 8], BeforeValidator(int)] = 4
    """Cells of the glance to each place of that map."""
    jitter: Annotated[float, Field(ge=0, le=1)] = 0.25
    """How far the logarithm of a search window's size varies in training."""
    spread: PositiveFloat = 0.15
    """The Gaussian head's standard deviation."""

    @property
    def searches(self) -> bool:
        return self.surprise > 0 and self.head != "gaussian"

    def idle(self) -> dict[str, str]:
        unused = {
            "pointer": ["spread"],
            "gaussian": ["keys", "pitch", "gaps", "salience", "surprise", "entropy"],
            "prior": ["spread", "keys", "gaps"],
        }
        others = ["pitch", "gaps", "salience"] if self.searches else ["map_stride", "jitter"]
        return dict.fromkeys(others, f"agent.surprise={self.surprise:g}") | dict.fromkeys(
            unused[self.head], f"agent.head={self.head}"
        )


class Locator(nn.Module):
    """`state` is the length of the vector that steers it, and `cell` the side in pixels of the cells that
    it may point at."""

    def __init__(self, spec: TaskSpec, settings: LocatorSettings, state: int, cell: float) -> None:
        super().__init__()
        self.gaussian = self.pointer = self.search = None
        keys = settings.keys if settings.head == "pointer" else ()
        if settings.head == "gaussian":
            self.gaussian = Gaussian(state, settings.spread)
        elif settings.searches:
            self.search = SearchMap(
                spec.channels, keys, settings.map_stride, settings.surprise, settings.jitter
            )
        else:
            self.pointer = Pointer(spec, state, keys, settings.pitch, settings.salience, cell, settings.gaps)
        size = to_shares(settings.window, spec.width, spec.height).clamp(max=1)
        self.size = nn.Buffer(size, persistent=False)
        self.origin = nn.Buffer(torch.tensor([-1.0 if spec.sequence else 0.0, 0.0]), persistent=False)

    def cells(self, patch: Tensor, centre: Tensor, size: Tensor) -> Cells | None:
        head = self.pointer or self.search
        return head.cells(patch, centre, size) if head else None

    def after(self, cells: Cells | None, seen: Observation) -> Cells | None:
        """The glance's cells, once `seen` has been read."""
        return (
            self.search.without(cells, seen.centre.detach(), self.size[None])
            if self.search and cells
            else cells
        )

    def start(self, opening: Observation) -> Tensor:
        """Where the first move starts from: reading a sequence begins at the left edge."""
        return self.origin.expand_as(opening.centre)

    def forward(self, cells: Cells | None, state: Tensor, last: Tensor, advance: bool) -> Policy:
        size = self.size.expand_as(last)
        if self.gaussian:
            return NormalCentre(self.gaussian(state), size)
        assert cells
        if self.search:
            return self.search.policy(cells, size)
        assert self.pointer
        return self.pointer.policy(cells, state, last, size, advance)


def slow_heads(agent: nn.Module) -> dict[nn.Module, float]:
    """Rates for the layers that turn a state into a move. They learn slowly, since they sum many inputs
    under a noisy gradient."""
    queries = [part.query for part in agent.modules() if isinstance(part, Pointer) and part.query]
    return dict.fromkeys([*queries, *(part for part in agent.modules() if isinstance(part, Gaussian))], 0.3)
