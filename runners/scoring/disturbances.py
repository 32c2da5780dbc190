"""Test scenes made harder. A disturbance depends on its scene's number alone, so all agents meet the same."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor

from ...attention import pixels
from ...envs.scenes import Scenes

Disturbed = tuple[np.ndarray, tuple[int, int]]
"""uint8 `(channels, height, width)`, and how far its contents moved along x and y."""
Disturb = Callable[[np.ndarray, float, float, np.random.Generator], Disturbed]
"""It takes an image, a strength, a symbol's side in pixels, and the scene's random numbers."""


def _noise(image: np.ndarray, spread: float, _: float, random: np.random.Generator) -> Disturbed:
    noisy = image + 255 * spread * random.standard_normal(image.shape, np.float32)
    return noisy.round().clip(0, 255).astype(np.uint8), (0, 0)


def _blur(image: np.ndarray, spread: float, side: float, _: np.random.Generator) -> Disturbed:
    blur = ImageFilter.GaussianBlur(spread * side)
    return np.stack([np.asarray(Image.fromarray(channel).filter(blur)) for channel in image]), (0, 0)


def _occlusion(image: np.ndarray, share: float, side: float, random: np.random.Generator) -> Disturbed:
    """Squares a third of a symbol wide take the image's mean colour."""
    square = max(1, round(side / 3))
    rows, columns = ((np.arange(length) + random.integers(square)) // square for length in image.shape[1:])
    hidden = random.random((rows[-1] + 1, columns[-1] + 1)) < share
    return np.where(hidden[rows][:, columns], image.mean((1, 2), keepdims=True).astype(np.uint8), image), (
        0,
        0,
    )


def _shift(image: np.ndarray, distance: float, side: float, random: np.random.Generator) -> Disturbed:
    """In a random direction. What comes into view repeats the edge."""
    angle, (height, width) = random.uniform(0, 2 * np.pi), image.shape[1:]
    x, y = (round(distance * side * part) for part in (np.cos(angle), np.sin(angle)))
    return image.take(np.arange(height) - y, 1, mode="clip").take(np.arange(width) - x, 2, mode="clip"), (
        x,
        y,
    )


DISTURBANCES: dict[str, tuple[Disturb, tuple[float, ...]]] = {
    "noise": (_noise, (0.05, 0.1, 0.2)),
    "blur": (_blur, (0.025, 0.05, 0.1)),
    "occlusion": (_occlusion, (0.1, 0.2, 0.4)),
    "shift": (_shift, (0.1, 0.25, 0.5)),
}
"""Each with its strengths, whose units `store.stress.UNITS` gives."""


def disturbed(scenes: Scenes, numbers: Tensor, name: str, strength: float, side: float) -> Scenes:
    """`numbers` are the scenes' rows in their split. The boxes follow a shift."""
    disturb, originals = DISTURBANCES[name][0], pixels(scenes.images).numpy()
    made = [
        disturb(image, strength, side, np.random.default_rng(number))
        for image, number in zip(originals, numbers.tolist(), strict=True)
    ]
    images, boxes = torch.from_numpy(np.stack([image for image, _ in made])), scenes.boxes
    if boxes is not None:
        moves = boxes.new_tensor([[[*move, 0, 0]] for _, move in made])
        boxes = boxes + moves * (boxes[..., 2:3] > 0)
    return Scenes(images, scenes.labels, boxes)
