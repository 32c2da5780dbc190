"""Tensors and torch `Dataset`s as tasks. They take the same way in as files do."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..task import Task
from ..usage.errors import UsageError
from .examples import SPLITS, Example
from .layouts import listing_of
from .settings import OwnSettings
from .task import OwnImages


def from_tensors(
    images: Any,
    labels: Sequence[Any],
    *,
    boxes: Sequence[Any] | None = None,
    splits: Sequence[str] | None = None,
    name: str = "tensors",
    settings: dict[str, Any] | None = None,
) -> Task:
    """A task from images (of any type that files may have) and their labels (text, class names or numbers).

    `boxes` holds `(n, 4)` pixel boxes per image, and `splits` holds `train`, `val` or `test`.
    `settings` are those of a path, without the `task.`.
    """
    if len({len(part) for part in (images, labels, boxes, splits) if part is not None}) > 1:
        raise UsageError("images, labels, boxes and splits must be equally long")
    if strange := set(splits or ()) - set(SPLITS):
        raise UsageError(f"the split {strange.pop()!r} is not train, val or test")
    values = [label.item() if hasattr(label, "item") and np.ndim(label) == 0 else label for label in labels]
    if not all(isinstance(value, str | int) for value in values):
        raise UsageError("each label must be one whole number, or text")
    examples = [
        Example(
            partial(images.__getitem__, row),
            str(value),
            None if boxes is None else np.asarray(boxes[row], np.float32).reshape(-1, 4),
            SPLITS[splits[row]] if splits else None,
        )
        for row, value in enumerate(values)
    ]
    numbered = {} if any(isinstance(value, str) for value in values) else {"labels": "classes"}
    parsed = OwnSettings.parse("task", numbered | (settings or {}))
    return OwnImages(name, parsed, listing_of(examples, parsed))


class _Images:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> Any:
        return self.dataset[row][0]


def from_dataset(dataset: Any, *, name: str = "dataset", **keywords: Any) -> Task:
    """A task from a map-style `Dataset` of `(image, label)` pairs. Keywords are as in `from_tensors`."""
    return from_tensors(
        _Images(dataset), [dataset[row][1] for row in range(len(dataset))], name=name, **keywords
    )
