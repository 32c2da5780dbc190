"""Boxes of every convention as left, top, width and height, and those that only pose as that."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...usage.errors import UsageError
from ..examples import Example, LabelSettings, listed
from .sheets import Box, Row

_ORDER = {"xywh": "x y w h", "xyxy": "left top right bottom", "cxcywh": "centre-x centre-y w h"}
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))")  # 1,234 may be a thousand
_SLACK = 0.02  # of the image, by which a box may pass its edge unremarked


def convention(settings: LabelSettings, declared: str = "xywh") -> str:
    """The order of a box's numbers: as the user says, or else as the file does."""
    return {"auto": declared, "ignore": declared, "yolo": "cxcywh"}.get(
        settings.box_format, settings.box_format
    )


def number(value: Any) -> float:
    if isinstance(value, str) and "," in value and _DECIMAL_COMMA.fullmatch(value):
        value = value.replace(",", ".")
    return float(value)


def to_box(values: Sequence[Any], order: str, flat: bool = False) -> tuple[Box, ...]:
    """One box, or none for the zeros that stand for none. With `flat`, a box of no area is none too."""
    try:
        x, y, width, height = map(number, values)
    except (ValueError, TypeError):
        x = y = width = height = math.nan
    if x == y == width == height and x in (0, -1):
        return ()
    if order == "xyxy":
        width, height = width - x, height - y
    elif order == "cxcywh":
        x, y = x - width / 2, y - height / 2
    if flat and min(width, height) == 0:
        return ()
    if not (width > 0 and height > 0 and abs(x) + abs(y) + width + height < 1e9):
        raise ValueError(
            f"the boxes must be `{_ORDER[order]}` and have an area, not `{' '.join(map(str, values))[:80]}`"
        )
    return ((x, y, width, height),)


def boxes_in(cell: str, order: str) -> tuple[Box, ...]:
    """`1 2 3 4|5 6 7 8`, or `[[1, 2, 3, 4], [5, 6, 7, 8]]`."""
    parts = (re.findall(r"[^\s,\[\]()]+", part) for part in re.split(r"[|;\])]", cell))
    return tuple(box for values in parts if values for box in to_box(values, order))


def are_shares(rows: Iterable[Row]) -> bool:
    """Whether no box reaches much past the first pixel, so that the image's side must be 1."""
    return all(max(x + width, y + height) < 1.5 for row in rows for x, y, width, height in row.boxes)


def as_declared(examples: Sequence[Example], settings: LabelSettings) -> list[Example]:
    """Examples made in Python, with their boxes read as `task.box_format` says."""
    if settings.box_format == "auto" or examples[0].boxes is None:
        return list(examples)
    if settings.box_format == "ignore":
        return [example._replace(boxes=None) for example in examples]
    order, given = convention(settings), (np.asarray(example.boxes).tolist() for example in examples)
    try:
        rows = [Row("", "", tuple(box for one in boxes for box in to_box(one, order))) for boxes in given]
    except ValueError as error:
        raise UsageError(str(error)) from None
    shares = are_shares(rows)
    return [
        example._replace(boxes=np.array(row.boxes, np.float32).reshape(-1, 4), shares=shares)
        for example, row in zip(examples, rows, strict=True)
    ]


def check_boxes(examples: Sequence[Example], sizes: np.ndarray, settings: LabelSettings) -> None:
    """Refuses boxes that do not describe these images. `sizes` are the upright files' widths and heights."""
    owners = np.repeat(np.arange(len(examples)), [0 if e.boxes is None else len(e.boxes) for e in examples])
    if not len(owners):
        return
    for example, size in zip(examples, sizes.tolist(), strict=True):
        if example.size and example.size != tuple(size) and not example.shares:
            raise UsageError(
                f"the boxes of {example.source} are for {example.size[0]}x{example.size[1]} pixels, but "
                f"upright it has {size[0]}x{size[1]}: export them again, or --set task.box_format=ignore"
            )
    if settings.box_format == "xywh":
        return
    boxes = np.concatenate([example.boxes for example in examples if example.boxes is not None])
    real = boxes.any(1)  # zeros are padding
    if not real.any():
        return
    boxes, owners = boxes[real], owners[real]
    shares = np.array([example.shares for example in examples])[owners]
    if not shares.any() and (boxes[:, 2:] <= 1).all():
        raise UsageError(
            "the boxes are all smaller than a pixel, so they are shares of the image: say how they are "
            "written, with --set task.box_format=yolo (centre and size), xyxy (corners) or xywh"
        )
    boxes = boxes / np.where(shares[:, None], 1, np.tile(sizes[owners], 2))
    if settings.box_format == "auto" and not shares.any() and (posing := _posing(boxes)):
        raise UsageError(
            f"the boxes look like `{_ORDER[posing]}`, not `x y w h`: say which, with "
            f"--set task.box_format={posing} or --set task.box_format=xywh"
        )
    inside = (((boxes[:, :2] + boxes[:, 2:]).clip(0, 1) - boxes[:, :2].clip(0, 1)) / boxes[:, 2:]).prod(1)
    outside = inside <= (0.7 if np.median(inside) <= 0.7 else 0)  # a few may be cut by the edge
    if outside.any():
        names = [examples[owner].source for owner in np.unique(owners[outside])]
        raise UsageError(
            f"boxes lie outside {listed(names, 3)}: give them in the pixels of the upright files, or name "
            "their convention with --set task.box_format=xyxy, cxcywh or ignore"
        )


def _posing(boxes: np.ndarray) -> str | None:
    """The convention that explains `boxes`, which are shares of their images, better than `x y w h` does."""
    first, second = boxes[:, :2], boxes[:, 2:]
    spilling = (first + second > 1 + _SLACK).any(1).mean() > 0.05
    if (second > first).all() and (second <= 1 + _SLACK).mean() > 0.95:
        # A right edge moves with the left one, and a width does not.
        in_step = len(boxes) >= 10 and ((second - first).std(0) < 0.5 * second.std(0)).any()
        if spilling or in_step:
            return "xyxy"
    if (
        spilling
        and len(boxes) >= 10
        and (np.abs(first - 0.5) + second / 2 <= 0.5 + _SLACK).all(1).mean() > 0.99
    ):
        return "cxcywh"
    return None
