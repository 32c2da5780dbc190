"""REINFORCE (Williams 1992), with a learned baseline."""

from torch import Tensor

from ..base import masked_mean
from .rule import Figures, Play, Rule


class Reinforce(Rule):
    uses = frozenset({"reward", "discount", "entropy"})

    def terms(self, play: Play) -> Figures:
        gains = self.gains(play)
        return {
            "policy": -masked_mean(play.log_probs * self.advantages(gains, play.counted), play.counted),
            "baseline": masked_mean(gains.square(), play.counted),
        }

    def gains(self, play: Play) -> Tensor:
        """Each move's return, less what the baseline expected before it. Only the baseline learns from it."""
        if self.settings.reward == "marginal":  # a scene's looks are each other's baseline already
            return play.returns
        expected = self.agent.baseline(play.features.detach())[:, :-1, 0].float()
        return play.returns - expected.reshape(play.returns.shape)
