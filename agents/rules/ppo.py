"""Proximal policy optimisation (Schulman et al. 2017): several clipped steps on one rollout."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from ...envs.scenes import Scenes
from ..base import descend, masked_mean
from ..settings import Share
from .reinforce import Reinforce
from .rule import Figures, Play


@contextmanager
def dropping(agent: nn.Module, masks: list[Tensor]) -> Iterator[None]:
    """The agent's dropout layers use `masks` in turn, and add new ones once those run out. With fresh masks,
    a replay would score the old moves by another policy before any update."""
    kept = iter(list(masks))

    def drop(layer: nn.Module, inputs: tuple[Tensor], _: Tensor) -> Tensor:
        if (mask := next(kept, None)) is None:
            masks.append(mask := layer.forward(torch.ones_like(inputs[0])))
        return inputs[0] * mask

    with ExitStack() as hooks:
        for layer in agent.modules():
            if isinstance(layer, nn.Dropout | nn.Dropout1d | nn.Dropout2d) and layer.p:
                layer.inplace = False
                hooks.enter_context(layer.register_forward_hook(drop))
        yield


class Ppo(Reinforce):
    class Settings(Reinforce.Settings):
        epochs: Annotated[int, Field(ge=1, le=64)] = 2
        """Steps on each rollout."""
        clip: Share = 0.2
        """How far from 1 a move's probability ratio may pay."""

    def update(self, scenes: Scenes, optimiser: torch.optim.Optimizer) -> Figures:
        with dropping(self.agent, masks := []):
            trajectory = self.agent.rollout(scenes)
        first = self.grade(trajectory, scenes)
        advantages = self.advantages(self.gains(first), first.counted)
        figures = descend(self.objective(first, first, advantages), optimiser)
        for _ in range(self.settings.epochs - 1):
            with dropping(self.agent, masks):
                again = self.agent.replay(trajectory)
            descend(self.objective(self.grade(again, scenes), first, advantages), optimiser)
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
