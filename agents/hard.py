"""What our four hard-attention agents share: their settings, and the parts that those build."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..attention import Sensor
from ..attention.geometry import to_shares
from ..envs.episode import Observation
from ..envs.scenes import TaskSpec
from ..envs.usage.settings import Extent, Widths
from .glimpse import GlimpseAgent
from .heads import Cells, Gaussian, Move, Pointer
from .networks import Norm, Reader
from .tones import Tone

Patch = Annotated[int, Field(ge=5, le=128)]


class HardSettings(GlimpseAgent.Settings):
    patch: Patch = 16
    """Cells along each side of a glimpse."""
    scales: Annotated[int, Field(ge=1, le=8)] = 1
    """Concentric windows per glimpse."""
    window: Extent = (32, 32)
    """The finest window, in pixels."""
    reach: Extent | None = None
    """The widest window, in pixels. Without it, each scale is twice the last."""
    hidden: PositiveInt = 128
    """Units in the recurrent layers."""
    features: PositiveInt = 128
    """Units that describe one glimpse."""
    reader: Widths = (16, 32, 64)
    """Channels of the convolutions that read a glimpse."""
    pools: Widths = (2, 2)
    """The max-pool after each of them."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Of the reader's last feature map."""
    norm: Norm = "batch"
    """The reader's normalisation."""
    tone: Tone = "plain"
    """`standard` evens out each glimpse's brightness and contrast; `local` does so round every cell."""
    shortcuts: bool = True
    """Ours: the classifier also reads the newest glimpse, and the policy's gradient spares the reader."""
    head: Literal["pointer", "gaussian", "prior"] = "pointer"
    """How the next centre is chosen. `prior` is the pointer with nothing to learn."""
    keys: Widths = (8, 8)
    """Channels of the pointer's convolutions."""
    pitch: NonNegativeFloat = 0.0
    """The pointer expects the next symbol this many pixels to the right; 0 for no such prior."""
    salience: NonNegativeFloat = 0.0
    """The weight of the pointer's prior for non-blank places."""
    spread: PositiveFloat = 0.15
    """The Gaussian head's standard deviation."""


class GlanceSettings(HardSettings):
    cell: PositiveFloat | None = None
    """Pixels per cell of the opening glance at the whole image. Without it, the glance is one patch."""


def sensor_for(settings: HardSettings, **opening: Any) -> Sensor:
    zoom = (2.0, 2.0)
    if settings.reach and settings.scales > 1:
        (wide, tall), (width, height), power = settings.reach, settings.window, 1 / (settings.scales - 1)
        zoom = ((wide / width) ** power, (tall / height) ** power)
    return Sensor(settings.patch, settings.scales, zoom, **opening)


def reader_for(channels: int, settings: HardSettings) -> Reader:
    s = settings
    return Reader(channels, s.patch, s.reader, s.features, s.tone, s.norm, s.pools, s.dropout)


def glance_sensor(spec: TaskSpec, settings: GlanceSettings) -> Sensor:
    """A sensor that opens on the whole image."""
    cells = [
        max(1, round(side / settings.cell)) if settings.cell else settings.patch
        for side in (spec.width, spec.height)
    ]
    return sensor_for(settings, glance=tuple(cells))


class Locator(nn.Module):
    """The head that `settings.head` names. `cell` is the side in pixels of the cells that it may point at."""

    def __init__(self, spec: TaskSpec, settings: HardSettings, state: int, cell: float) -> None:
        super().__init__()
        self.gaussian = Gaussian(state, settings.spread, 1.0) if settings.head == "gaussian" else None
        keys = settings.keys if settings.head == "pointer" else ()
        self.pointer = (
            None if self.gaussian else Pointer(spec, state, keys, settings.pitch, settings.salience, cell)
        )
        size = to_shares(settings.window, spec.width, spec.height).clamp(max=1)
        self.size = nn.Buffer(size, persistent=False)
        self.origin = nn.Buffer(torch.tensor([-1.0 if spec.sequence else 0.0, 0.0]), persistent=False)

    def cells(self, patch: Tensor, centre: Tensor, size: Tensor) -> Cells | None:
        return self.pointer.cells(patch, centre, size) if self.pointer else None

    def start(self, glance: Observation) -> Tensor:
        """Where the first move starts from: reading a sequence begins at the left edge."""
        return self.origin.expand_as(glance.centre)

    def forward(self, cells: Cells | None, state: Tensor, last: Tensor, advance: bool) -> Move:
        size = self.size.expand_as(last)
        if self.gaussian:
            centre, log_prob = self.gaussian(state)
            return Move(centre, size, log_prob)
        assert self.pointer
        return self.pointer(cells, state, last, size, advance)


class HardAgent(GlimpseAgent):
    """A `GlimpseAgent` with `HardSettings` and a `Locator`."""

    @property
    def rule(self) -> str:
        head, reward = self.settings.head, self.settings.reward
        if head == "prior":
            return "prior alone"
        papers = (head == "gaussian") + (reward != "dense")
        return "REINFORCE, " + ("ours", "mixed", "paper's")[papers]

    def rates(self) -> dict[nn.Module, float]:
        """The layers that read the state learn slowly: they sum many inputs under a noisy gradient."""
        heads = [
            part.query if isinstance(part, Pointer) else part
            for part in self.modules()
            if isinstance(part, Pointer | Gaussian)
        ]
        return super().rates() | dict.fromkeys(filter(None, heads), 0.3)
