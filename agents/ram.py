"""RAM, the recurrent model of visual attention (Mnih et al. 2014): a fixed retina, moved by REINFORCE."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ..attention import Sensor
from ..envs.episode import Episode, Observation
from ..envs.scenes import TaskSpec
from .base import Preset
from .glimpse import GlimpseAgent
from .parts import (
    Classifier,
    Locator,
    Move,
    Reader,
    RetinaSettings,
    reader_for,
    slow_heads,
    small_training,
    small_values,
    tiny_objects,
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
            }
            return Preset(retina | networks, {"optimiser": "sgd", "rate": 0.01, "batch_size": 20})
        values = small_values(spec) | {"scales": 2, "reach": (spec.width, spec.height)}
        if spec.sequence:
            values["reach"] = (3.2 * spec.pitch, min(2 * spec.symbol[1], 1.2 * spec.height))
        if tiny_objects(spec):  # the wide scale's coarse cells miss by more; a second look makes up for it
            values |= {"glimpses": 2, "patch": 16, "window": [0.93 * side for side in spec.symbol]}
            values |= {"reader": (24, 48, 96), "pools": (2, 2)}
        return Preset(values, small_training(spec) | {"weight_decay": 0.05})

    def __init__(self, spec: TaskSpec, settings: RamSettings) -> None:
        width, height = min(1, settings.window[0] / spec.width), min(1, settings.window[1] / spec.height)
        sensor = Sensor(
            settings.patch,
            settings.scales,
            settings.zoom,
            (-1.0 if spec.sequence else 0.0, 0.0, width, height),
        )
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
        centre = 2 * torch.rand(len(images), 2, device=images.device) - 1 if anywhere else None
        return Episode(images, self.spec, self.sensor, self.budget, centre=centre)

    def step(self, seen: Observation, state: Tensor | None) -> tuple[Tensor, Tensor]:
        glimpse, what = self.glimpse_network(seen, state is None)
        core = self.core_norm(self.core_network(glimpse, state))
        return torch.cat([core, what], 1) if self.settings.shortcuts else core, core

    def move(self, seen: Observation, state: Tensor, advance: bool) -> Move:
        # The pointer chooses among the cells of the widest scale just seen.
        widest = seen.size * self.widest
        cells = self.location_network.cells(seen.glimpse[:, -self.spec.channels :], seen.centre, widest)
        return self.location_network(
            cells, state.detach() if self.settings.shortcuts else state, seen.centre, advance
        ).move(self.training)
