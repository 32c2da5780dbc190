"""The rules of a glimpse episode, batched, on any device. Trainer and environments all step this."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..attention import Photos, Sensor, source_of
from ..attention.sensor import repeated
from .scenes import TaskSpec


class Observation(NamedTuple):
    """After a move of several windows, each part has an axis for them after the batch's."""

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
        images: Tensor | Photos,
        spec: TaskSpec,
        sensor: Sensor,
        budget: int,
        labels: Tensor | None = None,
        glimpse_cost: float = 0.0,
        centre: Tensor | None = None,
    ) -> None:
        self.spec, self.sensor, self.budget, self.glimpse_cost = spec, sensor, budget, glimpse_cost
        self.labels = labels
        self.source = source_of(images, spec.native)
        count, device = images.shape[0], images.device  # `len` would fix an exported graph's batch
        self.said = torch.zeros(count, dtype=torch.long, device=device)
        self.used = torch.ones_like(self.said)
        self.answers = self.said.new_full((count, spec.slots), spec.end)
        self.terminated, self.truncated = self.said.bool(), self.said.bool()
        self._slots = torch.arange(spec.slots, device=device)
        self._zooms = sensor.sizes(torch.ones(2, device=device))
        self._opening = repeated(sensor.opening, count, device)
        usual, size = self._opening.split(2, 1)
        if not sensor.glance:
            self.observation = self._read(usual if centre is None else centre, size)
        elif centre is None:
            self.observation = Observation(self.source.overview(sensor.opening, *sensor.glance), usual, size)
        else:
            self.observation = Observation(
                self.source.read(centre, size[:, None], *sensor.glance), centre, size
            )

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated

    @property
    def pending(self) -> Tensor:
        """`(batch, slots)`: the slot that each row's next answer would fill, and none if it has ended."""
        return self._slots == self.said.masked_fill(self.done, -1)[:, None]

    def look(self, centre: Tensor, size: Tensor) -> Observation:
        """Takes the next glimpse or, for `(batch, windows, 2)`, several as one move of the budget. Centres
        are clamped to the image, and sizes to 1 pixel .. the image."""
        self.used = self.used + ~self.done
        self.observation = self._read(*self.clamped(centre, size))
        return self.observation

    def answer(self, answer: Tensor) -> Tensor:
        """Records the answers, settles which episodes end, and returns the rewards."""
        spec, given = self.spec, answer <= self.spec.end
        speaks, slot = given & ~self.done, self.pending & given[:, None]
        self.answers = torch.where(slot, answer[:, None], self.answers)
        self.said = self.said + speaks
        self.terminated = self.terminated | (speaks & (answer == spec.end) if spec.sequence else speaks)
        self.truncated = self.truncated | (~self.terminated & (self.used >= self.budget))
        reward = -self.glimpse_cost * ~self.done
        if self.labels is not None:
            reward = reward + (slot & spec.scored(self.labels) & (self.answers == self.labels)).sum(1)
        return reward

    def restart(self, rows: Tensor, images: Tensor | Photos, labels: Tensor) -> None:
        """Gives `rows` new scenes. Their next `step` only opens them, if they have ended."""
        assert self.labels is not None
        self.source = self.source.replaced(rows, images)
        self.labels = self.labels.index_copy(0, rows, labels)

    def step(self, centre: Tensor, size: Tensor, answer: Tensor) -> Tensor:
        """One action per row, and its reward.

        A row that ends keeps its last window. A row that had already ended ignores the action and
        opens afresh, which is Gymnasium's next-step autoreset.
        """
        fresh, before = self.done, self.observation.window
        reward = self.answer(answer)
        self.used = self.used + ~self.done
        self._open(fresh, torch.where(self.done[:, None], before, torch.cat(self.clamped(centre, size), 1)))
        return reward

    def reopen(self, fresh: Tensor) -> None:
        """Opens the rows of the mask `fresh` at once, and leaves the others as they are."""
        self._open(fresh, self.observation.window)

    def _open(self, fresh: Tensor, window: Tensor) -> None:
        self.observation = self._read(*torch.where(fresh[:, None], self._opening, window).split(2, 1))
        self.said, self.used = self.said.masked_fill(fresh, 0), self.used.masked_fill(fresh, 1)
        self.answers = self.answers.masked_fill(fresh[:, None], self.spec.end)
        self.terminated, self.truncated = self.terminated & ~fresh, self.truncated & ~fresh

    def clamped(self, centre: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        smallest = 1 / max(self.spec.width, self.spec.height)
        return centre.float().clamp(-1.0, 1.0), size.float().clamp(smallest, 1.0)

    def _read(self, centre: Tensor, size: Tensor) -> Observation:
        patch, sizes = self.sensor.patch, size[..., None, :] * self._zooms
        if centre.ndim == 2:
            return Observation(self.source.read(centre, sizes, patch, patch), centre, size)
        glimpses = self.source.read(
            centre[:, :, None].expand_as(sizes).flatten(1, 2), sizes.flatten(1, 2), patch, patch
        )
        return Observation(glimpses.unflatten(1, (centre.shape[1], -1)), centre, size)
