"""New scenes of the `captcha` task: one of a text that the user typed, or one at random."""

from typing import Any

import numpy as np
import torch

from ...envs.scenes import Scenes, TaskSpec
from ...envs.tasks.captcha import ALPHABET, _draw
from ...envs.usage.errors import UsageError

LONGEST = 16


class _Dictated(np.random.RandomState):
    """Leaves all of a scene to chance but its symbols, which are the first column of the first table."""

    symbols: list[int]

    def randint(self, *arguments: Any, **keywords: Any) -> Any:  # type: ignore
        drawn: Any = super().randint(*arguments, **keywords)
        if self.symbols and np.ndim(drawn) == 2:
            drawn[:, 0], self.symbols = self.symbols, []
        return drawn


def typed_captcha(text: str, width: int, seed: int | None = None) -> np.ndarray:
    """An image `(height, width, 3)` of `text`, at least `width` wide."""
    if strange := [sign for sign in text if sign not in ALPHABET]:
        raise UsageError(
            f"A CAPTCHA cannot hold {strange[0]!r}: use the letters a to z and A to Z, and digits."
        )
    if not 1 <= len(text) <= LONGEST:
        raise UsageError(f"Type from 1 to {LONGEST} letters and digits.")
    random = _Dictated(seed)
    random.symbols = list(map(ALPHABET.index, text))
    image = _draw(random, len(text), len(text))[0]
    return np.pad(image, ((0, 0), (0, max(0, width - image.shape[1])), (0, 0)), constant_values=255)


def random_captcha(spec: TaskSpec, shortest: int, seed: int | None = None) -> Scenes:
    image, symbols, found = _draw(np.random.RandomState(seed), shortest, spec.max_length)
    labels, boxes = torch.full((1, spec.slots), spec.end), torch.zeros(1, spec.slots, 4)
    labels[0, : len(symbols)], boxes[0, : len(symbols)] = torch.tensor(symbols), torch.tensor(found)
    return Scenes(torch.tensor(image).permute(2, 0, 1)[None].contiguous(), labels, boxes)
