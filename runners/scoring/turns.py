"""A pass that repeats itself, as two of its turns. The difference between them is the body of an ONNX loop,
so tracing costs the same however many looks or symbols there are."""

import copy
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from ...agents.base import Agent, Progress
from ...agents.glimpse import GlimpseAgent
from .graphs import outputs_of


def most_turns(agent: Agent) -> int:
    """A turn is a symbol of a text, or a look at any other image. It is 0 for a pass of the agent's own."""
    if type(agent).forward is not Agent.forward:
        return 0
    if not isinstance(agent, GlimpseAgent):
        return agent.spec.slots
    if type(agent).exit_points is not GlimpseAgent.exit_points or (agent.spec.sequence and agent.stop_policy):
        return 0
    return (agent.budget - 1) // _looks_in_a_turn(agent)


def _looks_in_a_turn(agent: GlimpseAgent) -> int:
    return agent.settings.glimpses if agent.spec.sequence else 1


class TwoTurns(nn.Module):
    """Gives, after the first turn and then after the second: whether to go on, and all that a turn changes.
    Then come `OUTPUTS`. It raises if the turns differ in a way that a loop cannot follow."""

    def __init__(self, agent: Agent, image: Tensor) -> None:
        super().__init__()
        self.agent, self.most = copy.deepcopy(agent), most_turns(agent)
        self.turn: Any = 0
        """How many turns lie between the first and the present one. It is symbolic while torch traces."""
        if isinstance(agent, GlimpseAgent) and not agent.spec.sequence:
            self._stop_after_any_look()
        with torch.no_grad():
            self.rises = _rises([_plain(one.carried()) for one in islice(self._turns(image), self.most - 1)])

    def _turns(self, image: Tensor) -> Iterator[Progress]:
        return self.agent.exit_points(self.agent.spec.turn(image.permute(2, 0, 1)[None]))

    def _stop_after_any_look(self) -> None:
        """The last look is then like the others, but that its stop is certain."""
        agent: Any = self.agent
        own = agent.stop_policy

        def stop(logits: Tensor, features: Tensor, state: Any, left: Any) -> Tensor:
            if not isinstance(self.turn, int):
                left = 1 - (self.turn + 2) / self.most
            last = torch.full_like(logits[:, 0], left) < 0.5 / self.most
            return (last | (own(logits, features, state, left) > 0) if own else last).float()

        agent.own_stop = own  # so that its weights stay the agent's
        del agent.stop_policy  # torch lets only a module replace a module
        agent.stop_policy = stop

    def _counting(self, step: Callable[..., Any], looks: int, turn: Any) -> Callable[..., Any]:
        """`step`, but the counts in the state that ends the first turn are those of any `turn`."""
        calls = iter(range(2 * looks + 1))

        def counted(seen: Any, state: Any) -> tuple[Tensor, Any]:
            features, state = step(seen, state)
            if next(calls) == looks:
                rises = iter(self.rises)
                state = tree_map(lambda leaf: _risen(leaf, rises, turn), state)
            return features, state

        return counted

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        agent: Any = self.agent
        count = image[0, 0, 0].long() * 0  # torch would take a plain zero for a constant
        turn = count.item()
        torch._check(turn >= 0)
        torch._check(turn <= self.most - 2)
        if isinstance(agent, GlimpseAgent):
            agent.step = self._counting(agent.step, _looks_in_a_turn(agent), turn)
        turns = self._turns(image)
        progress = next(turns)
        before, self.turn = [~progress.done[0], count, *_tensors(progress.carried())], turn
        progress = next(turns)
        after, self.turn = [~progress.done[0], count + 1, *_tensors(progress.carried())], 0
        vars(agent).pop("step", None)
        becomes = {}
        for old, new in zip(before, after, strict=True):
            kind = new.shape, new.dtype
            if becomes.setdefault(id(old), (old, new))[1] is not new or kind != (old.shape, old.dtype):
                raise ValueError("the second turn does not leave a state like the first's")
        olds, news = zip(*(pair for pair in becomes.values() if pair[0] is not pair[1]), strict=True)
        return *olds, *news, *outputs_of(agent.for_the_task(progress.trace())).values()


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _plain(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if not isinstance(leaf, Tensor)]


def _rises(turns: list[list[Any]]) -> list[int]:
    """By how much each turn raises each value that is not a tensor. Only counts may change."""
    rises = []
    for first, *later in zip(*turns, strict=True):
        rise = later[0] - first if later and type(first) is int else 0
        if not isinstance(first, int | float | str | None) or any(
            value != (first + rise * number if rise else first) for number, value in enumerate(later, 1)
        ):
            raise ValueError("the state holds something that is neither a tensor, a constant nor a count")
        rises.append(rise)
    return rises


def _risen(leaf: Any, rises: Iterator[int], turn: Any) -> Any:
    rise = 0 if isinstance(leaf, Tensor) else next(rises)
    return leaf + rise * turn if rise else leaf
