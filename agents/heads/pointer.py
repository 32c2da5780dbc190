"""Our head for objects and text: the next centre is one cell of a patch that the agent has seen."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from ...envs.episode import Observation
from ...envs.scenes import TaskSpec
from ...envs.usage.settings import Widths
from ..parts import Pointer, Policy
from .head import Aim, Head


class PointerPrior(Head):
    """The pointer with nothing to learn: its fixed priors alone choose."""

    class Settings(Head.Settings):
        pitch: NonNegativeFloat = 0.0
        """The pointer expects the next symbol this many pixels on; 0 for no such prior."""
        stray: PositiveFloat = 1 / 3
        """The standard deviation of that prior, in pitches."""
        salience: NonNegativeFloat = 0.0
        """The weight of the pointer's prior for places that are not black."""
        revisit: bool = True
        """Whether the pointer may choose a cell of the glance that it has chosen before."""

    def build(self, spec: TaskSpec, state: int, keys: Widths = (), gaps: int = 0, steps: int = 0) -> None:
        settings = self.settings
        self.widest = nn.Buffer(self.sensor.sizes(torch.ones(2))[-1], persistent=False)
        cell = settings.cell or spec.width / settings.patch  # in pixels
        if self.follows:
            cell = settings.window[0] * float(self.widest[0]) / settings.patch
        self.pointer = Pointer(
            spec, state, keys, settings.pitch, settings.salience, cell, gaps, settings.stray, steps
        )

    def begin(self, opening: Observation) -> Aim:
        return (
            super()
            .begin(opening)
            ._replace(cells=self.pointer.cells(*opening) if self.sensor.glance else None)
        )

    def after(self, aim: Aim, seen: Observation) -> Aim:
        cells = None if self.follows else aim.cells
        if cells and not self.settings.revisit:
            cells = cells.without(seen.centre.detach(), cells.spacing() / 2)
        return Aim(seen.centre, seen, cells)

    def forward(self, aim: Aim, state: Tensor, advance: bool) -> Policy:
        glimpse, centre, size = aim.seen
        cells = aim.cells or self.pointer.cells(
            glimpse[:, -self.pointer.spec.channels :], centre, size * self.widest
        )
        return self.pointer.policy(cells, state, aim.last, self.size.expand_as(aim.last), advance)

    def slow(self) -> list[nn.Module]:
        return [self.pointer.query] if self.pointer.query else []


class PointerHead(PointerPrior):
    class Settings(PointerPrior.Settings):
        keys: Widths = (8, 8)
        """Channels of the pointer's convolutions."""
        gaps: NonNegativeInt = 0
        """With a `pitch`, units in the layer by which the pointer sees what lies between it and a place."""
        steps: NonNegativeInt = 0
        """With a `pitch`, lengths of step that the state can weigh, up to two and a half pitches. Above 0,
        the pointer must also move on from each symbol."""

    def build(self, spec: TaskSpec, state: int) -> None:  # type: ignore
        super().build(spec, state, self.settings.keys, self.settings.gaps, self.settings.steps)
