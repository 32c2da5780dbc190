"""Learning when to stop looking, which Mnih et al. (2014) left as future work."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Stop = Callable[[Tensor, Tensor, Any, float], Tensor]
"""From the class logits, the features, the agent's state and the share of its looks that are left, to a logit
`(batch,)`. Above zero, the agent answers now."""


class LearnedStop(nn.Module):
    """A small network on how sure the answer is, plus a linear function of the features."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.sureness = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1))
        self.features = nn.Linear(features, 1, bias=False)
        nn.init.zeros_(self.features.weight)

    def forward(self, logits: Tensor, features: Tensor, state: Any, left: float) -> Tensor:
        certainty = logits.softmax(1).amax(1)
        cues = torch.stack(
            [4 * certainty - 2, (1.001 - certainty).log() / 2, torch.full_like(certainty, left)], 1
        )
        state_cue = self.features(F.layer_norm(features, features.shape[1:])) / features.shape[1] ** 0.5
        return (3 * self.sureness(cues) + state_cue)[:, 0].float()


def stopping_loss(stops: list[Tensor], right: Tensor, price: float) -> Tensor:
    """`stops` has a logit after each look but the last, and `right` `(batch, looks)` says which answers were.

    Training takes every look, so it is known what going on would have earned: the reward of the look at which
    the stop would next have answered, less the price of the looks until then. The loss is a logistic one,
    weighted by what the choice was worth. At its minimum, the logit is positive just where stopping pays."""
    later, losses = right[:, -1], []
    for look in reversed(range(len(stops))):
        gain = right[:, look] - (later - price)
        losses.append((gain.abs() * F.softplus(-gain.sign() * stops[look])).mean())
        later = torch.where(stops[look] > 0, right[:, look], later - price)
    return torch.stack(losses).mean()
