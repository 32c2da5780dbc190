"""A scene of the `captcha` task that shows a text that the user typed."""

import numpy as np

from ...envs.tasks.captcha import ALPHABET, new_captcha
from ...envs.usage.errors import UsageError

LONGEST = 16


def typed_captcha(text: str, width: int, seed: int | None = None) -> np.ndarray:
    """An image `(height, width, 3)` of `text`, at least `width` wide."""
    if strange := [sign for sign in text if sign not in ALPHABET]:
        raise UsageError(
            f"A CAPTCHA cannot hold {strange[0]!r}: use the letters a to z and A to Z, and digits."
        )
    if not 1 <= len(text) <= LONGEST:
        raise UsageError(f"Type from 1 to {LONGEST} letters and digits.")
    image = new_captcha(seed=seed, text=text).images[0].permute(1, 2, 0).numpy()
    return np.pad(image, ((0, 0), (0, max(0, width - image.shape[1])), (0, 0)), constant_values=255)
