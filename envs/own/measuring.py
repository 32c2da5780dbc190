"""The geometry of the user's images, from their training split: how large a symbol is, and how text runs."""

import hashlib
import json
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...attention.geometry import middles
from ..scenes import Direction, Scenes, TaskSpec
from ..storage import cached
from ..usage.console import notice
from .pilot import survey

_VERSION = 1  # of the measurements in the cache
_FEWEST, _MOST = 80, 4000  # images that a pilot needs, and that it gets
_MOST_VALUES = 150_000_000
_BLANK = 0.7  # the share of black pixels in a blank ground
_TALL = 0.35  # a pitch under this share of the ink's height may come from several rows
_FACTS = ("symbol", "pitch", "start", "drift", "rows")
_WAYS = {"ltr": "left to right", "rtl": "right to left", "ttb": "top to bottom"}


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
    cache: str,
) -> TaskSpec:
    """`spec` with its symbol size, pitch, direction, start and ground filled in.

    `symbol`, in working pixels, and `direction` are the user's, if they gave them. What takes long to
    measure is kept in the cache, under a name that starts with `cache`.
    """
    spec = replace(spec, direction=(direction or "ltr") if spec.sequence else "ltr")
    if training.boxes is not None and (sizes := training.boxes[training.boxes[..., 2] > 0][:, 2:]).numel():
        spec = replace(spec, symbol=_pair(sizes.median(0).values.clamp(min=2)))
        if spec.sequence:
            centres = middles(spec.turn_boxes(training.boxes))
            spec = _laid_out(spec.turned(), centres, spec.spoken(training.labels)).turned()
    elif spec.sequence:
        spec = _remembered(spec, training, cache)
    else:
        spec = replace(spec, symbol=(spec.width, spec.height))
    if symbol and spec.sequence and spec.start is None:  # nothing was found, so its pitch is the best guess
        spec = replace(spec, pitch=symbol[spec.direction == "ttb"])
    blank = not spec.native and (_some(training, 64).images == 0).float().mean().item() > _BLANK
    return replace(spec, symbol=symbol or spec.symbol, blank=blank)


def _some(training: Scenes, most: int) -> Scenes:
    """The same few each time, in no order."""
    return training.take(torch.from_numpy(np.random.RandomState(0).permutation(len(training.labels))[:most]))


def _pair(values: Tensor | Sequence[float]) -> tuple[float, float]:
    return round(float(values[0]), 1), round(float(values[1]), 1)


def _laid_out(spec: TaskSpec, centres: Tensor, spoken: Tensor) -> TaskSpec:
    """`spec`, which reads left to right, with what the symbols' `centres` `(images, slots, 2)` say."""
    across, down = centres.diff(dim=1).unbind(2)
    follows = spoken[:, 1:]
    breaks = follows & (down > spec.symbol[1] / 2) & (across < spec.symbol[0] / 2)
    steps, start = across[follows & ~breaks], centres[:, 0].median(0).values
    low, high = centres[:, 0].quantile(torch.tensor([0.025, 0.975]), 0)
    return replace(
        spec,
        pitch=round(max(1.0, float(steps.median())), 1) if len(steps) else spec.symbol[0],
        start=_pair(start),
        drift=_pair(torch.maximum(start - low, high - start) / 2),  # 95% of starts are within two of these
        rows=1 + int(breaks.sum(1).float().quantile(0.8)),
    )


def _remembered(spec: TaskSpec, training: Scenes, cache: str) -> TaskSpec:
    def fill(folder: Path) -> None:
        most = min(_MOST, _MOST_VALUES // (spec.width * spec.height * spec.channels))
        found = _found(spec.turned(), spec.turn_scenes(_some(training, most))).turned()
        (folder / "geometry.json").write_text(json.dumps({name: getattr(found, name) for name in _FACTS}))

    key = hashlib.sha256(repr((_VERSION, spec)).encode() + training.labels.numpy().tobytes()).hexdigest()
    kept = json.loads((cached(f"{cache}-{key[:16]}", fill) / "geometry.json").read_bytes())
    return replace(
        spec, **{name: tuple(fact) if isinstance(fact, list) else fact for name, fact in kept.items()}
    )


def _found(spec: TaskSpec, scenes: Scenes) -> TaskSpec:
    """From labels alone, in scenes that read left to right. Without a `start`, the rest is only a guess."""
    spoken, (width, height) = spec.spoken(scenes.labels), _varied_extent(scenes.images[:256])
    longest = float(spoken.sum(1).float().quantile(0.9))
    pitch = max(2.0, width / longest)
    guess = replace(
        spec, symbol=_pair((pitch, max(2.0, min(0.8 * height, 2 * pitch)))), pitch=round(pitch, 1)
    )
    if len(spoken) < _FEWEST or longest < 2:
        return guess
    notice("Measuring the text from its labels, once...")
    surveys = [survey(scenes.images, scenes.labels, spoken, pitch, wraps=False)]
    if pitch < _TALL * height:
        surveys.append(
            survey(scenes.images, scenes.labels, spoken, width / math.ceil(longest / 2), wraps=True)
        )
    if not (best := max(filter(None, surveys), key=lambda one: one.fit, default=None)):
        return guess
    return _laid_out(replace(spec, symbol=_pair(best.symbol)), best.centres, spoken[: len(best.centres)])


def _varied_extent(images: Tensor) -> tuple[float, float]:
    """The width and height of the part that differs from image to image, the ground's shade aside."""
    pixels = images.float().mean(1, keepdim=True)
    pixels = (pixels - pixels.flatten(1).median(1).values[:, None, None, None]).abs()
    varied = F.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False).std(0, correction=0)[0]

    def extent(profile: Tensor) -> float:
        return float((profile >= 0.3 * profile.max()).sum())

    return extent(varied.amax(0)), extent(varied.amax(1))


def describe_geometry(spec: TaskSpec) -> list[str]:
    """Lines for the summary, in working pixels."""
    taught = ["To have the boxes teach hard attention where to look, --set agent.rule=boxes."] * spec.boxes
    size = f"{spec.symbol[0]:.0f}x{spec.symbol[1]:.0f}"
    if not spec.sequence:
        whole = spec.symbol == (spec.width, spec.height)
        said = "The object is taken to fill the image" if whole else f"An object is about {size} pixels"
        return [f"{said} (--set task.symbol=WxH changes it).", *taught]
    way = _WAYS[spec.direction] + (f" in {spec.rows} rows" if spec.rows > 1 else "")
    if spec.start is None:
        lines = [
            f"The symbols could not be found from the labels. They are guessed to be {size} pixels, at a "
            f"pitch of {spec.pitch:.0f}, {way}: --set task.symbol=WxH and task.direction correct that."
        ]
    else:
        lines = [
            f"Measured: symbols of about {size} pixels at a pitch of {spec.pitch:.0f}, {way}, starting at "
            f"x={spec.start[0]:.0f}±{spec.drift[0]:.0f}, y={spec.start[1]:.0f}±{spec.drift[1]:.0f} "
            "(task.symbol and task.direction override)."
        ]
    return lines + taught
