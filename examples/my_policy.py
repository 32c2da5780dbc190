"""A new glimpse policy: glance at the whole image, then point at cells of that glance.

glimpsegym --plugin examples/my_policy.py compare cluttered-mnist --agents ram,mine
"""

from typing import Any

import torch
from torch import Tensor, nn

from glimpsegym.agents import GlimpseAgent, Move, Pointer, register_agent
from glimpsegym.attention import Sensor, to_shares
from glimpsegym.envs import Observation, TaskSpec


@register_agent("mine")
class Mine(GlimpseAgent):
    """a GRU that points at cells of its opening glance"""

    class Settings(GlimpseAgent.Settings):
        patch: int = 20  # each field becomes a name for --set, as in agent.patch=16
        hidden: int = 128

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        super().__init__(spec, settings, Sensor(settings.patch), features=settings.hidden)
        self.reader = nn.Sequential(
            nn.Conv2d(spec.channels, 24, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.AdaptiveMaxPool2d(5),
            nn.Flatten(),
            nn.Linear(24 * 25, settings.hidden),
            nn.LayerNorm(settings.hidden),
        )
        self.core = nn.GRUCell(settings.hidden, settings.hidden)
        self.pointer = Pointer(spec, settings.hidden)
        # Buffers move to the GPU with the agent, so that no step copies from the host.
        self.window = nn.Buffer(to_shares(spec.symbol, spec.width, spec.height), persistent=False)
        self.origin = nn.Buffer(torch.tensor([-1.0 if spec.sequence else 0.0, 0.0]), persistent=False)

    def step(self, seen: Observation, state: Any) -> tuple[Tensor, Any]:
        """Takes in one glimpse: returns features for the classifier, and the next state."""
        if state is None:  # the opening glance: map it once
            start = seen.centre + self.origin
            memory = seen.centre.new_zeros((start.shape[0], self.settings.hidden))
            return memory, (memory, self.pointer.cells(*seen), start)
        memory, cells, _ = state
        what = self.reader(seen.glimpse)
        memory = self.core(what, memory)
        return memory + what, (memory, cells, seen.centre)

    def move(self, seen: Observation, state: Any, advance: bool) -> Move:
        """Chooses the next window. The classifier is the base class's, and agent.rule trains both."""
        memory, cells, last = state
        return self.pointer(cells, memory.detach(), last, self.window.expand_as(last), advance)
