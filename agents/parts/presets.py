"""How the `small` presets follow from a task's spec."""

import math
from dataclasses import replace
from typing import Any

from ...envs.scenes import TaskSpec
from .backbones import fills
from .tones import Tone

_GLANCE_CELLS = 60_000
_BACKBONE_SIDE = 224  # of the images on which backbones learned


def small_objects(spec: TaskSpec) -> bool:
    """Whether a random window would hardly ever hold the symbol."""
    return not spec.sequence and max(spec.symbol) < min(spec.width, spec.height) / 5


def searching(spec: TaskSpec) -> bool:
    """Small objects that one look cannot be trusted to find: the ground is not black, or is vast."""
    return small_objects(spec) and (spec.native or not spec.blank)


def tiny_objects(spec: TaskSpec) -> bool:
    """Small objects of so few pixels that every one counts, on black."""
    return small_objects(spec) and not searching(spec) and max(spec.symbol) <= 16


def easily_centred(spec: TaskSpec) -> bool:
    """One object on black, which a look is soon placed on well. What is left to learn is reading it."""
    return spec.blank and not (spec.sequence or searching(spec) or tiny_objects(spec))


def tight_crop(spec: TaskSpec) -> bool:
    """A sequence cropped so closely that a lone symbol is far wider than a typical one."""
    return spec.sequence and spec.width < 4 * spec.symbol[0]


def wanders(spec: TaskSpec) -> bool:
    """Whether a text may start a symbol or more from where it usually does."""
    return spec.drift[0] > spec.pitch / 2 or spec.drift[1] > spec.symbol[1] / 3


def tone_for(spec: TaskSpec) -> Tone:
    if spec.channels == 1 and not spec.sequence and (spec.blank or not small_objects(spec)):
        return "plain"
    return "local" if small_objects(spec) and spec.blank else "standard"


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
    return max(min(spec.symbol) / (8 if spec.sequence else 5.6), finest, 0.5)


def power_of_two(value: float, low: int, high: int) -> int:
    """The nearest one, within bounds."""
    return min(high, max(low, 2 ** round(math.log2(value))))


def search_values(spec: TaskSpec) -> dict[str, Any]:
    """A glance in which an object is about nine cells wide, or down to four in a vast image; a place on its
    map for every half an object; and more looks, the more places there are."""
    side, area = math.sqrt(spec.symbol[0] * spec.symbol[1]), spec.width * spec.height
    cell = power_of_two(max(side / 9, min(side / 4, math.sqrt(area / _GLANCE_CELLS))), 1, 1024)
    window = 1.8 * side
    return {
        "cell": cell,
        "surprise": 6.0,
        "jitter": 0.35,
        "dropout": 0.15,
        "map_stride": power_of_two(side / 2.3 / cell, 2, 4),
        "keys": (12, 16, 16),
        "glimpses": min(10, max(3, round(math.sqrt(area) / side / 2.5))),
        "window": (window, window),
        "patch": 32 if window > 40 else 24,
        "reader": (16, 32, 48, 64),
        "strides": (2,),
        "pools": (1, 2),
        "pooled": True,
        "tone": "colour" if spec.channels == 3 and not spec.blank else tone_for(spec),
        "policy_after": 0.2,
    }


def pretrained_values(spec: TaskSpec) -> dict[str, Any]:
    """A glimpse's reader with a backbone, which wants more pixels than ours does, and one layer after it."""
    if searching(spec):
        return {"patch": 48, "depth": 8, "reader": (64,), "strides": (), "pools": (), "tone": "standard"}
    patch = 32 * min(3, max(1, round(max(window_for(spec)) / 32)))
    if patch == 32:
        return {"patch": patch, "depth": 8, "reader": (64,), "pools": (), "tone": "standard"}
    return {"patch": patch, "depth": 32, "reader": (), "pooled": True, "tone": "plain", "dropout": 0.3}


