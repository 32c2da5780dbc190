"""Carries the user's boxes from their files' pixels into the scenes'."""

from collections.abc import Sequence

import numpy as np

from .examples import Example


def scene_boxes(
    examples: Sequence[Example], sizes: np.ndarray, places: np.ndarray, least: int
) -> np.ndarray | None:
    """`(images, boxes, 4)`, padded with zeros to at `least` so many. None if no image has a box.

    `places` `(images, 4)` say where each image, of its own size in `sizes`, lies in its scene.
    """
    counts = np.array([0 if example.boxes is None else len(example.boxes) for example in examples])
    if not counts.any():
        return None
    filled = np.arange(max(least, counts.max())) < counts[:, None]
    boxes = np.zeros((*filled.shape, 4), np.float32)
    boxes[filled] = np.concatenate([example.boxes for example in examples if example.boxes is not None])
    # Rounded, so that shares give the very boxes that pixels do.
    shares = np.array([example.shares for example in examples])
    boxes[shares] = (boxes[shares] * np.tile(sizes[shares], 2)[:, None]).round(2) + 0.0
    boxes *= np.tile(places[:, 2:] / sizes, 2)[:, None]
    boxes[..., :2] += places[:, None, :2] * filled[..., None]
    return boxes
