"""RAM, the recurrent model of visual attention (Mnih et al. 2014): a fixed retina, moved by REINFORCE."""

from typing import Any, NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ..envs.episode import Episode, Observation
from ..envs.scenes import TaskSpec
from .base import Preset
from .glimpse import GlimpseAgent
from .parts import (
    Cells,
    Classifier,
    Locator,
    Move,
    Reader,
    RetinaSettings,
    centred_training,
    centred_values,
    easily_centred,
    glance_sensor,
    pretrained_training,
    pretrained_values,
    reader_for,
    retina_sensor,
    searching,
    slow_heads,
    small_training,
    small_values,
    tiny_objects,
    wanders,
)

_SIDE_UNITS = 32  # for the centre and for the wider scales, beside a convolutional reader


class RamSettings(RetinaSettings, GlimpseAgent.Settings):
    hidden: PositiveInt = 128
    """Units in the glimpse network's last layer, and in the core."""
    shortcuts: bool = True
    """Ours: the classifier also reads the newest glimpse, and the policy's gradient spares the reader."""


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
        # The opening fovea was aimed at nothing. Leaving it unread keeps it out of the reader's statistics.
        blind = opening and self.around is not None
        fovea = seen.glimpse[:, : self.fovea]
        parts = [
            fovea.new_zeros((fovea.shape[0], self.what.linear.out_features)) if blind else self.what(fovea),
            self.where(seen.centre).relu_(),
        ]
        if self.around:
            parts.append(self.around(seen.glimpse[:, self.fovea :]))
        return self.join(torch.cat(parts, 1)).relu_(), parts[0]


class State(NamedTuple):
    core: Tensor
    last: Tensor
    """The centre that the next move starts from."""
    glance: Cells | None
    """Ours: the opening glance, while moves point at it and not at the retina."""


def _wandering(spec: TaskSpec, values: dict[str, Any]) -> dict[str, Any]:
    """Loosely set text: both scales are wider, for steps that miss by more, and the reader is deeper. The
    retina might open beside the text, so a glance comes first."""
    return {
        "reach": (4.3 * spec.pitch, values["reach"][1]),
        "window": (min(1.25 * values["window"][0], spec.width), values["window"][1]),
        "patch": 24,
        "reader": (16, 32, 64, 64),
        "pools": (2, 2, 1, 2),
        "cell": max(0.5, spec.pitch / 6.25),
    }


class Ram(GlimpseAgent):
    Settings = RamSettings
    settings: RamSettings

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if paper:
            side = max(spec.width, spec.height)
            patch, scales = (8, 1) if side <= 32 else (12, 3) if side <= 64 else (12, 4)
            retina = {
                "patch": patch,
                "scales": scales,
                "window": patch,
                "glimpses": 3 if spec.sequence else 5,
            }
            networks = {
                "reader": (),
                "hidden": 256,
                "shortcuts": False,
                "head": "gaussian",
                "reward": "final",
                "spread": 0.1,
            }
            training = {"optimiser": "muon", "rate": 2e-3, "weight_decay": 0.05, "batch_size": 256}
            return Preset(retina | networks, training)
        if searching(spec):  # no retina is both wide and fine enough, so it points at a glance
            return Preset(small_values(spec), small_training(spec))
        values = small_values(spec) | {"scales": 2, "reach": (spec.width, spec.height)}
        if spec.sequence:
            values["reach"] = (3.2 * spec.pitch, min(2 * spec.symbol[1], 1.2 * spec.height))
            training = small_training(spec) | {"rate": 8e-3}
            if wanders(spec):
                return Preset(values | _wandering(spec, values), training | {"batch_size": 48})
            return Preset(values, training)
        if easily_centred(spec):
            return Preset(values | centred_values(spec, finer=True) | {"hidden": 64}, centred_training(spec))
        if tiny_objects(spec):  # the wide scale's coarse cells miss by more; a second look makes up for it
            values |= {"glimpses": 2, "patch": 16, "window": [0.93 * side for side in spec.symbol]}
            values |= {"reader": (24, 48, 96), "pools": (2, 2)}
        return Preset(values, small_training(spec) | {"weight_decay": 0.05})

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return Preset(pretrained_values(spec), pretrained_training(spec))

    def __init__(self, spec: TaskSpec, settings: RamSettings) -> None:
        sensor = glance_sensor(spec, settings) if settings.cell else retina_sensor(spec, settings)
        super().__init__(spec, settings, sensor, settings.hidden + settings.features * settings.shortcuts)
        # The paper's glimpse, core and location networks; its action network is the classifier.
        self.glimpse_network = GlimpseNetwork(spec.channels, settings)
        self.core_network = nn.RNNCell(settings.hidden, settings.hidden, nonlinearity="relu")
        self.core_norm = nn.LayerNorm(settings.hidden) if settings.shortcuts else nn.Identity()
        self.widest = nn.Buffer(sensor.sizes(torch.ones(2))[-1], persistent=False)
        cell = settings.window[0] * float(self.widest[0]) / settings.patch
        self.location_network = Locator(spec, settings, settings.hidden, cell)
        self.classifier = Classifier(
            settings.hidden, settings.features, spec.classes, direct=settings.shortcuts
        )

    def rates(self) -> dict[nn.Module, float]:
        return super().rates() | slow_heads(self)

    def open(self, images: Tensor) -> Episode:
        anywhere = self.training and self.settings.head == "gaussian" and not self.spec.sequence
        centre = None
        if anywhere and not self.settings.cell:
            centre = 2 * torch.rand(images.shape[0], 2, device=images.device) - 1
        return Episode(images, self.spec, self.sensor, self.budget, centre=centre)

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        settings, locator = self.settings, self.location_network
        if state is None and settings.cell:  # ours: the glance only shows where to look first
            nothing = seen.centre.new_zeros((seen.centre.shape[0], self.baseline.in_features))
            return nothing, State(nothing[:, : settings.hidden], locator.start(seen), locator.cells(*seen))
        glimpse, what = self.glimpse_network(seen, state is None)
        core = self.core_norm(self.core_network(glimpse, state and state.core))
        features = torch.cat([core, what], 1) if settings.shortcuts else core
        last = locator.start(seen) if state is None and self.spec.sequence else seen.centre
        glance = locator.after(state.glance, seen) if state and settings.searches else None
        return features, State(core, last, glance)

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        # Ours: the pointer chooses among the cells of the widest scale just seen.
        widest = seen.glimpse[:, -self.spec.channels :], seen.centre, seen.size * self.widest
        cells = state.glance or self.location_network.cells(*widest)
        core = state.core.detach() if self.settings.shortcuts else state.core
        return self.location_network(cells, core, state.last, advance).move(self.training)
