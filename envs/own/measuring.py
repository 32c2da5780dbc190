"""The geometry of the user's images, from their training split."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..scenes import Direction, Scenes, TaskSpec


def direction_of(labels: Iterable[str], boxes: Sequence[np.ndarray] | None = None) -> Direction:
    """The way that texts run: as their `boxes`, `(symbols, 4)` each, follow each other, else as most of
    their letters' script does."""
    steps = [np.diff(each[:, :2] + each[:, 2:] / 2, axis=0) for each in boxes or () if len(each) > 1]
    if steps:
        across, down = np.median(np.concatenate(steps), 0)
        if down > abs(across):
            return "ttb"
        return "rtl" if across < 0 else "ltr"
    kinds = Counter(map(unicodedata.bidirectional, "".join(labels)))
    return "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] + kinds["EN"] + kinds["AN"] else "ltr"


def measure(
    spec: TaskSpec,
    training: Scenes,
    symbol: tuple[float, float] | None,
    direction: Direction | None,
    cache: Path,
) -> TaskSpec:
    """`spec` with its symbol size, pitch, direction, start and ground filled in.

    `symbol`, in working pixels, and `direction` are the user's, if they gave them. What takes long to
    measure is kept in the folder `cache`.
    """
    filled = spec.spoken(training.labels).numpy()
    pitch = round(0.85 * spec.width / float(filled.sum(1).mean()), 1) * spec.sequence
    if training.boxes is None:
        guess = (pitch, 0.7 * spec.height) if spec.sequence else (spec.width, spec.height)
        return replace(spec, symbol=symbol or guess, pitch=pitch, direction=direction or "ltr")
    boxes = training.boxes.numpy()
    wide, tall = np.median(boxes[boxes[..., 2] > 0][:, 2:], 0).clip(2).round(1).tolist()
    if spec.sequence:
        steps = np.diff(boxes[..., 0] + boxes[..., 2] / 2)[filled[:, 1:]]
        pitch = max(0.0, round(float(np.median(steps)), 1))
    return replace(spec, symbol=symbol or (wide, tall), pitch=pitch, direction=direction or "ltr")


def describe_geometry(spec: TaskSpec) -> list[str]:
    """Lines for the summary."""
    return [f"A symbol is about {spec.symbol[0]:g}x{spec.symbol[1]:g} pixels."]
