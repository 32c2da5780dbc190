"""The base class of tasks, and a split's frozen scenes."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..attention import digest
from .draws import Draws
from .scenes import Scenes, SplitName, TaskSpec
from .usage import settings
from .usage.errors import UsageError

_VALUES_PER_BATCH = 4_000_000  # keeps evaluation's memory the same at any image size
_FROZEN_KEYS = {"train": -(3 << 36), "val": -(2 << 36), "test": -(1 << 36)}  # streams use keys ≥ 0


class Task:
    """Says how scenes are made. A subclass gives `spec` and `load`, and may give `compose`."""

    class Settings(settings.Settings):
        pass

    name: str = ""
    spec: TaskSpec
    cache: str = ""
    """The folder in the data cache that holds what another machine could not make for itself."""
    tuned: Mapping[str, Mapping[str, Any]] = {}
    """Settings that suit this task better than its recipe's, under the names of the agents that take them, as
    in `{"ram cram": {"agent.patch": 20, "train.rate": 0.01}}`. Later entries win. They join the `small`
    preset, and yield to `--set`."""
    version: ClassVar[int] = 0
    """Raise it when the scenes change, so that old runs are not mixed with new ones."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def load(self, split: SplitName) -> Scenes:
        """The split's stored items, on the CPU. They may be memory-mapped, or made by `take`."""
        raise NotImplementedError

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        """One scene for each of `rows`. All randomness comes from `draws`; shapes never vary."""
        return items.take(rows)

    def lengths(self) -> Tensor | None:
        """Where the training items are lines of text of many lengths, each one's. A batch then has lines of
        like length, and costs little more than they need."""
        return None

    def describe(self) -> list[str]:
        """Lines to show before training, where the user should check what was understood."""
        return []

    def fingerprint(self) -> str:
        """Identifies the training data: all its labels, and 512 scenes spread over it."""
        items = self.load("train")
        content = hashlib.sha256(items.labels.numpy().tobytes())
        rows = torch.linspace(0, len(items.labels) - 1, 512).long()
        for some in rows.split(batch_size(self.spec)):
            scenes = self.compose(items, some, Draws(some + _FROZEN_KEYS["train"]), False)
            content.update(digest(scenes.images))
        return f"v{self.version}-{content.hexdigest()[:16]}"


def batch_size(spec: TaskSpec) -> int:
    """How many scenes to evaluate at once."""
    values = _VALUES_PER_BATCH * (4 if spec.native else 1)  # agents shrink photos, or read only parts
    return max(1, min(128, values // (spec.width * spec.height * spec.channels)))


class FrozenScenes:
    """A split's scenes, the same on every machine and for every seed.

    With an `alphabet` that includes the task's, labels are given as indices into it.
    """

    def __init__(
        self, task: Task, split: SplitName, limit: int | None = None, alphabet: tuple[str, ...] | None = None
    ) -> None:
        self.task, self._items, self._key = task, task.load(split), _FROZEN_KEYS[split]
        if alphabet and alphabet != task.spec.alphabet:
            indices = torch.tensor([*map(alphabet.index, task.spec.alphabet), len(alphabet)])
            self._items = self._items._replace(labels=indices[self._items.labels])
        total = len(self._items.labels)
        if not total:
            raise UsageError(f"{task.name} has no {split} scenes")
        count = min(total, limit or total)
        self.rows = torch.arange(count) * total // count  # spread out, as files often come sorted by class

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Tensor | slice) -> Scenes:
        rows = self.rows[positions]
        return self.task.compose(self._items, rows, Draws(rows + self._key), False)

    def __iter__(self) -> Iterator[Scenes]:
        size = batch_size(self.task.spec)
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))
