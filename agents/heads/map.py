"""Our head for a search: a map of the opening glance, made once, says where to try next."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, NonNegativeFloat
from torch import Tensor

from ...envs.episode import Observation
from ...envs.scenes import TaskSpec
from ...envs.usage.errors import UsageError
from ...envs.usage.settings import Widths
from ..parts import Policy, SearchMap
from ..settings import Share
from .head import Aim, Head


class MapPrior(Head):
    """The map with nothing to learn: places that stand out come first. No place is chosen twice."""

    class Settings(Head.Settings):
        surprise: NonNegativeFloat = 6.0
        """The weight of the map's prior for places whose colour stands out."""
        map_stride: Annotated[Literal[2, 4, 8], BeforeValidator(int)] = 4
        """Cells of the glance to each place of the map."""
        jitter: Share = 0.35
        """How far the logarithm of a window's size varies in training."""
        inside: bool = False
        """Whether a window at the edge moves inside the image. The black beyond drowns a faint object."""

    blind = True

    def build(self, spec: TaskSpec, state: int, keys: Widths = ()) -> None:
        settings = self.settings
        if not settings.cell:
            raise UsageError("a search maps the opening glance: set agent.cell too")
        self.search = SearchMap(spec.channels, keys, settings.map_stride, settings.surprise, settings.jitter)

    def begin(self, opening: Observation) -> Aim:
        return super().begin(opening)._replace(cells=self.search.cells(*opening))

    def after(self, aim: Aim, seen: Observation) -> Aim:
        assert aim.cells
        return Aim(seen.centre, seen, aim.cells.without(seen.centre.detach(), self.size[None]))

    def forward(self, aim: Aim, state: Tensor, advance: bool) -> Policy:
        assert aim.cells
        return self.search.policy(aim.cells, self.size.expand_as(aim.last), self.settings.inside)


class MapHead(MapPrior):
    class Settings(MapPrior.Settings):
        keys: Widths = (12, 16, 16)
        """Channels of the map's convolutions."""

    def build(self, spec: TaskSpec, state: int) -> None:  # type: ignore
        super().build(spec, state, self.settings.keys)
