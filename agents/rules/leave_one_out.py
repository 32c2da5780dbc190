"""REINFORCE with several rollouts of each scene, which are each other's baseline (Kool et al. 2019)."""

from typing import Annotated

import torch
from pydantic import Field

from ...envs.scenes import Scenes
from ..base import masked_mean
from .rule import Figures, Play, Rule


class LeaveOneOut(Rule):
    class Settings(Rule.Settings):
        rollouts: Annotated[int, Field(ge=2, le=64)] = 4
        """Rollouts of each scene."""

    def play(self, scenes: Scenes) -> Play:
        rows = torch.arange(len(scenes.labels) * self.settings.rollouts, device=scenes.labels.device)
        play = super().play(scenes.take(rows // self.settings.rollouts))
        self.policy_of(play.moves[0])
        return play

    def terms(self, play: Play) -> Figures:
        count = self.settings.rollouts
        returns = play.returns.unflatten(0, (-1, count))
        others = (returns.sum(1, keepdim=True) - returns) / (count - 1)
        advantages = self.advantages((returns - others).flatten(0, 1), play.counted)
        return {"policy": -masked_mean(play.log_probs * advantages, play.counted)}
