"""The three recipes: from a task's geometry to the defaults that the agents share.

A task is an `object` to name, a `search` for something small, or a `text` to read. Nothing else switches a
default: within a recipe, sizes follow the geometry in steps of rounding. Each function here takes a spec
whose `recipe` is filled in, as an agent's `preset` gets it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..envs.scenes import Recipe, TaskSpec, side_of
from .parts import Tone

_SEARCH_SHARE = 1 / 25  # of the image's area. Below it, a window placed at random seldom holds the object.
_SYMBOL = 14, 18  # the pitch and the height, in pixels, at which convolutions read a text
_LEAST_SYMBOL = 10  # a smaller symbol is enlarged only to this
_GLANCE_CELLS = 60_000
_DENSE_PIXELS = 500_000
_BACKBONE_SIDE = 224  # of the images on which backbones learned


@dataclass(frozen=True)
class Preset:
    """Values for the `agent.` and `train.` settings, which `--set` then overrides."""

    agent: Mapping[str, Any] = field(default_factory=dict)
    train: Mapping[str, Any] = field(default_factory=dict)

    def __or__(self, other: "Preset") -> "Preset":
        return Preset({**self.agent, **other.agent}, {**self.train, **other.train})


def recipe_of(spec: TaskSpec) -> Recipe:
    if spec.recipe:
        return spec.recipe
    if spec.sequence:
        return "text"
    return "search" if math.prod(spec.symbol) < _SEARCH_SHARE * spec.width * spec.height else "object"


def within(value: float, low: int, high: int) -> int:
    return min(high, max(low, round(value)))


def power_of_two(value: float, low: int, high: int) -> int:
    return within(2 ** round(math.log2(value)), low, high)


def tone_for(spec: TaskSpec) -> Tone:
    return "plain" if spec.recipe == "object" and spec.channels == 1 else "standard"


def window_for(spec: TaskSpec) -> tuple[float, float]:
    """A window for one symbol, with room for a miss. An object that fills the image is read in parts."""
    width, height = spec.symbol
    if spec.sequence:
        return min(1.3 * max(width, 0.8 * spec.spacing), spec.width), min(1.3 * height, spec.height)
    return min(width + 2, 0.7 * spec.width), min(height + 2, 0.7 * spec.height)


def strides_for(spec: TaskSpec) -> tuple[int, ...]:
    """Halvings that leave a symbol about four cells wide, and symbols in a row at least two cells apart."""
    if not spec.sequence:
        return (2,) * within(math.log2(min(spec.symbol) / 4.2), 1, 5)
    halvings = within(math.log2(math.sqrt(spec.spacing * spec.symbol[1]) / 4.2), 2, 5)
    return (2,) * within(math.floor(math.log2(spec.spacing / 2.2)), 1, halvings)


def glimpse_recipe(spec: TaskSpec) -> Preset:
    """For hard attention: the glance, the window, its reader, and when the policy starts to learn."""
    if spec.recipe == "search":
        return _search(spec)
    window, finest = window_for(spec), min(4.0, spec.width / 8, spec.height / 8)
    learning = {"optimiser": "muon", "rate": 5e-3, "weight_decay": 0.05}
    if spec.recipe == "text":
        return Preset(_text(spec, window, finest), learning | {"batch_size": 24})
    looking = {"glimpses": 2, "cell": max(min(spec.symbol) / 5.6, finest, 0.5), "window": window}
    reading = {"patch": 4 * within(math.sqrt(math.prod(window)) / 12, 4, 6), "tone": tone_for(spec)}
    return Preset(looking | reading, learning)


def _text(spec: TaskSpec, window: tuple[float, float], finest: float) -> dict[str, Any]:
    """One look a symbol, through a window that holds little else: a wider one would reward a miss almost as
    well. The more the lines differ, the longer a rewarded policy waits for its reader. That reader starts on
    a bag of symbols as far as the lines differ in pitch or in start: where its windows are right already, the
    bag only blurs their order."""
    varied = spec.variety[0] ** 2 if spec.variety else 0.0
    looking = {
        "glimpses": 1,
        "cell": max(min(spec.symbol) / 8, min(finest, spec.spacing / 4), 0.5),
        "window": window,
    }
    pointing = {"pitch": spec.spacing, "gaps": 32, "steps": 16}
    # While nothing can be read the rewards are noise, which can fix a policy on blank places for good.
    exploring = {
        "policy_after": 0.08 + 0.15 * varied,
        "entropy": 0.06,
        "bag": 0.5 * min(1, max(varied, (spec.drift[0] / spec.spacing) ** 2)),
    }
    layers = {"patch": 32, "reader": (16, 32, 64), "strides": (2, 2), "pools": (1, 1, 2), "features": 192}
    return looking | pointing | exploring | layers | {"dropout": 0.1, "tone": "standard"}


def _search(spec: TaskSpec) -> Preset:
    """A glance in which an object is about nine cells wide, or down to four in a vast image; a place on its
    map for every half an object; and more looks, the more places there are."""
    side, area = side_of(spec.symbol), spec.width * spec.height
    cell = power_of_two(max(side / 9, min(side / 4, math.sqrt(area / _GLANCE_CELLS))), 1, 1024)
    looking = {
        "head": "map",
        "cell": cell,
        "map_stride": power_of_two(side / 2.3 / cell, 2, 4),
        "glimpses": within(math.sqrt(area) / side / 2.5, 3, 10),
        "window": (1.8 * side, 1.8 * side),
        "inside": True,
        "policy_after": 0.2,
    }
    reading = {
        "patch": 8 * within(side / 6.4, 3, 4),
        "reader": (16, 32, 48, 64),
        "strides": (2,),
        "pools": (1, 2),
        "pooled": True,
        "dropout": 0.15,
        "tone": "colour" if spec.channels == 3 else "standard",
    }
    return Preset(looking | reading, {"batch_size": 16, "rate": 3e-3, "weight_decay": 0.05})


def _shrink_for(spec: TaskSpec) -> int:
    return power_of_two(min(spec.symbol) / 18, 1, 64) if spec.recipe == "search" else 1


def shrunken(spec: TaskSpec) -> TaskSpec:
    """What an agent that reads the whole image sees: in a search, objects of about 18 pixels."""
    by = _shrink_for(spec)
    sides = {"width": spec.width // by, "height": spec.height // by}
    return replace(spec, **sides, symbol=(spec.symbol[0] / by, spec.symbol[1] / by), pitch=spec.pitch / by)


def image_recipe(spec: TaskSpec) -> Preset:
    """For the agents that read the whole image with convolutions."""
    values = {"shrink": _shrink_for(spec), "strides": strides_for(shrunken(spec)), "tone": tone_for(spec)}
    return Preset(values, {"batch_size": 8 if spec.recipe == "search" else 16, "weight_decay": 0.05})


def line_recipe(spec: TaskSpec) -> Preset:
    """For the same agents on a text. Its symbols are brought to one size, so one network suits any."""
    sides = spec.spacing, spec.symbol[1]
    resize = [min(usual, max(side, _LEAST_SYMBOL)) / side for usual, side in zip(_SYMBOL, sides, strict=True)]
    batch = within(800 / (resize[1] * spec.height), 8, 24)  # tall scenes hold much besides their text
    view = {"resize": resize, "tone": "standard", "trim": spec.rows == 1}
    layers = {"widths": (24, 48, 64, 96, 96), "strides": (2, 2), "kernels": (5,)}
    return Preset(
        view | layers, {"optimiser": "muon", "rate": 4e-3, "batch_size": batch, "weight_decay": 0.05}
    )


def dense_scale(spec: TaskSpec) -> float:
    """The share of its size at which a backbone reads a whole photo: objects of 36 pixels, or down to 28 in a
    vast one."""
    if spec.recipe != "search":
        return 1.0
    side, area = side_of(spec.symbol), spec.width * spec.height
    return round(min(1, max(28 / side, min(36 / side, math.sqrt(_DENSE_PIXELS / area)))), 3)


def backbone_for(spec: TaskSpec) -> str:
    """One for all agents. ResNet's early stages are quick, and EfficientNet's last ones know more objects."""
    return "efficientnet_b0.ra_in1k" if spec.recipe == "object" else "resnet18.a1_in1k"


def backbone_recipe(spec: TaskSpec) -> Preset:
    """For the same agents: a backbone, down to about the stride that their own layers would reach."""
    if spec.recipe != "object":
        depth = within(math.prod(strides_for(shrunken(spec))), 4, 16)
        tone = "standard" if spec.recipe == "text" else "plain"
        values = {"strides": (), "tone": tone, "depth": depth, "widths": (64, 96), "kernels": ()}
        return Preset(values | {"resize": (1, 1), "trim": False})
    enlarge = within(4 * _BACKBONE_SIDE / math.sqrt(spec.width * spec.height), 4, 8) / 4
    depth = power_of_two(enlarge * min(spec.symbol) / 4.2, 4, 32)
    return Preset(
        {"strides": (), "tone": "plain", "depth": depth, "enlarge": enlarge, "widths": (8 * depth,)}
    )


def glimpse_backbone_recipe(spec: TaskSpec) -> Preset:
    """For hard attention: a backbone wants more pixels than our reader does, and one layer after it."""
    values = {"patch": 32, "depth": 8, "reader": (64,), "strides": (), "pools": (), "tone": "standard"}
    if spec.recipe == "search":
        values |= {"patch": 48}
    if spec.recipe == "object":
        steps = within(max(window_for(spec)) / 32, 1, 3)
        values |= {"patch": 32 * steps, "depth": 4 << steps, "reader": (32 << steps,), "tone": "plain"}
        values |= {"pooled": True, "dropout": 0.1 * steps}
    # A backbone's features tell objects apart from the first step, so only text needs Muon's start.
    return Preset(values, {"batch_size": 16, "optimiser": "muon" if spec.recipe == "text" else "adam"})
