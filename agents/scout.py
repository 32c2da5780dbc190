"""Scout, our own agent: a cheap map of a coarse glance says where to look, a convolutional reader reads
that window, and it answers as soon as it is sure."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..envs.episode import Observation
from ..envs.scenes import Scenes, TaskSpec
from .base import Preset
from .glimpse import GlimpseAgent, Share
from .parts import (
    Cells,
    Locator,
    Move,
    RetinaSettings,
    cell_for,
    glance_sensor,
    reader_for,
    slow_heads,
    small_training,
    small_values,
)

_NEVER = 2.0  # a threshold that no probability passes


class State(NamedTuple):
    cells: Cells | None
    last: Tensor
    evidence: Tensor
    """The mean features so far of the symbol being read."""
    looks: int


class ScoutSettings(RetinaSettings, GlimpseAgent.Settings):
    tolerance: Share = 0.001
    """The validation accuracy that stopping early may give up."""
    place: bool = True
    """On a sequence, the classifier also gets how far along the window is, and how far it just moved. With
    no memory, that alone tells END from a second look at the last symbol."""


class Scout(GlimpseAgent):
    Settings = ScoutSettings
    settings: ScoutSettings
    threshold: Tensor

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        values = small_values(spec) | {"cell": cell_for(spec)}
        return Preset(values, small_training(spec))

    def __init__(self, spec: TaskSpec, settings: ScoutSettings) -> None:
        super().__init__(spec, settings, glance_sensor(spec, settings), settings.features)
        self.map = Locator(spec, settings, settings.features, settings.glance_cell(spec))
        self.reader = reader_for(spec.channels * settings.scales, settings)
        self.place = None
        if settings.place and spec.sequence:
            self.place = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, settings.features))
        self.register_buffer("threshold", torch.tensor(_NEVER))

    def rates(self) -> dict[nn.Module, float]:
        return super().rates() | slow_heads(self)

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        if state is None:
            nothing = seen.centre.new_zeros((seen.centre.shape[0], self.settings.features))
            return nothing, State(self.map.cells(*seen), self.map.start(seen), nothing, 0)
        evidence = self.reader(seen.glimpse)
        if self.place:
            x = seen.centre[:, :1]
            moved = (x - state.last[:, :1]) * (self.spec.width / 2 / self.spec.symbol[0])  # in symbols
            evidence = evidence + self.place(2 * torch.cat([x, moved - 1], 1))
        if before := state.looks % self.settings.glimpses:
            evidence = (evidence + before * state.evidence) / (before + 1)
        return evidence, State(state.cells, seen.centre, evidence, state.looks + 1)

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        return self.map(state.cells, state.evidence.detach(), state.last, advance).move(self.training)

    def sure(self, certainty: Tensor) -> Tensor:
        return certainty >= self.threshold

    def calibrate(self, validation: Iterable[Scenes]) -> None:
        """Takes the lowest threshold whose accuracy is within `tolerance` of using every glimpse."""
        if self.spec.sequence:
            return
        self.threshold.fill_(_NEVER)
        candidates = torch.tensor([0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, _NEVER])
        right = []
        for scenes in validation:
            trace = self.trace(scenes)
            assert trace.guesses is not None and trace.certainties is not None
            unsure = trace.certainties[:, 1:-1, None].cpu() < candidates  # (batch, looks, candidates)
            right.append((trace.guesses[:, 1:, 0].cpu() == scenes.labels).gather(1, unsure.cumprod(1).sum(1)))
        accuracy = torch.cat(right).double().mean(0)
        self.threshold.fill_(candidates[accuracy >= accuracy[-1] - self.settings.tolerance][0])
