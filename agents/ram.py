"""RAM, the recurrent model of visual attention (Mnih et al. 2014): a fixed retina, moved by REINFORCE.

The paper's four networks are the attributes of `Ram`. `glimpse_recipe` gives the sizes that all
hard-attention agents share, and `glimpsegym describe ram TASK` prints every value."""

from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ..envs.episode import Episode, Observation
from ..envs.scenes import TaskSpec
from .glimpse import GlimpseAgent
from .heads import Aim
from .parts import Classifier, Move, Reader, reader_for
from .recipes import Preset, glimpse_backbone_recipe, glimpse_recipe
from .retina import RetinaSettings, glance_sensor, retina_sensor

_SIDE_UNITS = 32  # for the centre and for the wider scales, beside a convolutional reader


class RamSettings(RetinaSettings):
    hidden: PositiveInt = 128
    """Units in the glimpse network's last layer, and in the core."""
    shortcuts: bool = True
    """Ours: the classifier also reads the newest glimpse, and a noisy rule's gradient spares the reader."""


def paper_preset(spec: TaskSpec) -> Preset:
    """The paper has a retina for each of its three sizes of image: 28, 60 and 100 pixels."""
    side = max(spec.width, spec.height)
    patch, scales = (8, 1) if side <= 32 else (12, 3 if side <= 64 else 4)
    retina = {"patch": patch, "scales": scales, "window": patch, "glimpses": 3 if spec.sequence else 5}
    networks = {"reader": (), "hidden": 256, "shortcuts": False}
    policy = {"head": "gaussian", "spread": 0.1, "reward": "final"}
    training = {"optimiser": "muon", "rate": 2e-3, "weight_decay": 0.05, "batch_size": 256}
    return Preset(retina | networks | policy, training)


def small_preset(spec: TaskSpec) -> Preset:
    """Ours: a fine scale for the reader, and a wide one within which the pointer chooses."""
    shared = glimpse_recipe(spec)
    if spec.recipe == "search":  # no retina is both wide and fine enough, so a map of a glance leads it
        return shared
    if spec.recipe == "object":
        return shared | Preset({"scales": 2, "reach": (spec.width, spec.height), "cell": None})
    # A text may start anywhere. So a glance comes first, and the retina has room for a step that misses.
    reach = (
        max(4.25 * spec.spacing, 2 * shared.agent["window"][0]),
        min(2 * spec.symbol[1], 1.2 * spec.height),
    )
    retina = {"scales": 2, "reach": reach, "cell": max(0.5, spec.spacing / 6.25)}
    return shared | Preset(retina)


class GlimpseNetwork(nn.Module):
    """The paper's f_g: what was seen and where, each through its own layer, then joined."""

    def __init__(self, channels: int, settings: RamSettings) -> None:
        super().__init__()
        # Ours: convolutions read the finest scale. Without them, one layer reads all scales as in the paper.
        self.fovea = channels if settings.reader else channels * settings.scales
        periphery = channels * settings.scales - self.fovea
        self.what = reader_for(self.fovea, settings)
        self.around = Reader(periphery, settings.patch, (), _SIDE_UNITS, settings.tone) if periphery else None
        self.where = nn.Linear(2, _SIDE_UNITS if settings.reader else settings.features)
        self.join = nn.Linear(
            settings.features + self.where.out_features + (_SIDE_UNITS if periphery else 0), settings.hidden
        )

    def forward(self, seen: Observation, opening: bool) -> tuple[Tensor, Tensor]:
        """The paper's g_t, and the features of the finest scale alone."""
        fovea, periphery = seen.glimpse[:, : self.fovea], seen.glimpse[:, self.fovea :]
        if opening and self.around:  # it was aimed at nothing, and would spoil the reader's statistics
            what = fovea.new_zeros((fovea.shape[0], self.what.linear.out_features))
        else:
            what = self.what(fovea)
        parts = [what, self.where(seen.centre).relu_(), *([self.around(periphery)] if self.around else [])]
        return self.join(torch.cat(parts, 1)).relu_(), what


class State(NamedTuple):
    core: Tensor
    """The paper's h_t."""
    aim: Aim


class Ram(GlimpseAgent):
    Settings = RamSettings
    settings: RamSettings
    tuned_as = "ram"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        return paper_preset(spec) if paper else small_preset(spec)

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return glimpse_backbone_recipe(spec)

    def __init__(self, spec: TaskSpec, settings: RamSettings) -> None:
        hidden, features, shortcuts = settings.hidden, settings.features, settings.shortcuts
        sensor = glance_sensor(spec, settings) if settings.cell else retina_sensor(spec, settings)
        super().__init__(spec, settings, sensor, hidden + features if shortcuts else hidden)
        self.glimpse_network = GlimpseNetwork(spec.channels, settings)  # f_g
        self.core_network = nn.RNNCell(hidden, hidden, nonlinearity="relu")  # f_h
        self.core_norm = nn.LayerNorm(hidden) if shortcuts else nn.Identity()
        # A new row starts beyond the retina, but within the glance.
        follows = not (spec.leading and settings.cell)
        self.location_network = settings.head_class(spec, settings, sensor, hidden, follows)  # f_l
        self.classifier = Classifier(hidden, features, spec.classes, direct=shortcuts)  # f_a

    def open(self, images: Tensor) -> Episode:
        """The paper's retina opens at a random place in training."""
        anywhere = self.settings.head == "gaussian" and not (self.spec.sequence or self.settings.cell)
        centre = (
            2 * torch.rand(images.shape[0], 2, device=images.device) - 1
            if anywhere and self.training
            else None
        )
        return Episode(images, self.spec, self.sensor, self.budget, centre=centre)

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        aim = self.location_network.after(state.aim, seen) if state else self.location_network.begin(seen)
        if state is None and self.sensor.glance:  # ours: a glance only shows where to look first
            nothing = seen.centre.new_zeros((seen.centre.shape[0], self.feature_length))
            return nothing, State(nothing[:, : self.settings.hidden], aim)
        glimpse, what = self.glimpse_network(seen, opening=state is None)
        core = self.core_norm(self.core_network(glimpse, state and state.core))
        return torch.cat([core, what], 1) if self.settings.shortcuts else core, State(core, aim)

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        core = state.core.detach() if self.settings.shortcuts and self.learner.noisy else state.core
        return self.location_network(state.aim, core, advance).move(self.training)
