"""A new glimpse policy: glance at the whole image, then point at cells of that glance.

glimpsegym --plugin examples/my_policy.py compare cluttered-mnist --agents ram,mine
"""

from typing import Any

import torch
from torch import Tensor, nn

from glimpsegym.agents import GlimpseAgent, Move, Pointer, register_agent
from glimpsegym.attention import Sensor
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
        self.window = nn.Buffer(
            torch.tensor(spec.symbol) / torch.tensor([spec.width, spec.height]), persistent=False
        )

    def step(self, seen: Observation, state: Any) -> tuple[Tensor, Any]:
        """Takes in one glimpse: returns features for the classifier, and the next state."""
        if state is None:  # the opening glance: map it once
            start = seen.centre - seen.size * seen.size.new_tensor([self.spec.sequence, 0])
            memory = seen.centre.new_zeros((len(start), self.settings.hidden))
            return memory, (memory, self.pointer.cells(*seen), start)
        memory, cells, _ = state
        what = self.reader(seen.glimpse)
        memory = self.core(what, memory)
        return memory + what, (memory, cells, seen.centre)

    def move(self, seen: Observation, state: Any, advance: bool) -> Move:
        """Chooses the next window. REINFORCE, the baseline and the classifier are the base class's."""
        memory, cells, last = state
        return self.pointer(cells, memory.detach(), last, self.window.expand_as(last), advance)
