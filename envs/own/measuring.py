"""The geometry of the user's images, from their training split: how large a symbol is, and how text runs."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...attention.geometry import middles
from ...attention.lines import line_ends
from ..scenes import Direction, Scenes, TaskSpec
from ..storage import cached
from .ink import find_ink
from .pilot import survey

_VERSION = 3  # of the measurements in the cache
_FEWEST, _MOST = 80, 2000  # images that a pilot needs, and that it gets
_MOST_VALUES, _INKED = 50_000_000, 256
_BLANK = 0.7  # the share of black pixels in a black background
_TALL = 0.35  # a pitch under this share of the ink's height may come from several rows
_FACTS = ("symbol", "pitch", "start", "drift", "rows", "leading", "variety")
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
    spec: TaskSpec, training: Scenes, symbol: tuple[float, float] | None, rows: int | None, cache: str
) -> TaskSpec:
    """`spec` with its symbol size and, for a text, its pitch, start, rows and variety filled in.

    `symbol`, in working pixels, and `rows` are the user's, if they gave them. What takes long to measure is
    kept in the cache, under a name that starts with `cache`.
    """
    sizes = torch.zeros(0, 2) if training.boxes is None else training.boxes[training.boxes[..., 2] > 0][:, 2:]
    typical = _pair(sizes.median(0).values.clamp(min=2)) if len(sizes) else None
    spec = replace(spec, symbol=symbol or typical or (spec.width, spec.height))
    if spec.sequence:
        spec = _remembered(spec, training, bool(symbol or typical), rows, cache)
    blank = not spec.native and (_some(training, 64).images == 0).float().mean().item() > _BLANK
    return replace(spec, symbol=symbol or spec.symbol, blank=blank)


def _some(training: Scenes, most: int) -> Scenes:
    """The same few each time, in no order."""
    return training.take(torch.from_numpy(np.random.RandomState(0).permutation(len(training.labels))[:most]))


def _pair(values: Tensor | Sequence[float]) -> tuple[float, float]:
    return round(float(values[0]), 1), round(float(values[1]), 1)


def _remembered(spec: TaskSpec, training: Scenes, sized: bool, rows: int | None, cache: str) -> TaskSpec:
    def fill(folder: Path) -> None:
        most = max(_FEWEST, min(_MOST, _MOST_VALUES // (spec.width * spec.height * spec.channels)))
        found = _found(spec.turned(), spec.turn_scenes(_some(training, most)), sized, rows).turned()
        (folder / "geometry.json").write_text(json.dumps({name: getattr(found, name) for name in _FACTS}))

    key = repr((_VERSION, spec, sized, rows)).encode() + training.labels.numpy().tobytes()
    kept = json.loads(
        (cached(f"{cache}-{hashlib.sha256(key).hexdigest()[:16]}", fill) / "geometry.json").read_bytes()
    )
    return replace(
        spec, **{name: tuple(fact) if isinstance(fact, list) else fact for name, fact in kept.items()}
    )


def _found(spec: TaskSpec, scenes: Scenes, sized: bool, rows: int | None) -> TaskSpec:
    """In scenes that read left to right. With `sized`, the spec has its symbol's size already.

    Boxes say where the symbols are. Without them the ink says roughly, which is enough for lines that were
    cut out round their text. In images of one size there may be more ink than text, and the text may keep a
    place and a pitch that are worth knowing exactly: a pilot finds those."""
    spoken, ink = spec.spoken(scenes.labels), find_ink(scenes.images[:_INKED])
    lengths, light = spoken[:_INKED].sum(1), float(ink.light.float().mean())
    spec = replace(spec, variety=(0.0, round(min(0.3, 2 * light, 2 - 2 * light), 2)))
    if scenes.boxes is not None:
        return _laid_out(spec, middles(scenes.boxes), spoken)
    if sized and not rows:  # as many as the ink's height holds, and the label's length needs
        fitting = torch.minimum(ink.boxes[:, 3] / spec.symbol[1], lengths * spec.symbol[0] / ink.boxes[:, 2])
        rows = max(1, round(float(fitting.quantile(0.75))))
    guess, ends = _by_ink(spec, ink.boxes, lengths, sized, rows or 1), line_ends(scenes.images).float()
    cut_out = ends.quantile(0.25) < 0.95 * ends.quantile(0.75)
    if sized or cut_out or len(spoken) < _FEWEST or lengths.max() < 2:
        return guess
    low, high = ink.boxes[:, :2].quantile(0.02, 0), (ink.boxes[:, :2] + ink.boxes[:, 2:]).quantile(0.98, 0)
    (left, top), (right, bottom) = (
        (low - 2 * guess.pitch).clamp(min=0).long(),
        (high + 2 * guess.pitch).long(),
    )
    images, surveys = scenes.images[:, :, top:bottom, left:right], []
    for count in [rows] if rows else [1, 2][: 1 + (guess.pitch < _TALL * guess.symbol[1])]:
        pitch = _by_ink(spec, ink.boxes, lengths, False, count).pitch
        surveys.append(survey(images, scenes.labels, spoken, pitch, wraps=count > 1))
    if not (best := max(filter(None, surveys), key=lambda one: one.fit, default=None)):
        return guess
    centres = best.centres + torch.stack([left, top])
    return _laid_out(replace(spec, symbol=_pair(best.symbol)), centres, spoken[: len(centres)])


def _by_ink(spec: TaskSpec, ink: Tensor, lengths: Tensor, sized: bool, rows: int) -> TaskSpec:
    """Other ink only lengthens a line, so the pitch is that of the shorter ones."""
    left, top, width, height = ink.T
    pitches, leading = width / (lengths / rows).ceil(), height / rows
    pitch = max(2.0, float(pitches.quantile(0.3)))
    if not sized:
        spec = replace(spec, symbol=_pair((pitch, max(2.0, float(leading.median())))))
    starts = torch.stack([left + pitches / 2, top + leading / 2], 1)
    spec = replace(spec, rows=rows, leading=round(float(leading.median()), 1) if rows > 1 else 0.0)
    return _spread(spec, pitch, pitches, starts)


def _laid_out(spec: TaskSpec, centres: Tensor, spoken: Tensor) -> TaskSpec:
    """With what the symbols' `centres` `(images, slots, 2)` say."""
    across, down = centres.diff(dim=1).unbind(2)
    breaks = spoken[:, 1:] & (down > spec.symbol[1] / 2) & (across < spec.symbol[0] / 2)
    steps = across.where(spoken[:, 1:] & ~breaks, torch.nan)
    pitches = steps.nanmean(1).nan_to_num(spec.symbol[0])
    if (rows := 1 + int(breaks.sum(1).float().quantile(0.8))) > 1:
        spec = replace(spec, rows=rows, leading=round(float(down[breaks].median()), 1))
    return _spread(
        spec, max(1.0, float(steps.nanmedian().nan_to_num(spec.symbol[0]))), pitches, centres[:, 0]
    )


