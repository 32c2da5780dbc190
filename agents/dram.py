"""DRAM, the deep recurrent attention model (Ba et al. 2015)."""

from typing import NamedTuple

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ..envs.episode import Observation
from ..envs.scenes import TaskSpec
from ..envs.usage.settings import Widths
from .base import Preset
from .glimpse import GlimpseAgent
from .parts import (
    Cells,
    Classifier,
    Context,
    Locator,
    Memory,
    Move,
    RetinaSettings,
    TwoLayers,
    cell_for,
    deep_paper_values,
    glance_sensor,
    pretrained_training,
    pretrained_values,
    reader_for,
    slow_heads,
    small_training,
    small_values,
)


class DramSettings(RetinaSettings, GlimpseAgent.Settings):
    hidden: PositiveInt = 128
    """Units in the lower LSTM layer, which reads."""
    upper: PositiveInt = 64
    """Units in the upper LSTM layer, which steers."""
    context: Widths = (8, 16)
    """Channels of the convolutions that read the opening glance."""
    classifier: NonNegativeInt = 0
    """Units in the classifier's hidden layer; 0 for none."""
    shortcuts: bool = True
    """Ours: the classifier also reads the newest glimpse, and the policy's gradient spares the reader."""


class GlimpseNetwork(nn.Module):
    """Convolutional features of the patch, multiplied by features of the window's place."""

    def __init__(self, channels: int, settings: DramSettings) -> None:
        super().__init__()
        self.what = reader_for(channels * settings.scales, settings)
        self.where = nn.Linear(2, settings.features)
        nn.init.ones_(self.where.bias)  # so that the product starts as the patch's features

    def forward(self, seen: Observation) -> tuple[Tensor, Tensor]:
        what = self.what(seen.glimpse)
        return what * self.where(seen.centre), what


class State(NamedTuple):
    recurrent: tuple[Memory, Memory]
    cells: Cells | None
    last: Tensor


class Dram(GlimpseAgent):
    Settings = DramSettings
    settings: DramSettings

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if paper:
            values = deep_paper_values(spec) | {"glimpses": 3, "scales": 2, "reward": "symbol"}
            return Preset(values, {"optimiser": "sgd", "rate": 0.01, "batch_size": 128})
        return Preset({"cell": cell_for(spec)} | small_values(spec), small_training(spec))

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return Preset(pretrained_values(spec), pretrained_training(spec))

    def __init__(self, spec: TaskSpec, settings: DramSettings) -> None:
        super().__init__(spec, settings, glance_sensor(spec, settings), settings.hidden + settings.features)
        self.context_network = Context(spec.channels, settings.context, settings.upper, settings.tone)
        self.glimpse_network = GlimpseNetwork(spec.channels, settings)
        self.recurrent_network = TwoLayers(
            settings.features, settings.hidden, settings.upper, settings.shortcuts
        )
        self.emission_network = Locator(spec, settings, settings.upper, settings.glance_cell(spec))
        self.classifier = Classifier(
            settings.hidden, settings.features, spec.classes, settings.classifier, settings.shortcuts
        )

    def rates(self) -> dict[nn.Module, float]:
        return super().rates() | slow_heads(self)

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        if state is None:  # the coarse view starts the upper layer only, so the classifier cannot lean on it
            context = self.context_network(seen.glimpse)
            cells = self.emission_network.cells(*seen)
            nothing = context.new_zeros((context.shape[0], self.settings.hidden + self.settings.features))
            return nothing, State((None, (context.tanh(), context)), cells, self.emission_network.start(seen))
        glimpse, what = self.glimpse_network(seen)
        lower, upper = self.recurrent_network(glimpse, state.recurrent)
        return torch.cat([lower[0], what], 1), State(
            (lower, upper), self.emission_network.after(state.cells, seen), seen.centre
        )

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        _, upper = state.recurrent
        assert upper
        return self.emission_network(state.cells, upper[0], state.last, advance).move(self.training)
