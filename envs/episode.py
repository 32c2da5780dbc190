"""The rules of a glimpse episode, batched, on any device. Trainer and environments all step this."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..attention import Sensor, SummedArea
from .scenes import TaskSpec


class Observation(NamedTuple):
    glimpse: Tensor
    """float32 in 0..1, `(batch, scales * channels, patch, patch)`, finest scale first."""
    centre: Tensor
    """`(batch, 2)` in [-1, 1]."""
    size: Tensor
    """`(batch, 2)`: the finest scale, as a share of the image."""

    @property
    def window(self) -> Tensor:
        return torch.cat([self.centre, self.size], -1)


class Episode:
    """A batch of images under a sensor, with a budget of glimpses that includes the opening one.

    An answer is a symbol's index, `spec.end`, or `spec.end + 1` to keep looking. The labels set
    rewards and nothing else: no observation and no ending depends on them.
    """

    def __init__(
        self,
        images: Tensor,
        spec: TaskSpec,
        sensor: Sensor,
        budget: int,
        labels: Tensor | None = None,
        glimpse_cost: float = 0.0,
        centre: Tensor | None = None,
    ) -> None:
        self.spec, self.sensor, self.budget, self.glimpse_cost = spec, sensor, budget, glimpse_cost
        self.labels = labels
        self._sums = SummedArea(images)
        self.said = images.new_zeros(len(images), dtype=torch.long)
        self.used = torch.ones_like(self.said)
        self.answers = self.said.new_full((len(images), spec.slots), spec.end)
        self.terminated, self.truncated = self.said.bool(), self.said.bool()
        self._zooms = sensor.sizes(images.new_ones(2, dtype=torch.float32))
        self._opening = torch.stack([self._zooms.new_full((len(images),), v) for v in sensor.opening], 1)
        centre, size = self._opening[:, :2] if centre is None else centre, self._opening[:, 2:]
        if sensor.glance:
            self.observation = Observation(
                self._sums.read(centre, size[:, None], *sensor.glance), centre, size
            )
        else:
            self.observation = self._read(centre, size)

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated

    def look(self, centre: Tensor, size: Tensor) -> Observation:
        """Takes the next glimpse. Centres are clamped to the image, and sizes to 1 pixel .. the image."""
        self.used = self.used + ~self.done
        smallest = 1 / max(self.spec.width, self.spec.height)
        self.observation = self._read(centre.float().clamp(-1, 1), size.float().clamp(smallest, 1))
        return self.observation

    def answer(self, answer: Tensor) -> Tensor:
        """Records the answers, settles which episodes end, and returns the rewards."""
        spec, live = self.spec, ~self.done
        speaks = live & (answer <= spec.end)
        slot = (torch.arange(spec.slots, device=answer.device) == self.said[:, None]) & speaks[:, None]
        self.answers = torch.where(slot, answer[:, None], self.answers)
        self.said = self.said + speaks
        self.terminated = self.terminated | (speaks & (answer == spec.end) if spec.sequence else speaks)
        self.truncated = ~self.terminated & (self.used >= self.budget)
        reward = -self.glimpse_cost * ~self.done
        if self.labels is not None:
            reward = reward + (slot & spec.scored(self.labels) & (self.answers == self.labels)).sum(1)
        return reward

    def restart(self, rows: Tensor, images: Tensor, labels: Tensor) -> None:
        """Gives `rows` new scenes. Their next `step` only opens them."""
        assert self.labels is not None
        self._sums.replace(rows, images)
        self.labels = self.labels.index_copy(0, rows, labels)

    def step(self, centre: Tensor, size: Tensor, answer: Tensor) -> Tensor:
        """One action per row, and its reward.

        A row that ends keeps its last window. A row that had already ended ignores the action and
        opens afresh, which is Gymnasium's next-step autoreset.
        """
        fresh, before = self.done, self.observation.window
        reward = self.answer(answer)
        window = torch.where(self.done[:, None], before, torch.cat([centre, size], 1))
        window = torch.where(fresh[:, None], self._opening, window)
        self.look(window[:, :2], window[:, 2:])
        self.said, self.used = self.said.masked_fill(fresh, 0), self.used.masked_fill(fresh, 1)
        self.answers = self.answers.masked_fill(fresh[:, None], self.spec.end)
        self.terminated, self.truncated = self.terminated & ~fresh, self.truncated & ~fresh
        return reward

    def _read(self, centre: Tensor, size: Tensor) -> Observation:
        patch = self.sensor.patch
        return Observation(self._sums.read(centre, size[:, None] * self._zooms, patch, patch), centre, size)
