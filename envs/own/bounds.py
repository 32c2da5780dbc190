"""The sizes and values that a run met in training, and what becomes of a new image that lies past them.

A longer line gets a longer scene. An image that the run is known to misread is refused, and one that is
merely prepared unlike the training images gets a note.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..quiet import quietly
from ..scenes import TaskSpec
from ..usage.errors import UsageError
from . import depth
from .preparing import Preparation, Prepared
from .settings import MAX_SIDE

Size = tuple[int, int]

_SLACK = 1.5  # by this factor, an image may be scaled more or less than the training images were
_BOX_SLACK = 4  # boxes may have grown with their photos, whereas `task.symbol` is one size for all files
_SMALL = 1 / 8  # of a scene's area: such an object is searched for, and does not fill the view
_RUNG = 1.125  # longer scenes grow by this factor, so that few agents are built for them
_STRETCH = 1.1  # a change of shape up to this factor is none
_CLIPPED, _TOO_DEEP, _FAINT = 0.02, 0.25, 1 / 8  # as shares of the range from black to white


class Limits(Preparation):
    """A preparation with what it refuses, as the exported file holds it."""

    shrinks: tuple[float, float] | None = None
    """The least and the most by which an image may be shrunk, if that is known to matter."""
    longest: float | None = None
    """The longest line that fits the scene, as its length divided by its height."""
    line_height: int | None = None
    """If given, only an image of just this height is known to be a line, and others are stretched."""


class Verdict(NamedTuple):
    spec: TaskSpec
    """The run's own, or one with a longer scene."""
    notes: list[str]
    refusal: str | None


