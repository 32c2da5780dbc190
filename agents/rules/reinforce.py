"""REINFORCE (Williams 1992), with a learned baseline."""

from typing import Any

from torch import Tensor, nn

from ..base import masked_mean
from .rule import Figures, Play, Rule


class Reinforce(Rule):
    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        agent.baseline = nn.Linear(agent.feature_length, 1)
        nn.init.zeros_(agent.baseline.weight)

    def rates(self) -> dict[nn.Module, float]:
        return {self.agent.baseline: 0.1} if hasattr(self.agent, "baseline") else {}  # an agent may drop it

    def terms(self, play: Play) -> Figures:
        gains = self.gains(play)
        return {
            "policy": -masked_mean(play.log_probs * self.advantages(gains, play.counted), play.counted),
            "baseline": masked_mean(gains.square(), play.counted),
        }

    def gains(self, play: Play) -> Tensor:
        """Each move's return, less what the baseline expected before it. Only the baseline learns from it."""
        if self.settings.reward == "marginal" and self.settings.glimpses > 1:
            return play.returns  # a scene's looks are each other's baseline already
        expected = self.agent.baseline(play.features.detach())[:, :-1, 0].float()
        return play.returns - expected.reshape(play.returns.shape)
