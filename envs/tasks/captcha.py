"""A reconstruction of the CAPTCHAs of Baeenh (2020, section 5.1), whose modified library is unpublished.

Characters in the `captcha` library's font, each in its own colour and turned by up to 30°, touch
side by side on a canvas as wide as they need. That is resized to 200×64, and gets 250 dots in two
colours and an arc. A box is the ink of its character. Past six characters the image widens at
the pitch that six have, and shorter labels leave its right end empty.
"""

import string
from functools import cache
from itertools import accumulate
from typing import Annotated, Self

import numpy as np
from captcha.image import DEFAULT_FONTS
from PIL import Image, ImageDraw, ImageFont
from pydantic import Field, model_validator

from ...attention.compiling import kernel
from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import Item, cached_scenes
from ..task import Task
from .tuning import evenly_set

ALPHABET = tuple(string.ascii_lowercase + string.ascii_uppercase + string.digits)
_SCENES = {"train": 40_000, "val": 15_000, "test": 15_000}
_WIDTH, _HEIGHT, _FITS = 200, 64, 6
_CANVAS_HEIGHT, _LEFT, _MARGINS = 85, 12, 35  # before the resize
_GLYPH = np.array([(0, -30, 8), (len(ALPHABET), 31, 21)])  # ranges of symbol, degrees and top
_ARC = np.array([(8, 15, -8, 27, 0, 180), (13, 27, 1, 46, 21, 201)])  # of its box and two angles


class Captcha(Task):
    class Settings(Task.Settings):
        min_length: Annotated[int, Field(ge=1)] = 4
        """The fewest characters in a scene."""
        max_length: Annotated[int, Field(ge=2, le=32)] = 6
        """The most. Past six, the image widens."""
        scenes: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
        """Scenes in each split, in place of 40,000 / 15,000 / 15,000."""

        @model_validator(mode="after")
        def _ordered(self) -> Self:
            if self.min_length > self.max_length:
                raise ValueError(f"task.min_length is above task.max_length ({self.max_length}): set both")
            return self

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        width = _width(settings.max_length)
        self.spec = TaskSpec(
            width,
            _HEIGHT,
            3,
            ALPHABET,
            (33, 35),
            settings.max_length,
            33,
            boxes=True,
            start=(27.5, 29),
            drift=(4.6, 3.6),
        )
        self.tuned = evenly_set(self.spec)

    def load(self, split: SplitName) -> Scenes:
        count, low, high = (
            self.settings.scenes or _SCENES[split],
            self.settings.min_length,
            self.spec.max_length,
        )
        random = np.random.RandomState([list(_SCENES).index(split), low, high])  # its stream never changes
        return cached_scenes(
            f"captcha-v{self.version}-{low}to{high}-{split}-{count}",
            self.spec,
            lambda: (count, (_draw(random, low, high) for _ in range(count))),
        )


def _width(length: int) -> int:
    return round(_WIDTH * max(length, _FITS) / _FITS)


def _array(mask: Image.Image) -> np.ndarray:
    return np.frombuffer(mask.tobytes(), np.uint8).reshape(mask.height, -1)  # quicker than np.asarray


@cache
def _upright(symbol: int) -> Image.Image:
    mask, font = Image.new("L", (112, 112)), ImageFont.truetype(DEFAULT_FONTS[0], 64)
    ImageDraw.Draw(mask).text((56, 56), ALPHABET[symbol], 255, font, anchor="mm")
    return mask


@cache  # about 100 MB once full
def _resized(symbol: int, degrees: int, width: int) -> np.ndarray:
    glyph = _glyph(symbol, degrees)
    size = width, round(glyph.height * _HEIGHT / _CANVAS_HEIGHT)
    return _array(glyph.resize(size, Image.Resampling.BILINEAR))


@cache
def _glyph(symbol: int, degrees: int) -> Image.Image:
    mask = _upright(symbol).rotate(degrees, Image.Resampling.BILINEAR)
    return mask.crop(mask.getbbox())


def _draw(random: np.random.RandomState, shortest: int, longest: int) -> Item:
    length, width = random.randint(shortest, longest + 1), _width(longest)
    symbols, turns, tops = random.randint(_GLYPH[0], _GLYPH[1], (length, 3)).T.tolist()
    colours = random.randint(10, 201, (length + 3, 3))
    glyphs = list(map(_glyph, symbols, turns))

    # Resizing each glyph into its place gives the resized canvas for a fraction of the work.
    edges = list(accumulate((glyph.width for glyph in glyphs), initial=_LEFT))
    target, canvas = _width(length), edges[-1] - _LEFT + _MARGINS
    edges = [round(edge * target / canvas) for edge in edges]
    planes, boxes = np.full((3, _HEIGHT, width), 255, np.uint8), []
    for place, glyph in enumerate(glyphs):
        top = round(min(tops[place], _CANVAS_HEIGHT - glyph.height) * _HEIGHT / _CANVAS_HEIGHT)
        mask = _resized(symbols[place], turns[place], edges[place + 1] - edges[place])
        _paint(planes, mask, edges[place], top, colours[place])
        boxes.append((edges[place], top, mask.shape[1], mask.shape[0]))

    x0, y0, x1, y1, start, end = random.randint(_ARC[0], _ARC[1]).tolist()
    arc = Image.new("L", (width, _HEIGHT))
    ImageDraw.Draw(arc).arc((x0, y0, width + x1, y1), start, end, 255)
    _paint(planes, _array(arc), 0, 0, colours[-1])
    _dot(planes, random.randint(0, (_HEIGHT - 1) * width - 1, (2, 125 * width // _WIDTH)), colours[-3:-1])
    return planes.transpose(1, 2, 0), symbols, np.array(boxes)


@kernel()
def _paint(planes: np.ndarray, mask: np.ndarray, left: int, top: int, colour: np.ndarray) -> None:
    """Blends a colour in through a mask. Pillow's calls would cost more than all the rest of a scene."""
    for y in range(min(mask.shape[0], planes.shape[1] - top)):
        for x in range(mask.shape[1]):
            cover = np.int64(mask[y, x])
            if cover > 0:
                for band in range(3):
                    mixed = planes[band, top + y, left + x] * (255 - cover) + colour[band] * cover
                    planes[band, top + y, left + x] = (mixed + 127) // 255


@kernel()
def _dot(planes: np.ndarray, places: np.ndarray, colours: np.ndarray) -> None:
    """2×2 dots at flat `places`, a row of them for each colour."""
    flat, width = planes.reshape(3, -1), planes.shape[2]
    for kind, dot in np.ndindex(places.shape):
        for offset in (0, 1, width, width + 1):
            for band in range(3):
                flat[band, places[kind, dot] + offset] = colours[kind, band]
