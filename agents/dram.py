"""DRAM, the deep recurrent attention model (Ba et al. 2015)."""

from typing import NamedTuple

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ..envs.episode import Observation
from ..envs.scenes import TaskSpec
from ..envs.usage.settings import Widths
from .base import Preset
from .hard import GlanceSettings, HardAgent, Locator, glance_sensor, reader_for
from .heads import Cells, Move
from .networks import Classifier, Context, Memory, TwoLayers
from .presets import cell_for, small_training, small_values


class DeepSettings(GlanceSettings):
    upper: PositiveInt = 64
    """Units in the upper LSTM layer, which steers."""
    context: Widths = (8, 16)
    """Channels of the convolutions that read the opening glance."""
    classifier: NonNegativeInt = 0
    """Units in the classifier's hidden layer; 0 for none."""


def paper_values(spec: TaskSpec) -> dict:
    """The published sizes of DRAM, which CRAM's paper builds on and does not restate."""
    sizes = {"reader": (64, 64, 128), "features": 1024, "hidden": 512, "upper": 512, "classifier": 1024}
    rule = {"head": "gaussian", "shortcuts": False, "norm": "none"}
    return sizes | rule | {"patch": 20, "window": small_values(spec)["window"], "context": (16, 16, 32)}


class GlimpseNetwork(nn.Module):
    """Convolutional features of the patch, multiplied by features of the window's place and size."""

    def __init__(self, channels: int, settings: GlanceSettings, sized: bool) -> None:
        super().__init__()
        self.what = reader_for(channels * settings.scales, settings)
        self.where = nn.Linear(4 if sized else 2, settings.features)
        nn.init.ones_(self.where.bias)  # so that the product starts as the patch's features

    def forward(self, seen: Observation) -> tuple[Tensor, Tensor]:
        what = self.what(seen.glimpse)
        return what * self.where(seen.window[:, : self.where.in_features]), what


class State(NamedTuple):
    recurrent: tuple[Memory, Memory]
    cells: Cells | None
    last: Tensor


class Dram(HardAgent):
    class Settings(DeepSettings):
        pass

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if paper:
            values = paper_values(spec) | {"glimpses": 3, "scales": 2, "reward": "symbol"}
            return Preset(values, {"optimiser": "sgd", "rate": 0.01, "batch_size": 128})
        return Preset(small_values(spec) | {"cell": cell_for(spec)}, small_training(spec))

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        super().__init__(spec, settings, glance_sensor(spec, settings), settings.hidden + settings.features)
        self.context_network = Context(spec.channels, settings.context, settings.upper, settings.tone)
        self.glimpse_network = GlimpseNetwork(spec.channels, settings, sized=False)
        self.recurrent_network = TwoLayers(
            settings.features, settings.hidden, settings.upper, settings.shortcuts
        )
        self.emission_network = Locator(
            spec, settings, settings.upper, settings.cell or spec.width / settings.patch
        )
        self.classifier = Classifier(
            settings.hidden, settings.features, spec.classes, settings.classifier, settings.shortcuts
        )

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        if state is None:  # the coarse view starts the upper layer only, so the classifier cannot lean on it
            context = self.context_network(seen.glimpse)
            cells = self.emission_network.cells(*seen)
            nothing = context.new_zeros((len(context), self.baseline.in_features))
            return nothing, State((None, (context.tanh(), context)), cells, self.emission_network.start(seen))
        glimpse, what = self.glimpse_network(seen)
        lower, upper = self.recurrent_network(glimpse, state.recurrent)
        return torch.cat([lower[0], what], 1), State((lower, upper), state.cells, seen.centre)

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        _, upper = state.recurrent
        assert upper
        return self.emission_network(state.cells, upper[0], state.last, advance)
