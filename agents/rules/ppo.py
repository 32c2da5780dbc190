"""Proximal policy optimisation (Schulman et al. 2017): several clipped steps on one rollout."""

from dataclasses import replace

import torch
from torch import Tensor

from ...envs.scenes import Scenes
from ..base import descend, masked_mean
from .reinforce import Reinforce
from .rule import Figures, Play


class Ppo(Reinforce):
    uses = frozenset({"reward", "discount", "entropy", "epochs", "clip"})

    def update(self, scenes: Scenes, optimiser: torch.optim.Optimizer) -> Figures:
        trajectory = self.agent.rollout(scenes)
        first = self.grade(trajectory, scenes)
        advantages = self.advantages(self.gains(first), first.counted)
        figures = descend(self.objective(first, first, advantages), optimiser)
        for _ in range(self.settings.epochs - 1):
            again = self.grade(self.agent.replay(trajectory), scenes)
            descend(self.objective(again, first, advantages), optimiser)
        return figures

    def objective(self, now: Play, first: Play, advantages: Tensor) -> Figures:
        """`now` is today's networks on the glimpses of `first`, whose actions they are asked to score."""
        pairs = zip(now.moves, first.moves, strict=True)
        log_probs = now.by_move([self.policy_of(new).log_prob(old.action) for new, old in pairs])
        ratios, reach = (log_probs - first.log_probs.detach()).exp(), self.settings.clip
        clipped = torch.minimum(ratios * advantages, ratios.clamp(1 - reach, 1 + reach) * advantages)
        terms = {
            "policy": -masked_mean(clipped, first.counted),
            "baseline": masked_mean(self.gains(replace(now, returns=first.returns)).square(), first.counted),
        }
        return self.total(now, terms)
