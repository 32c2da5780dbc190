"""How the `small` presets follow from a task's spec."""

import math
from typing import Any

from ...envs.scenes import TaskSpec
from .tones import Tone


def small_objects(spec: TaskSpec) -> bool:
    """Whether a random window would hardly ever hold the symbol."""
    return not spec.sequence and max(spec.symbol) < min(spec.width, spec.height) / 5


def tiny_objects(spec: TaskSpec) -> bool:
    """Small objects of so few pixels that every one counts."""
    return small_objects(spec) and max(spec.symbol) <= 16


def tight_crop(spec: TaskSpec) -> bool:
    """A sequence cropped so closely that a lone symbol is far wider than a typical one."""
    return spec.sequence and spec.width < 4 * spec.symbol[0]


def wanders(spec: TaskSpec) -> bool:
    """Whether a text may start a symbol or more from where it usually does."""
    return spec.drift[0] > spec.pitch / 2 or spec.drift[1] > spec.symbol[1] / 3


def tone_for(spec: TaskSpec) -> Tone:
    if spec.channels == 1 and not spec.sequence:
        return "plain"
    return "local" if small_objects(spec) else "standard"


def strides_for(spec: TaskSpec) -> tuple[int, ...]:
    """Halvings that leave a symbol about four cells wide, and symbols in a row at least two cells apart."""
    if not spec.sequence or tight_crop(spec):
        return (2,) * min(5, max(1, round(math.log2(min(spec.symbol) / 4.2))))
    pitch = spec.pitch or spec.symbol[0]
    halvings = max(2, round(math.log2(math.sqrt(pitch * spec.symbol[1]) / 4.2)))
    return (2,) * min(5, halvings, max(1, math.floor(math.log2(pitch / 2.2))))


def window_for(spec: TaskSpec) -> tuple[float, float]:
    """A window for one symbol, with room for a miss. An object that fills the image is read in parts."""
    width, height = spec.symbol
    if tiny_objects(spec):  # so few pixels are better spent on the middle than on the rim
        return 0.8 * width, 0.8 * height
    if spec.sequence:
        return min(1.3 * max(width, 0.8 * spec.pitch), spec.width), min(1.3 * height, spec.height)
    return min(width + 2, 0.7 * spec.width), min(height + 2, 0.7 * spec.height)


def cell_for(spec: TaskSpec) -> float:
    """A glance fine enough to place a window on a symbol, and no finer."""
    finest = min(3.0 if tiny_objects(spec) else 4.0, min(spec.width, spec.height) / 8)
    if spec.sequence:
        finest = min(finest, spec.pitch / 4)
    return max(min(spec.symbol) / 5.6, finest, 0.5)


def small_values(spec: TaskSpec) -> dict[str, Any]:
    """The `small` preset's values that the hard-attention agents take from the task."""
    values = {
        "glimpses": 1 if spec.sequence else 2,
        "window": window_for(spec),
        "patch": 24 if min(window_for(spec)) > 60 else 20 if max(window_for(spec)) > 50 else 16,
        "tone": tone_for(spec),
        "pitch": spec.pitch,
    }
    if spec.sequence:  # while nothing can be read the rewards are noise, and can fix a policy on blank places
        values |= {"policy_after": 0.06}
    if small_objects(spec):
        values |= {"salience": 25.0, "policy_after": 0.15}
    if tiny_objects(spec):  # one look with a finer reader beats two with a coarser one
        values |= {"glimpses": 1, "patch": 12, "reader": (32, 64, 96), "pools": (1, 2, 2)}
    return values


def small_training(spec: TaskSpec) -> dict[str, Any]:
    return {"rate": 3e-3 if spec.sequence else 5e-3, "weight_decay": 0.15 if tiny_objects(spec) else 0.05}


def deep_paper_values(spec: TaskSpec) -> dict[str, Any]:
    """The published sizes of DRAM, which CRAM's paper builds on and does not restate."""
    sizes = {"reader": (64, 64, 128), "features": 1024, "hidden": 512, "upper": 512, "classifier": 1024}
    rule = {"head": "gaussian", "shortcuts": False, "norm": "none"}
    return sizes | rule | {"patch": 20, "window": small_values(spec)["window"], "context": (16, 16, 32)}
