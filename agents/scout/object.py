"""Scout on an object: every look should show it, so the looks' features are averaged."""

from typing import Any

from torch import Tensor

from ...envs.episode import Observation
from ...envs.scenes import TaskSpec
from ..heads import Aim
from ..trajectory import Pooling


class Averaging(Pooling):
    @staticmethod
    def width(spec: TaskSpec, settings: Any) -> int:
        """The length of the pooled evidence."""
        return settings.features

    def read(self, seen: Observation) -> Tensor:
        return self.agent.reader(seen.glimpse)

    def add(self, reading: Tensor, evidence: Tensor, before: int, aim: Aim) -> Tensor:
        """The evidence after one more look, given that of the `before` looks so far."""
        return (reading + before * evidence) / (before + 1) if before else reading
