"""An agent that replaces the update: no REINFORCE, because the gradient flows through the sensor itself.
Its moves are not sampled at all; for a policy that samples, agent.rule=backprop does the same.

glimpsegym --plugin examples/differentiable.py compare translated-mnist --agents cram,smooth
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glimpsegym.agents import GlimpseAgent, Move, register_agent
from glimpsegym.attention import Sensor
from glimpsegym.envs import Observation, Scenes, TaskSpec


@register_agent("smooth")
class Smooth(GlimpseAgent):
    """centre and size learned by backpropagation through the sensor"""

    def __init__(self, spec: TaskSpec, settings: GlimpseAgent.Settings) -> None:
        super().__init__(spec, settings, Sensor(patch=14), features=128)
        del self.baseline  # REINFORCE alone needs one
        self.reader = nn.Sequential(
            nn.Flatten(), nn.Linear(spec.channels * 14**2, 128), nn.LayerNorm(128), nn.ReLU()
        )
        self.core = nn.GRUCell(128, 128)
        self.steer = nn.Linear(128, 4)
        nn.init.zeros_(self.steer.weight)
        nn.init.zeros_(self.steer.bias)

    @property
    def rule(self) -> str:
        return "backpropagation"

    def rates(self) -> dict[nn.Module, float]:
        return {self.steer: 0.1}

    def step(self, seen: Observation, state: Any) -> tuple[Tensor, Any]:
        what = self.reader(seen.glimpse)
        memory = self.core(what, state)
        return memory + what, memory

    def move(self, seen: Observation, state: Any, advance: bool) -> Move:
        # Nothing is sampled and nothing is detached: the next glimpse is a smooth function of these.
        shift, growth = self.steer(state).tanh().split(2, 1)
        size = seen.size * (0.5 * growth - 0.35).exp()
        return Move(seen.centre + shift * seen.size, size, log_prob=torch.zeros_like(size[:, 0]))

    def update(self, scenes: Scenes, optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
        features, _ = self.rollout(scenes)
        glimpses = self.settings.glimpses
        logits = self.classifier(features[:, glimpses::glimpses])  # after each symbol's last glimpse
        scored = self.spec.scored(scenes.labels)
        loss = (F.cross_entropy(logits.mT, scenes.labels, reduction="none") * scored).sum() / scored.sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return {"loss": loss}
