"""Megapixel MNIST (Katharopoulos and Fleuret 2019): five digits and fifty patches of noise on 1500×1500.

Three of the digits show the label, and have boxes. Only each scene's layout is kept: the sensor paints
the parts that it reads.
"""

import string
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from ...attention import Photos
from ...attention.collage import Collage
from ..scenes import Scenes, SplitName, TaskSpec
from ..task import Task
from .mnist import load_digits

_SCENES = {"train": 5000, "val": 1000, "test": 1000}
_CANVAS, _SIDE = 1500, 28
_DIGITS, _MATCHING, _NOISE = 5, 3, 50
_TUNED = {  # on black, brightness needs no evening out, and the prior seldom misses
    "soft ram cram dram draw cnn ctc crop scout mil ats": {"agent.tone": "plain"},
    "scout": {"agent.doubt": 0, "agent.quiet": 0},
    "draw": {"agent.salience": 25},
}


class MegapixelMnist(Task):
    class Settings(Task.Settings):
        scenes: Annotated[int, Field(ge=1, le=100_000)] | None = None
        """Scenes in each split, in place of 5,000 / 1,000 / 1,000."""

    spec = TaskSpec(
        _CANVAS,
        _CANVAS,
        1,
        tuple(string.digits),
        (_SIDE, _SIDE),
        boxes=True,
        blank=True,
        objects=_MATCHING,
        native=True,
    )
    tuned = _TUNED

    def load(self, split: SplitName) -> Scenes:
        digits, count = load_digits(split), self.settings.scenes or _SCENES[split]
        random = np.random.RandomState(list(_SCENES).index(split))  # its stream never changes
        labels = random.randint(10, size=(count, 1))
        others = (labels + random.randint(1, 10, (count, _DIGITS - _MATCHING))) % 10
        chosen = _examples(
            random, digits.labels.numpy()[:, 0], np.hstack([labels.repeat(_MATCHING, 1), others])
        )
        noise = len(digits.labels) + random.randint(_NOISE, size=(count, _NOISE))
        corners = _corners(random, count)
        layouts = np.dstack([np.hstack([chosen, noise]), corners]).astype(np.int64)
        sprites = np.concatenate([digits.images.numpy()[:, 0], _noise_patterns()])[..., None]
        boxes = np.dstack([corners[:, :_MATCHING], np.full((count, _MATCHING, 2), _SIDE)])
        images = Photos.stored(Collage(sprites, layouts, _CANVAS, _CANVAS), count)
        return Scenes(images, torch.from_numpy(labels).long(), torch.from_numpy(boxes).float())  # type: ignore


def _examples(random: np.random.RandomState, labels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each of the `wanted` classes, the index of a random digit of that class."""
    counts = np.bincount(labels)
    return labels.argsort(kind="stable")[(counts.cumsum() - counts)[wanted] + random.randint(counts[wanted])]


def _corners(random: np.random.RandomState, count: int) -> np.ndarray:
    """`(count, pieces, 2)`. No two digits overlap; noise lands anywhere."""
    corners, crowded = np.empty((count, _DIGITS + _NOISE, 2), np.int64), np.ones(count, bool)
    while crowded.any():
        corners[crowded] = random.randint(_CANVAS - _SIDE, size=corners[crowded].shape)
        gaps = np.abs(corners[:, :_DIGITS, None] - corners[:, None, :_DIGITS]).max(-1)
        crowded = (gaps < _SIDE).sum((1, 2)) > _DIGITS  # each digit overlaps itself
    return corners


def _noise_patterns() -> np.ndarray:
    """The bank that all splits share: two thin lines each, at 0 to 72°, the second sometimes mirrored."""
    random, along = np.random.RandomState(len(_SCENES)), np.linspace(0, _SIDE - 1, 2 * _SIDE)
    lines = np.zeros((2 * _NOISE, _SIDE, _SIDE), bool)
    for line, slope in zip(lines, np.tan(np.radians(random.uniform(0, 72, len(lines)))), strict=True):
        rows = along / max(1, slope)
        line[rows.round().astype(int), (rows * slope).round().astype(int)] = True
    first, second = np.split(lines, 2)
    for axis in (1, 2):
        second = np.where(random.rand(_NOISE, 1, 1) < 1 / 3, np.flip(second, axis), second)
    return ((first | second) * random.randint(204, 256, first.shape)).astype(np.uint8)
