"""DRAM, the deep recurrent attention model (Ba et al. 2015)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..envs.episode import Observation
from ..envs.scenes import TaskSpec
from .glimpse import GlimpseAgent
from .heads import Aim
from .parts import Classifier, Context, CoreSettings, Memory, Move, TwoLayers, reader_for
from .recipes import Preset, glimpse_backbone_recipe, glimpse_recipe, window_for
from .retina import RetinaSettings, glance_sensor


class DramSettings(CoreSettings, RetinaSettings):
    pass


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
    aim: Aim


class Dram(GlimpseAgent):
    Settings = DramSettings
    settings: DramSettings
    tuned_as = "dram"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if not paper:
            return glimpse_recipe(spec)
        sensor = {"patch": 20, "window": window_for(spec), "scales": 2, "glimpses": 3}
        readers = {"reader": (64, 64, 128), "norm": "none", "features": 1024, "context": (16, 16, 32)}
        core = {"hidden": 512, "upper": 512, "classifier": 1024, "shortcuts": False}
        policy = {"head": "gaussian", "reward": "symbol"}
        return Preset(sensor | readers | core | policy, {"optimiser": "sgd", "rate": 0.01, "batch_size": 128})

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return glimpse_backbone_recipe(spec)

    def __init__(self, spec: TaskSpec, settings: DramSettings) -> None:
        super().__init__(spec, settings, glance_sensor(spec, settings), settings.hidden + settings.features)
        self.context_network = Context(spec.channels, settings.context, settings.upper, settings.tone)
        self.glimpse_network = GlimpseNetwork(spec.channels, settings)
        self.recurrent_network = TwoLayers(
            settings.features, settings.hidden, settings.upper, settings.shortcuts and self.learner.noisy
        )
        self.emission_network = settings.head_class(spec, settings, self.sensor, settings.upper)
        for steering in (self.context_network, self.recurrent_network.upper):
            steering.requires_grad_(not self.emission_network.blind)  # a map takes no steering
        self.classifier = Classifier(
            settings.hidden, settings.features, spec.classes, settings.classifier, settings.shortcuts
        )

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        if state is None:  # the coarse view starts the upper layer only, so the classifier cannot lean on it
            context = self.context_network(seen.glimpse)
            nothing = context.new_zeros((context.shape[0], self.feature_length))
            return nothing, State((None, (context.tanh(), context)), self.emission_network.begin(seen))
        glimpse, what = self.glimpse_network(seen)
        lower, upper = self.recurrent_network(glimpse, state.recurrent)
        return torch.cat([lower[0], what], 1), State(
            (lower, upper), self.emission_network.after(state.aim, seen)
        )

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        _, upper = state.recurrent
        assert upper
        return self.emission_network(state.aim, upper[0], advance).move(self.training)
