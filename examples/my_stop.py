"""A learned stop of your own: `ram`, with a network that decides from its core whether to answer now.

glimpsegym --plugin examples/my_stop.py compare cluttered-mnist --agents ram:glimpses=4:price=0.1,hasty
"""

from typing import Any

import torch
from torch import Tensor, nn

from glimpsegym.agents import Preset, Ram, RamSettings, register_agent
from glimpsegym.envs import TaskSpec


class CoreStop(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(hidden + 1, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, logits: Tensor, features: Tensor, state: Any, left: float) -> Tensor:
        """A logit for each scene: above zero, the agent answers. Any rule trains it under agent.price."""
        certainty = logits.softmax(1).amax(1, keepdim=True)
        core = state.core.detach()  # so that learning to stop leaves the reader as it is
        return self.layers(torch.cat([core, 10 * certainty - 5], 1))[:, 0]


@register_agent("hasty")
class Hasty(Ram):
    """ram with a stop of its own"""

    recipes = ("object", "search")  # a text ends at its END, and needs no stop

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        return super().preset(spec, paper) | Preset({"glimpses": 4, "price": 0.1})

    def __init__(self, spec: TaskSpec, settings: RamSettings) -> None:
        super().__init__(spec, settings)
        if self.stop_policy:  # there is none without a price
            self.stop_policy = CoreStop(settings.hidden)
