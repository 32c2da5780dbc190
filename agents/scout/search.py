"""Scout on a search: most looks show only background, and one good look must be enough."""

import math
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from ...envs.scenes import TaskSpec, side_of
from ..base import masked_mean
from ..heads import Aim
from ..recipes import Preset, power_of_two, within
from ..settings import Share
from .object import Averaging

_CELLS = 40_000  # of a taught map's glance, where the object's size allows
_EAGER = 4.0  # speeds the few weights that correct early answers


def surveyed_preset(spec: TaskSpec, settings: Any) -> Preset:
    """What changes when a teacher shows where to look. The map can then learn faint objects, so it is deeper,
    its glance is finer where the photo is small, and it leans less on the prior. The looks seldom miss, so
    the loss needs no guard. Where they are few, the reader gets more pixels."""
    side = side_of(spec.symbol)
    cell = min(
        settings.cell, power_of_two(max(side / 18, math.sqrt(spec.width * spec.height / _CELLS)), 1, 1024)
    )
    looking = {"cell": cell, "map_stride": power_of_two(side / 2.3 / cell, 2, 8), "keys": (12, 16, 24, 24)}
    reading = {"patch": 8 * within(16 / math.sqrt(settings.glimpses), 6, 8), "doubt": 0, "quiet": 0}
    return Preset({"rule": "survey", "surprise": 2} | looking | reading)


class Tally(nn.Module):
    """The classifier. Each look gives logits of its own. They are pooled by log-sum-exp, so that one good
    look is enough, and by a vote, so that two beat one.

    Only the answer after the last look trains the reader. Those before it are corrected for the looks still
    to come, so that "nothing yet" is not taken for a sure "nothing".
    """

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.read, self.classes = nn.Linear(features, classes), classes
        self.vote = nn.Parameter(torch.zeros(()))
        self.early = nn.Linear(1, 2 * classes, bias=False)  # from the share of looks left: a gain and a bias
        nn.init.zeros_(self.early.weight)

    def forward(self, evidence: Tensor) -> Tensor:
        pooled, votes, _, left = evidence.split(self.classes, -1)
        logits, (gain, bias) = pooled + self.vote * votes, self.early(_EAGER * left).chunk(2, -1)
        centred = logits.detach().log_softmax(-1)
        return torch.where(left > 0, centred * (gain / _EAGER).exp() + bias, logits)


class Tallying(Averaging):
    """The evidence is the pooled logits, the votes, the newest look's own logits, and the share of looks
    left."""

    class Settings(Averaging.Settings):
        doubt: Share = 0.5
        """The chance allowed that the looks missed the object. With none, the reader learns the background
        of such photos by heart."""
        quiet: NonNegativeFloat = 0.5
        """The weight of a regulariser that draws each look's logits towards those of the median look."""

    @staticmethod
    def width(spec: TaskSpec, settings: Any) -> int:
        return 3 * spec.classes + 1

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self.classes, self.looks = agent.spec.classes, agent.settings.glimpses
        agent.classifier = Tally(agent.settings.features, self.classes)

    def add(self, reading: Tensor, evidence: Tensor, before: int, aim: Aim) -> Tensor:
        own = pooled = self.agent.classifier.read(reading).float()
        votes = own.softmax(1)
        if before:
            earlier, voted, *_ = evidence.split(self.classes, 1)
            pooled, votes = torch.logaddexp(earlier, own), voted + votes
        return torch.cat([pooled, votes, own, torch.full_like(own[:, :1], 1 - (before + 1) / self.looks)], 1)

    def support(self, features: Tensor) -> Tensor:
        return features.split(self.classes, -1)[2]

    def without_each(self, features: Tensor) -> Tensor:
        own = self.support(features[:, 1:]).unflatten(1, (-1, self.looks))
        if self.looks == 1:  # without its one look, every class is as likely as any other
            return torch.zeros_like(own).flatten(1, 2)
        others, votes = (
            own[:, :, None] - 1e4 * torch.eye(self.looks, device=own.device)[..., None],
            own.softmax(-1),
        )
        return (
            others.logsumexp(3) + self.agent.classifier.vote * (votes.sum(2, keepdim=True) - votes)
        ).flatten(1, 2)

    def loss(self, logits: Tensor, features: Tensor, labels: Tensor, read: Tensor) -> Tensor:
        settings, own = self.agent.settings, self.support(features[:, 1:]).flatten(0, 1)
        early = super().loss(logits, features, labels, F.pad(read[..., :-1], (0, 1)))
        last = masked_mean(doubted_errors(logits[:, :, -1], labels, settings.doubt), read[..., -1])
        own = own - own.mean(1, keepdim=True)
        stray = (own - own.detach().median(0).values).abs().mean()  # the median look shows only background
        return (early * (self.looks - 1) + last + settings.quiet * stray) / self.looks


def doubted_errors(logits: Tensor, labels: Tensor, doubt: float) -> Tensor:
    """Cross-entropy, if with probability `doubt` the looks say nothing of the label. It is then as likely as
    it is common in the batch, so no class gains by being given up. `logits` is `(batch, slots, classes)`."""
    truth = logits.softmax(-1).take_along_dim(labels[..., None], 2)[..., 0]
    common = (labels[:, None] == labels).float().mean(1)
    return -(torch.lerp(truth, common, doubt) + 1e-12).log()
