"""Attention sampling (Katharopoulos and Fleuret 2019). A small network turns a coarse view into a
distribution over places. A few places are drawn and read in full detail, and they estimate the expectation of
the features under that distribution. It needs no reward: the classifier's gradient reaches the attention
through the estimate."""

import math
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import BeforeValidator, Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from ..attention import Sensor, cell_offsets, to_shares
from ..envs.episode import Observation
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.settings import Extent, Widths
from .base import reading_loss
from .glimpse import GlimpseAgent
from .parts import Move, ReaderSettings, convolutions, reader_for, surprise, whitened
from .recipes import Preset, glimpse_backbone_recipe, glimpse_recipe

_FLOOR = -40.0  # of a log-probability, which keeps it clear of denormal floats


class AtsSettings(ReaderSettings, GlimpseAgent.Settings):
    samples: Annotated[int, Field(ge=1, le=64)] = 10
    """Places that one glimpse draws, without replacement, and reads at once."""
    window: Extent = (50, 50)
    """The window round each, in pixels."""
    cell: Annotated[float, Field(ge=0.5)] = 8.0
    """Pixels per cell of the coarse view."""
    map_stride: Annotated[Literal[1, 2, 4, 8], BeforeValidator(int)] = 1
    """Cells of the coarse view to each place."""
    keys: Widths = (8, 16, 32)
    """Channels of the attention network's convolutions."""
    surprise: NonNegativeFloat = 0.0
    """Ours: the weight of a prior for places whose colour stands out."""
    sharpness: NonNegativeFloat = 1.0
    """Ours: the classifier's input is this many times the estimate, whose length is at most 1."""
    spread: NonNegativeFloat = 1e-4
    """The weight of the bonus for the attention's entropy."""

    def parts(self) -> dict[str, type]:
        return {}  # it has its own loss, and so no rule's settings

    @classmethod
    def offered(cls) -> dict[str, str]:
        return {}


def draw(log_attention: Tensor, count: int, sample: bool) -> Tensor:
    """`(batch, count)` places in the order of a draw without replacement (Gumbel top-k), or else the best."""
    scores = log_attention.detach()
    if sample:
        scores = scores - (-torch.rand_like(scores).clamp(min=1e-20).log()).log()
    return scores.topk(count).indices


def expectation(log_attention: Tensor, features: Tensor) -> Tensor:
    """An unbiased estimate of the sum over all places of attention times features, and of its gradient, from
    those of the drawn places alone: `(batch, draws)` and `(batch, draws, features)`.

    Draw i gives the estimate Σ_{j<i} a_j f_j + (1 − Σ_{j<i} a_j) f_i, and these are averaged."""
    attention, count = log_attention.detach().exp(), log_attention.shape[1]
    later = torch.arange(count - 1, -1, -1, device=attention.device)
    weights = (attention * later + 1 - (attention.cumsum(1) - attention)) / count
    score = (log_attention - log_attention.detach()).exp()  # 1, with the gradient of the logarithm
    return ((weights * score)[..., None] * features).sum(1)


class State(NamedTuple):
    log_attention: Tensor
    """`(batch, places)`."""
    order: Tensor
    """All the places that the episode will read."""
    features: Tensor
    """`(batch, read, features)`: of those that it has read."""


class Ats(GlimpseAgent):
    Settings = AtsSettings
    settings: AtsSettings
    recipes = ("object", "search")
    tuned_as = "ats"
    budget_setting = "samples"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if paper:
            reader = {"patch": 50, "reader": (32,) * 4, "pools": (), "pooled": True, "norm": "none"}
            return Preset(reader | {"glimpses": 1, "features": 32}, {"rate": 1e-3, "batch_size": 32})
        shared = glimpse_recipe(spec)
        values = {name: value for name, value in shared.agent.items() if name in AtsSettings.model_fields}
        own = {"glimpses": 1, "samples": values["glimpses"], "keys": (12, 16, 16), "sharpness": 8}
        if spec.recipe == "search":
            own["surprise"] = 3
        return Preset(values | own, shared.train)

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return glimpse_backbone_recipe(spec)

    def __init__(self, spec: TaskSpec, settings: AtsSettings) -> None:
        stride, keys = settings.map_stride, settings.keys
        columns, rows = (max(2, round(side / settings.cell / stride)) for side in (spec.width, spec.height))
        sensor = Sensor(settings.patch, glance=(columns * stride, rows * stride))
        super().__init__(spec, settings, sensor, settings.features)
        halvings = (2,) * min(len(keys), round(math.log2(stride)))
        rest = stride // math.prod(halvings)
        self.attention_network = nn.Sequential(
            convolutions(spec.channels, keys, halvings, norm="none"),
            nn.Conv2d([spec.channels, *keys][-1], 1, rest, rest, bias=False),
        )
        self.feature_network = reader_for(spec.channels, settings)
        like = torch.ones(())
        places = torch.cartesian_prod(cell_offsets(rows, like), cell_offsets(columns, like)).flip(1)
        self.places = nn.Buffer(places, persistent=False)
        self.size = nn.Buffer(to_shares(settings.window, spec.width, spec.height), persistent=False)

    def attend(self, view: Tensor) -> Tensor:
        """The logarithm of the attention `(batch, places)`."""
        prior, stride = 0.0, self.settings.map_stride
        if self.settings.surprise:
            with torch.autocast("cuda" if view.is_cuda else "cpu", enabled=False):
                view = whitened(view, max(2, stride))
                prior = self.settings.surprise * surprise(view, stride).flatten(1)
        learned = self.attention_network(view.contiguous(memory_format=torch.channels_last))
        return (learned.float().flatten(1) + prior).log_softmax(1).clamp(min=_FLOOR)

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        if state is None:
            log_attention, count = self.attend(seen.glimpse), self.settings.glimpses * self.settings.samples
            order = draw(log_attention, min(count, len(self.places)), self.training)
            nothing = log_attention.new_zeros((order.shape[0], 1, self.feature_length))
            return nothing[:, 0], State(log_attention, order, nothing[:, :0])
        read = self.feature_network(seen.glimpse.flatten(0, 1)).unflatten(0, seen.glimpse.shape[:2])
        features = torch.cat([state.features, F.normalize(read.float(), dim=2)], 1)[:, : state.order.shape[1]]
        drawn = state.log_attention.gather(1, state.order[:, : features.shape[1]])
        return self.settings.sharpness * expectation(drawn, features), state._replace(features=features)

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        first = min(state.features.shape[1], state.order.shape[1] - 1)  # a tiny map may run out of places
        places = state.order[:, first : first + self.settings.samples]
        centres = F.embedding(places, self.places)
        return Move(centres, self.size.expand_as(centres), state.log_attention.gather(1, places).sum(1))

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        trajectory = self.rollout(scenes)
        logits, log_attention = (
            self.classifier(trajectory.features[:, -1:]),
            trajectory.states[0].log_attention,
        )
        figures = reading_loss(logits, scenes.labels, scenes.labels >= 0)
        entropy = -(log_attention.exp() * log_attention).sum(1).mean()
        return figures | {"loss": figures["loss"] - self.settings.spread * entropy, "entropy": entropy}

    @property
    def rule(self) -> str:
        return "attention sampling"
