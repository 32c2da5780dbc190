"""The sensor, reader and head that a glimpse agent's settings describe."""

from typing import Annotated, Literal

from pydantic import Field

from ..attention import Sensor
from ..envs.scenes import TaskSpec
from ..envs.usage.settings import Extent
from .glimpse import GlimpseAgent
from .heads import HEADS, Head, MapPrior, PointerPrior
from .parts import ReaderSettings


class RetinaSettings(ReaderSettings, GlimpseAgent.Settings):
    window: Extent = (32, 32)
    """The finest window, in pixels."""
    scales: Annotated[int, Field(ge=1, le=8)] = 1
    """Concentric windows per glimpse."""
    reach: Extent | None = None
    """The widest window, in pixels. Without it, each scale is twice the last."""
    cell: Annotated[float, Field(ge=0.5)] | None = None
    """Pixels per cell of the opening glance at the whole image. Without it, the opening is one patch."""
    head: Literal["pointer", "map", "gaussian", "prior"] = "pointer"
    """How the next centre is chosen. `prior` is the recipe's `pointer` or `map` with nothing to learn."""

    @property
    def head_class(self) -> type[Head]:
        return HEADS.get(self.head) or (MapPrior if self.recipe == "search" and self.cell else PointerPrior)

    def parts(self) -> dict[str, type]:
        return super().parts() | {"head": self.head_class.Settings}

    @classmethod
    def offered(cls) -> dict[str, str]:
        return super().offered() | {name: "head" for head in HEADS.values() for name in head.Settings.names()}

    def idle(self) -> dict[str, str]:
        alone = {"reach": "agent.scales=1"} if self.scales == 1 else {}
        return (
            super().idle() | alone | ({"entropy": "agent.head=gaussian"} if self.head == "gaussian" else {})
        )

    @property
    def zoom(self) -> tuple[float, float]:
        """How many times as wide and as tall each scale is as the one before."""
        if not self.reach or self.scales == 1:
            return 2.0, 2.0
        power = 1 / (self.scales - 1)
        return (self.reach[0] / self.window[0]) ** power, (self.reach[1] / self.window[1]) ** power


def glance_sensor(spec: TaskSpec, settings: RetinaSettings) -> Sensor:
    """A sensor that opens on the whole image."""
    columns = rows = settings.patch
    if settings.cell:
        unit = getattr(settings, "map_stride", 1)  # a map has whole places
        columns, rows = (
            unit * max(1, round(side / settings.cell / unit)) for side in (spec.width, spec.height)
        )
    return Sensor(settings.patch, settings.scales, settings.zoom, glance=(columns, rows))


def retina_sensor(spec: TaskSpec, settings: RetinaSettings) -> Sensor:
    """A sensor that opens like any other glimpse: at the middle, or just before a text."""
    x, y = text_opening(spec) if spec.sequence else (0.0, 0.0)
    size = min(1, settings.window[0] / spec.width), min(1, settings.window[1] / spec.height)
    return Sensor(settings.patch, settings.scales, settings.zoom, (x, y, *size))


def text_opening(spec: TaskSpec) -> tuple[float, float]:
    """The centre one pitch before a text's first symbol, within the image."""
    if not spec.start:
        return -1.0, 0.0
    return max(-1.0, 2 * (spec.start[0] - spec.spacing) / spec.width - 1), 2 * spec.start[1] / spec.height - 1