def shrink_for(spec: TaskSpec) -> int:
    """How far an agent that reads the whole image shrinks a large photo: to objects of about 18 pixels."""
    return power_of_two(min(spec.symbol) / 18, 1, 64) if spec.native else 1


def shrunken(spec: TaskSpec) -> TaskSpec:
    """The geometry that such an agent then sees."""
    by = shrink_for(spec)
    symbol = spec.symbol[0] / by, spec.symbol[1] / by
    return replace(
        spec, width=spec.width // by, height=spec.height // by, symbol=symbol, pitch=spec.pitch / by
    )


def backbone_values(spec: TaskSpec) -> dict[str, Any]:
    """For the same agents: the backbone, down to about the stride that their own layers would reach."""
    values = {"strides": (), "tone": "standard" if spec.sequence else "plain"}
    if not fills(spec):
        return values | {"depth": min(16, max(4, math.prod(strides_for(shrunken(spec)))))}
    seen = shrunken(spec)
    short = _BACKBONE_SIDE / math.sqrt(seen.width * seen.height)
    return values | {"depth": 32, "enlarge": min(2.0, max(1.0, round(4 * short) / 4))}


def small_values(spec: TaskSpec) -> dict[str, Any]:
    """The `small` preset's values that the hard-attention agents take from the task."""
    if searching(spec):
        return search_values(spec)
    values = {
        "glimpses": 1 if spec.sequence else 2,
        "window": window_for(spec),
        "patch": 24 if min(window_for(spec)) > 60 else 20 if max(window_for(spec)) > 50 else 16,
        "tone": tone_for(spec),
        "pitch": spec.pitch,
    }
    if spec.sequence:  # while nothing can be read the rewards are noise, and can fix a policy on blank places
        values |= {"policy_after": 0.08, "entropy": 0.06, "gaps": 32}
    if small_objects(spec):
        values |= {"salience": 25.0, "policy_after": 0.15}
    if tiny_objects(spec):  # one look with a finer reader beats two with a coarser one
        values |= {"glimpses": 1, "patch": 12, "reader": (32, 64, 96), "pools": (1, 2, 2)}
    return values


def centred_values(spec: TaskSpec, finer: bool) -> dict[str, Any]:
    """A window with no room for a miss. A `finer` patch, with a wider reader, repays its cost in the agents
    whose recurrence takes much of a step."""
    window = [min(side, 0.93 * symbol) for side, symbol in zip(window_for(spec), spec.symbol, strict=True)]
    patch = max(20, small_values(spec)["patch"])
    return {"window": window} | (
        {"patch": patch, "reader": (16, 32, 96), "pools": (2, 2, 2)} if finer else {}
    )


def centred_training(spec: TaskSpec) -> dict[str, Any]:
    return small_training(spec) | {"batch_size": 64, "weight_decay": 0.15}


def small_training(spec: TaskSpec) -> dict[str, Any]:
    if searching(spec):
        return {"batch_size": 16, "rate": 3e-3, "weight_decay": 0.05}
    return {"optimiser": "muon", "rate": 5e-3, "weight_decay": 0.15 if tiny_objects(spec) else 0.05}


def pretrained_training(spec: TaskSpec) -> dict[str, Any]:
    """A backbone's features tell objects apart from the first step, so only text needs Muon's start."""
    return {"batch_size": 16, "optimiser": "muon" if spec.sequence else "adam"}


def deep_paper_values(spec: TaskSpec) -> dict[str, Any]:
    """The published sizes of DRAM, which CRAM's paper builds on and does not restate."""
    sizes = {"reader": (64, 64, 128), "features": 1024, "hidden": 512, "upper": 512, "classifier": 1024}
    rule = {"head": "gaussian", "shortcuts": False, "norm": "none"}
    return sizes | rule | {"patch": 20, "window": small_values(spec)["window"], "context": (16, 16, 32)}
