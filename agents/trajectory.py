"""What a glimpse agent did in a batch of episodes, and how its looks add up to an answer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..envs.episode import Observation
from ..envs.usage import settings
from .base import reading_loss
from .parts import Move

Steer = Callable[[Move, int], tuple[Tensor, Tensor]]
"""From a move and its number to the centre and size that are really read."""
Look = Callable[[Move, int], Observation]
"""From a move and its number to what is seen."""


class Step(NamedTuple):
    """One turn of the loop: a move, what it showed, and what the agent made of that."""

    move: Move
    seen: Observation
    features: Tensor
    state: Any


@dataclass
class Trajectory:
    """One rollout of the whole schedule. It unpacks as `features, moves`."""

    features: Tensor
    """`(batch, 1 + moves, features)`: what `step` made of each observation."""
    moves: list[Move]
    observations: list[Observation]
    states: list[Any]

    @classmethod
    def of(cls, steps: list[Step]) -> "Trajectory":
        moves, observations, features, states = map(list, zip(*steps, strict=True))
        return cls(torch.stack(features, 1), moves[1:], observations, states)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.features, self.moves))


class Pooling:
    """How an agent's looks add up to its answer. By default its state carries them, so that the newest
    features stand for all. Logits here are `(batch, slots, glimpses, classes)`."""

    class Settings(settings.Settings):
        pass

    box: tuple[float, float] | None = None
    """The size of an answer's box as a share of the image, where it is not that of the window."""

    def __init__(self, agent: nn.Module) -> None:
        self.agent: Any = agent

    def loss(self, logits: Tensor, features: Tensor, labels: Tensor, read: Tensor) -> Tensor:
        """The reader's loss, from the logits at the `read` places."""
        return reading_loss(logits, labels[..., None], read)["loss"]

    def without_each(self, features: Tensor) -> Tensor:
        """Logits `(batch, moves, classes)` of the answer without each look. A recurrence cannot leave one
        out, so these are the logits from before it."""
        return self.agent.classifier(features[:, :-1])

    def support(self, features: Tensor) -> Tensor | None:
        """`(batch, classes)`: how much the newest look alone speaks for each class, where that is known. The
        answer's box is then the window that spoke most for it, and otherwise the last."""
        return None
