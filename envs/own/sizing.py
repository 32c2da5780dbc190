"""Chooses the working size, and how images are fitted to it, from a sample of the files."""

import heapq
import zlib
from collections.abc import Sequence

import numpy as np

from ..scenes import Direction, TaskSpec, side_of
from .decoding import headers
from .examples import Example
from .preparing import Preparation
from .settings import MAX_NATIVE_SIDE, MAX_SIDE, OwnSettings

_SAMPLE = 101
_WORKING_PIXELS = 160 * 160
_NATIVE_PIXELS = 256 * 256
_LINE, _LEAST_LINE, _LETTER = 32, 16, 20  # heights that are legible
_OBJECT, _LEAST_OBJECT = 36, 24
_ROUGH = 0.75  # of a size that the user gave, so that an object of half that size still has 24 pixels

Sizes = np.ndarray
"""`(images, 2)`: widths and heights."""


def sample_of(examples: Sequence[Example], names: Sequence[str], text: bool) -> list[Example]:
    """Some examples, whatever their order. The longest texts and some that have boxes are among them."""
    lots = [zlib.crc32(name.encode(errors="replace")) for name in names]
    rows = heapq.nsmallest(_SAMPLE, range(len(examples)), lots.__getitem__)
    if text:
        rows += heapq.nlargest(5, range(len(examples)), lambda row: (len(examples[row].label), lots[row]))
    boxed = (row for row, example in enumerate(examples) if example.boxes is not None and len(example.boxes))
    rows += heapq.nsmallest(_SAMPLE // 2, boxed, lots.__getitem__)
    return [examples[row] for row in dict.fromkeys(rows)]


def choose(
    sample: Sequence[Example], text: bool, direction: Direction, settings: OwnSettings
) -> tuple[TaskSpec, Preparation]:
    """The frame, which is a spec that holds only what pixels depend on, and the way into it."""
    sample, sizes = _measured(sample)
    aspects = sizes[:, 0] / sizes[:, 1]
    objects = _objects(sample, sizes, settings)
    preparation, large = Preparation(fit="line" if text else "pad"), None
    if text:
        size = _line_size(sample, sizes, objects, direction)
    else:
        large = _size_for_objects(sizes, objects, settings)
        size = large[0] if large else _usual_size(sizes)
    if settings.size:
        size = np.array(settings.size)
        if aspects.max() < 1.25 * aspects.min():  # of one shape, so the user's is meant to replace it
            preparation = preparation.model_copy(update={"fit": "stretch"})
    elif large and (sizes != sizes[0]).any():
        preparation = Preparation(fit="pad", zoom=large[1])
    native = bool(large and size.prod() > _NATIVE_PIXELS)
    width, height = size.round().clip(8, MAX_NATIVE_SIDE if native else MAX_SIDE).astype(int).tolist()
    return TaskSpec(width, height, 3, (), (1, 1), direction=direction, native=native), preparation


def room_for_lines(sample: Sequence[Example], spec: TaskSpec) -> tuple[int, int]:
    """The working size of `spec`, lengthened until it holds these lines at the same scale."""
    sample, sizes = _measured(sample)
    turn = -1 if spec.direction == "ttb" else 1
    length, height = (spec.width, spec.height)[::turn]
    needed = min(MAX_SIDE, round(height * _longest_aspect(sample, sizes[:, ::turn])))
    return (height, max(length, needed)) if spec.direction == "ttb" else (max(length, needed), height)


def _measured(sample: Sequence[Example]) -> tuple[list[Example], Sizes]:
    """Those that can be read, and their sizes. Decoding names the others."""
    found = zip(sample, headers([example.source for example in sample]), strict=True)
    read = [(example, header.size) for example, header in found if header] or [(sample[0], (8, 8))]
    return [example for example, _ in read], np.array([size for _, size in read], float)


def _objects(sample: Sequence[Example], sizes: Sizes, settings: OwnSettings) -> np.ndarray:
    """`(objects, 4)`: the width and height of each known object, and then those of its file."""
    rows = [np.empty((0, 4))]
    for example, size in zip(sample, sizes, strict=True):
        if settings.symbol:
            rows.append(np.array([[*settings.symbol, *size]]))
        elif example.boxes is not None:
            sides = example.boxes[:, 2:] * (size if example.shares else 1)
            rows.append(np.hstack([sides.round(2).clip(1), np.tile(size, (len(sides), 1))]))
    return np.concatenate(rows)


def _usual_size(sizes: Sizes) -> np.ndarray:
    size = np.median(sizes, 0)
    return size * min(1, (_WORKING_PIXELS / size.prod()) ** 0.5)


def _longest_aspect(sample: Sequence[Example], sizes: Sizes) -> float:
    """That of the longest line, unless it is a stray, far longer than the rest and than the longest text."""
    aspects, lengths = sizes[:, 0] / sizes[:, 1], np.array([len(example.label) for example in sample])
    usual = max(np.quantile(aspects, 0.95), np.median(aspects[lengths == lengths.max()]))
    return aspects[aspects <= 1.5 * usual].max()


def _line_size(sample: Sequence[Example], sizes: Sizes, symbols: np.ndarray, direction: str) -> np.ndarray:
    turn = -1 if direction == "ttb" else 1
    sizes = sizes[:, ::turn]
    aspect = _longest_aspect(sample, sizes)
    height = max(_LINE, (_WORKING_PIXELS / aspect) ** 0.5)
    if len(symbols):
        shares = (symbols[:, :2] / symbols[:, 2:])[:, ::turn]
        height = max(height, _LETTER / np.median(shares[:, 1]))
    height = round(min(height, np.median(sizes[:, 1]), max(MAX_SIDE / aspect, _LEAST_LINE), MAX_SIDE))
    return np.array([max(8, height) * aspect, height])[::turn]


def _size_for_objects(
    sizes: Sizes, objects: np.ndarray, settings: OwnSettings
) -> tuple[np.ndarray, float] | None:
    """The size that keeps the objects readable, and the largest scale for a photo. None if the usual
    size does."""
    if not len(objects):
        return None
    sides = np.array([side_of(size) for size in objects[:, :2]]) * (_ROUGH if settings.symbol else 1)
    share, usual = np.median(sides / objects[:, 2:].max(1)), _usual_size(sizes)
    if share * usual.max() >= _LEAST_OBJECT or (usual == np.median(sizes, 0)).all():
        return None
    cover = np.quantile(sizes, 0.97, axis=0, method="higher")
    # A symbol has one size in every file. Boxes may instead grow with their photos.
    scale = _OBJECT / (sides[0] if settings.symbol else share * cover.max())
    scale = min(1 if scale > 0.8 else scale, MAX_NATIVE_SIDE / cover.max())  # a slight shrinking only blurs
    return cover * scale, float(scale) if settings.symbol else 1.0