def _spread(spec: TaskSpec, pitch: float, pitches: Tensor, starts: Tensor) -> TaskSpec:
    """With how each line's pitch and first centre vary."""
    assert spec.variety
    start, (low, high) = starts.median(0).values, starts.quantile(torch.tensor([0.025, 0.975]), 0)
    drift = torch.maximum(start - low, high - start) / 2  # 95% of starts are within two of these
    narrow, wide = pitches.clamp(min=1).log().quantile(torch.tensor([0.25, 0.75])).tolist()
    shape = min(1.0, 0.05 + 3 * (wide - narrow) + spec.variety[1])
    variety = round(shape, 2), spec.variety[1]
    return replace(spec, pitch=round(pitch, 1), start=_pair(start), drift=_pair(drift), variety=variety)


def describe_geometry(spec: TaskSpec) -> list[str]:
    """Lines for the summary, in working pixels."""
    taught = ["To have the boxes teach hard attention where to look, --set agent.rule=boxes."] * spec.boxes
    size = f"{spec.symbol[0]:.0f}x{spec.symbol[1]:.0f}"
    if not spec.sequence:
        whole = spec.symbol == (spec.width, spec.height)
        said = "The object is taken to fill the image" if whole else f"An object is about {size} pixels"
        return [f"{said} (--set task.symbol=WxH changes it).", *taught]
    way = _WAYS[spec.direction] + (f" in {spec.rows} rows" if spec.rows > 1 else "")
    start = ""
    if spec.start:
        (x, y), (across, down) = spec.start, spec.drift
        start = f", starting at x={x:.0f}±{across:.0f}, y={y:.0f}±{down:.0f}"
    return [
        f"Symbols are about {size} pixels at a pitch of {spec.spacing:.0f}, {way}{start} "
        "(task.symbol, task.direction and task.rows override).",
        *taught,
    ]
