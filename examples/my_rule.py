"""A new learning rule: self-critical training (Rennie et al. 2017). A move's baseline is what the policy
earns on the same scene when it takes its likeliest moves.

glimpsegym --plugin examples/my_rule.py compare cluttered-mnist --agents ram:rule=self-critical:trust=0.5/1
"""

import torch
from torch import Tensor

from glimpsegym.agents import Play, Rule, masked_mean, register_rule


@register_rule("self-critical")
class SelfCritical(Rule):
    """the greedy rollout is the baseline"""

    class Settings(Rule.Settings):
        trust: float = 1.0
        """The share of the greedy rollout's return that is taken off. It is agent.trust for --set."""

    def terms(self, play: Play) -> dict[str, Tensor]:
        """`play` is a sampled rollout with its returns. The reader's loss is added to what this gives."""
        with torch.no_grad():
            self.agent.eval()  # policies sample only in training
            greedy = self.play(play.scenes)
            self.agent.train()
        advantages = self.advantages(play.returns - self.settings.trust * greedy.returns, play.counted)
        return {"policy": -masked_mean(play.log_probs * advantages, play.counted)}
