"""The papers' head: the next centre is drawn round a linear function of the state."""

from pydantic import PositiveFloat
from torch import Tensor, nn

from ...envs.scenes import TaskSpec
from ..parts import Gaussian, NormalCentre, Policy
from .head import Aim, Head


class GaussianHead(Head):
    class Settings(Head.Settings):
        spread: PositiveFloat = 0.15
        """The standard deviation of the Gaussian head's centre."""

    def build(self, spec: TaskSpec, state: int) -> None:
        self.gaussian = Gaussian(state, self.settings.spread)

    def forward(self, aim: Aim, state: Tensor, advance: bool) -> Policy:
        return NormalCentre(self.gaussian(state), self.size.expand_as(aim.last))

    def slow(self) -> list[nn.Module]:
        return [self.gaussian]
