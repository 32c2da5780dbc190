"""A trained agent that looks more or less than it was trained to."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...agents.base import Agent
from ...agents.glimpse import GlimpseAgent
from ...envs.usage.errors import UsageError

NEVER = 2.0
"""A threshold that no probability reaches."""


def with_budget(agent: Agent, name: str, count: Any) -> Agent:
    """The same weights in an agent that is built for another `agent.glimpses`, or its `budget_setting`."""
    if not hasattr(agent.settings, name):
        raise UsageError(f"this agent takes no glimpses, so it has no agent.{name}")
    values = agent.settings.model_dump(mode="json") | {name: count}
    settings = agent.settings.parse("agent", values)
    # What could not be trained is refused here too. An agent with its own loss takes no rule and no price.
    unset = {*agent.idle(settings), *([] if values.get("price") else ["price"])}
    agent.configure(agent.task_spec, "small", {key: values[key] for key in values.keys() - unset})
    with torch.random.fork_rng(devices=[]):
        other = type(agent).build(agent.task_spec, settings)
    weights, wanted = agent.state_dict(), other.state_dict()
    if any(key not in weights or weights[key].shape != value.shape for key, value in wanted.items()):
        raise UsageError(
            f"this agent's weights are for agent.{name}={getattr(agent.settings, name)} alone: "
            f"train one with agent.{name}={count}"
        )
    other.load_state_dict({key: weights[key] for key in wanted})
    other.calibration = agent.calibration
    return other.to(agent.progress.device).eval()


@dataclass(frozen=True)
class _StopIfSure:
    thresholds: tuple[float, ...]

    def __call__(self, logits: Tensor, features: Tensor, state: Any, left: float) -> Tensor:
        certainty, bars = logits.softmax(-1).amax(-1), logits.new_tensor([NEVER, *self.thresholds, 0])
        look = torch.full_like(certainty, (1 - left) * (len(self.thresholds) + 1)).round().long()
        return (certainty >= bars[look]).float()


def stopping_places(agent: Agent) -> int:
    """After how many of its looks the agent could be made to stop early."""
    usual = isinstance(agent, GlimpseAgent) and type(agent).forward is GlimpseAgent.forward
    return agent.settings.glimpses - 1 if usual and not agent.spec.sequence else 0


def with_thresholds(agent: Agent, thresholds: Sequence[float]) -> Agent:
    """The agent, with its own way of stopping replaced: it answers after the first look at which its
    likeliest class has that look's threshold."""
    if not (places := stopping_places(agent)):
        raise UsageError("agent.thresholds is for an agent that takes several glimpses to name one class")
    if len(thresholds) != places:
        raise UsageError(f"agent.thresholds needs {places} numbers, one for each look but the last")
    other: Any = copy.deepcopy(agent)
    del other.stop_policy  # torch lets only a module replace a module
    other.stop_policy = _StopIfSure(tuple(thresholds))
    return other


def parse_thresholds(given: Any) -> list[float]:
    try:
        return list(map(float, given if isinstance(given, list | tuple) else str(given).split(",")))
    except (TypeError, ValueError):
        raise UsageError(f"agent.thresholds takes probabilities, as in 0.99,0.9; got {given!r}") from None