class Bounds:
    def __init__(
        self,
        spec: TaskSpec,
        preparation: Preparation,
        sizes: np.ndarray | None = None,
        symbol: tuple[float, float] | None = None,
        grows: bool = True,
    ) -> None:
        """`sizes` `(images, 2)` are those of the training files, if they are known, and `symbol` is the
        user's `task.symbol`. `grows` is whether the agent can give longer answers than it was trained to."""
        self.spec, self.preparation = spec, preparation
        self._turn = -1 if spec.direction == "ttb" else 1
        self._length, self._height = (spec.width, spec.height)[:: self._turn]
        known = sizes is not None
        if sizes is None:  # the files were the scenes, or were scaled to them as their symbol was
            across, down = np.divide(symbol or spec.symbol, spec.symbol)
            sizes = np.array([[spec.width * across, spec.height * down]])
        distinct, rows = np.unique(sizes, axis=0, return_inverse=True)
        shrinks = np.array([self._shrink(tuple(size)) for size in distinct.tolist()])[rows.ravel()]
        self._shrinks = tuple(np.quantile(shrinks, [0.01, 0.99], method="nearest").tolist())
        aspects = np.divide(*sizes.T[:: self._turn])
        self._aspects = float(aspects.min()), float(aspects.max())

        limits: dict[str, Any] = {}
        searched = spec.boxes and math.prod(spec.symbol) <= _SMALL * spec.width * spec.height
        if not spec.sequence and (symbol or searched):
            slack = _SLACK if symbol else _BOX_SLACK
            limits["shrinks"] = self._shrinks[0] / slack, self._shrinks[1] * slack
        full = self._length / self._height if preparation.fit == "line" else float(np.median(aspects))
        if spec.sequence and preparation.levels != "type":  # format 1 stretched lines of any length
            # A line may be squeezed by half a symbol, or as far as any but a stray one was in training.
            squeezed = aspects[aspects <= _SLACK * full].max(initial=0)
            limits["longest"] = float(max(squeezed, full * (1 + 0.5 / spec.max_length)))
            limits["line_height"] = None if known or preparation.fit == "line" else self._height
        self.limits = Limits(**dict(preparation), **limits)
        self._grows = grows and _beyond(full, (self._length / self._height,) * 2) <= _STRETCH

    def admit(self, source: Any, strict: bool = True) -> tuple[Prepared, Verdict]:
        """A path, PIL image, array or tensor as a scene. Unless `strict`, a refusal is only reported."""
        notes: list[str] = []
        with quietly():
            picture = self.preparation.open(source, notes)
            if isinstance(picture, np.ndarray):
                size, levels = (picture.shape[1], picture.shape[0]), self.preparation.levels_for(picture)
                verdict = self.judge(size, depth.extremes(picture)[2:], levels)
            else:
                verdict = self.judge(picture.size)
            if strict and verdict.refusal:
                raise UsageError(verdict.refusal)
            image = self.preparation.visible(picture, notes)
        prepared = self.limits_in(verdict.spec).fitted(image, verdict.spec)
        return prepared, verdict._replace(notes=notes + verdict.notes)

    def limits_in(self, spec: TaskSpec) -> Limits:
        """For the run's scene, or for a longer one."""
        if (spec.width, spec.height) == (self.spec.width, self.spec.height):
            return self.limits
        longest = (spec.width, spec.height)[:: self._turn][0] / self._height
        return self.limits.model_copy(update={"fit": "line", "longest": longest, "line_height": None})

    def judge(
        self, size: Size, values: tuple[float, float] | None = None, levels: depth.Levels | None = None
    ) -> Verdict:
        """Of a deep image, `values` are the least and the greatest, and `levels` become black and white."""
        by_size = self._judge_line(size) if self.spec.sequence else self._judge_scale(size)
        by_depth = self._judge_depth(values, levels)
        return Verdict(by_size.spec, by_size.notes + by_depth.notes, by_size.refusal or by_depth.refusal)

    def _shrink(self, size: Size) -> float:
        width, height = self.preparation.place(size, self.spec)[2:]
        return max(size[0] / width, size[1] / height)

    def _judge_scale(self, size: Size) -> Verdict:
        shrink, refusal = self._shrink(size), None
        if (times := _beyond(shrink, self._shrinks)) <= _SLACK:
            return Verdict(self.spec, [], None)
        large = shrink > self._shrinks[1]
        if self.limits.shrinks and _beyond(shrink, self.limits.shrinks) > 1:
            usual = self._shrinks[1] if large else self._shrinks[0]
            wanted = f"{round(usual * self.spec.width)}x{round(usual * self.spec.height)}"
            refusal = (
                f"at {size[0]}x{size[1]}, its objects would be {times:.1f} times "
                f"{'smaller' if large else 'larger'} than in training. "
                f"{'Cut it into tiles of' if large else 'Pad it to'} {wanted}, or resize it to that if it "
                "shows as much as a training image does"
            )
        note = (
            f"Images far {'larger' if large else 'smaller'} than those of training are resized to the scene, "
            "which is right only if they show as much as a training image does"
        )
        return Verdict(self.spec, [note], refusal)

    def _judge_line(self, size: Size) -> Verdict:
        length, height = size[:: self._turn]
        aspect, longest = length / height, self.limits.longest
        if not longest or aspect <= longest or self.limits.line_height not in (None, height):
            odd = self.preparation.fit == "stretch" and _beyond(aspect, self._aspects) > _STRETCH
            note = "Images of another shape than those of training are stretched to the scene"
            return Verdict(self.spec, [note] if odd else [], None)
        needed, room = math.ceil(aspect * self._height), max(MAX_SIDE, self._length)
        if not self._grows or needed > room:
            most = room / self._height if self._grows else longest
            refusal = (
                f"this line is {length:,} pixels long, and at its height this run reads at most "
                f"{math.floor(most * height):,}. Split it{'' if self._grows else ', or train on such lines'}"
            )
            return Verdict(self.spec, [], refusal)
        rung = max(1, math.ceil(math.log(needed / self._length, _RUNG)))
        return Verdict(self.lengthened(min(room, math.ceil(self._length * _RUNG**rung))), [], None)

    def lengthened(self, length: int) -> TaskSpec:
        """The run's spec with a scene of this length, and room for the symbols that may then fit."""
        spec, (width, height) = self.spec, (length, self._height)[:: self._turn]
        start = spec.start
        if start and spec.direction == "rtl":  # such text keeps its distance from the right edge
            start = (start[0] + width - spec.width, start[1])
        symbols = math.ceil(_SLACK * spec.max_length * length / self._length)
        return replace(spec, width=width, height=height, start=start, max_length=symbols)

    def _judge_depth(self, values: tuple[float, float] | None, levels: depth.Levels | None) -> Verdict:
        trained, plain = self.preparation.levels, ((0, 1), (0, 255))
        notes, refusal = [], None
        if values is None or levels is None:
            if isinstance(trained, tuple) and trained not in plain:
                notes.append("Images of 8 bits are taken as they are, though training had deeper ones")
        elif levels != trained:
            if trained != "type" and levels not in plain:
                notes.append("Deep images are scaled by their own range, as training had none like them")
        else:
            (low, high), (black, white) = values, levels
            past, span = max(high - white, black - low) / (white - black), f"{black:g} to {white:g}"
            if past > _TOO_DEEP or (0 <= low < high <= 1 and white >= 255):
                refusal = (
                    f"its values run from {low:g} to {high:g}, and the run was trained on {span}. "
                    "Scale it to that range, or train on images like it"
                )
            elif past > _CLIPPED:
                notes.append(f"Values past the training range of {span} are clipped")
            elif high - low < _FAINT * (white - black):
                notes.append(f"Images that use little of the training range of {span} come out faint")
        return Verdict(self.spec, notes, refusal)


def _beyond(value: float, span: tuple[float, ...]) -> float:
    """The factor by which `value` lies outside `span`, which is at most 1 inside it."""
    return max(value / span[1], span[0] / value)
