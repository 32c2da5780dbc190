"""The endless stream of training scenes."""

import torch
from torch import Tensor

from .draws import Draws, mix
from .scenes import Scenes
from .task import Task

_MOST_REPEATS = 20  # of one image in a pass; any more, and it is only learned by heart
_SORTED = 8  # batches whose lines are sorted together


class SceneStream:
    """Scene number `n` depends on the seed and `n` alone, so every agent sees the same ones, and resuming
    needs only `position`. A class whose share is under `balance` times an even one is drawn more often, up to
    that."""

    def __init__(
        self, task: Task, seed: int, device: torch.device | str = "cpu", balance: float = 0.0
    ) -> None:
        self.task, self.device, self._key = task, torch.device(device), seed << 36
        items, spec = task.load("train"), task.spec
        on_gpu = self.device.type == "cuda"
        self.resident = not on_gpu or (
            not spec.native and items.images.nbytes < torch.cuda.mem_get_info(self.device)[0] // 3
        )
        self._items = items.to(self.device) if self.resident else items
        home, self._pool = self._items.labels.device, torch.arange(len(items.labels))
        self.repeats = torch.ones(spec.classes)
        """How many times as often each class is drawn as it stands in the data."""
        if balance and not spec.sequence:
            self._pool, self.repeats = _evened(items.labels[:, 0], spec.classes, balance)
        self._pool, lengths = self._pool.to(home), task.lengths()
        self._lengths = None if lengths is None else lengths.to(home)
        self._order = mix(torch.arange(len(self._pool)) + self._key).argsort(stable=True).to(home)
        self.position = torch.zeros((), dtype=torch.long, device=home)

    def __len__(self) -> int:
        """Items in one pass."""
        return len(self._order)

    def next(self, count: int) -> Scenes:
        numbers = self.position + torch.arange(count, device=self.position.device)
        if self._lengths is not None:
            numbers = self._by_length(numbers, self._lengths)
        self.position += count
        return self.task.compose(self._items, self._rows(numbers), Draws(numbers + self._key), True).to(
            self.device
        )

    def _by_length(self, numbers: Tensor, lengths: Tensor) -> Tensor:
        """Each run of batches holds the scenes that it would have, sorted by length and then dealt out."""
        count = len(numbers)
        run = _SORTED * count
        block = numbers[0] // run * run + torch.arange(run, device=numbers.device)
        ranked = block[lengths[self._rows(block)].argsort(stable=True)].view(_SORTED, count)
        return ranked[mix(block[:_SORTED] + self._key).argsort(stable=True)].flatten()[numbers % run]

    def _rows(self, numbers: Tensor) -> Tensor:
        # Shuffle, turn by an amount that is new in each pass, shuffle again: a fresh order with no host work.
        turn = mix(numbers // len(self) + self._key)
        return self._pool[self._order[(self._order[numbers % len(self)] + turn) % len(self)]]


def _evened(labels: Tensor, classes: int, balance: float) -> tuple[Tensor, Tensor]:
    """The rows of one pass, with those of rare classes repeated, and each class's number of repeats."""
    counts = labels.bincount(minlength=classes)
    share, drawn = balance / (counts > 0).sum(), counts
    for _ in range(8):  # each raise makes the pass longer
        drawn = torch.maximum(counts, (share * drawn.sum()).long()).minimum(_MOST_REPEATS * counts)
    added = [
        (labels == label).nonzero()[torch.arange(int(drawn[label] - counts[label])) % counts[label], 0]
        for label in (drawn > counts).nonzero()[:, 0]
    ]
    return torch.cat([torch.arange(len(labels)), *added]), drawn.clamp(min=1) / counts.clamp(min=1)
