"""A reconstruction of the CAPTCHAs of Baeenh (2020, section 5.1), whose modified library is unpublished.

Characters in the `captcha` library's font, each in its own colour and turned by up to 30°, touch
side by side on a canvas as wide as they need. That is resized to 200×64, and gets 250 dots in two
colours and an arc. A box is the ink of its character. Past six characters the image widens at
the pitch that six have, and shorter labels leave its right end empty.
"""

import string
from functools import cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from captcha.image import DEFAULT_FONTS
from PIL import Image, ImageDraw, ImageFont
from pydantic import Field, model_validator
from torch.nn import functional as F

from ...attention.compiling import kernel
from ..painted import Painted
from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import cached
from ..task import Task
from ..usage.console import progress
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
        # One font needs few channels, but O and 0 differ by a pixel or two.
        walker = {"agent.patch": 40, "agent.reader": (16, 32, 32, 32), "agent.strides": (2, 2, 1, 2)}
        walker |= {"agent.pools": (), "agent.features": 128, "agent.dropout": 0, "train.rate": 8e-3}
        self.tuned = evenly_set(self.spec) | {"scout": walker}

    def load(self, split: SplitName) -> Scenes:
        count, low, high = (
            self.settings.scenes or _SCENES[split],
            self.settings.min_length,
            self.spec.max_length,
        )
        name = f"captcha-v{self.version}-{low}to{high}-{split}-{count}-plans"

        def fill(folder: Path) -> None:
            random = np.random.RandomState(
                [list(_SCENES).index(split), low, high]
            )  # its stream never changes
            plans = np.zeros(count, _plan_type(high))
            for plan in progress(plans, count, f"Preparing the {split} scenes of captcha, once"):
                _choose(plan, random, low, high)
            np.save(folder / "plans.npy", plans)

        plans = np.asarray(np.load(cached(name, fill) / "plans.npy", mmap_mode="r"))
        return _scenes(plans)


def new_captcha(shortest: int = 4, longest: int = 6, seed: int | None = None, text: str = "") -> Scenes:
    """One scene of no split. Chance decides all of it but a given `text`, which sets both lengths."""
    shortest, longest = len(text) or shortest, len(text) or longest
    plans = np.zeros(1, _plan_type(longest))
    _choose(plans[0], np.random.RandomState(seed), shortest, longest, text)
    return _scenes(plans).take(slice(1))


def _scenes(plans: np.ndarray) -> Scenes:
    glyphs = F.pad(torch.tensor(plans["glyphs"]), (0, 0, 0, 1))  # END's slot
    labels = glyphs[..., 0].long().where(glyphs[..., 4] > 0, len(ALPHABET))
    shape = torch.Size((len(plans), 3, _HEIGHT, _width(plans["glyphs"].shape[1])))
    return Scenes(Painted(shape, partial(_draw, plans)), labels, glyphs[..., 2:].float())  # type: ignore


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
    return _array(glyph.resize((width, _shrunk(glyph.height)), Image.Resampling.BILINEAR))


@cache
def _glyph(symbol: int, degrees: int) -> Image.Image:
    mask = _upright(symbol).rotate(degrees, Image.Resampling.BILINEAR)
    return mask.crop(mask.getbbox())


def _plan_type(longest: int) -> np.dtype:
    """All that chance decides of a scene, in a thirtieth of its pixels' room. A glyph has its symbol, degrees
    and box. The colours are the glyphs', and at the end those of the dots and the arc."""
    glyphs, colours = ("glyphs", "<i2", (longest, 6)), ("colours", "u1", (longest + 3, 3))
    dots = "dots", "<i4", (2, 125 * _width(longest) // _WIDTH)
    return np.dtype([glyphs, colours, ("arc", "<i2", 6), dots], align=True)


def _choose(
    plan: np.void, random: np.random.RandomState, shortest: int, longest: int, text: str = ""
) -> None:
    length = random.randint(shortest, longest + 1)
    symbols, turns, tops = random.randint(_GLYPH[0], _GLYPH[1], (length, 3)).T.tolist()
    symbols = list(map(ALPHABET.index, text)) or symbols
    colours = random.randint(10, 201, (length + 3, 3))
    widths, heights = zip(*(glyph.size for glyph in map(_glyph, symbols, turns)), strict=True)

    # Resizing each glyph into its place gives the resized canvas for a fraction of the work.
    edges = list(accumulate(widths, initial=_LEFT))
    target, canvas = _width(length), edges[-1] - _LEFT + _MARGINS
    edges = [round(edge * target / canvas) for edge in edges]
    plan["glyphs"][:length] = [
        (symbol, turn, left, _shrunk(min(top, _CANVAS_HEIGHT - height)), right - left, _shrunk(height))
        for symbol, turn, top, height, (left, right) in zip(
            symbols, turns, tops, heights, pairwise(edges), strict=True
        )
    ]
    plan["colours"][:length], plan["colours"][-3:] = colours[:length], colours[-3:]
    plan["arc"] = random.randint(_ARC[0], _ARC[1])
    plan["dots"] = random.randint(0, (_HEIGHT - 1) * _width(longest) - 1, plan["dots"].shape)


def _shrunk(pixels: int) -> int:
    return round(pixels * _HEIGHT / _CANVAS_HEIGHT)


def _draw(plans: np.ndarray, row: int, planes: np.ndarray) -> None:
    plan, across = plans[row], planes.shape[2]
    planes.fill(255)
    colours = plan["colours"].tolist()
    for (symbol, degrees, left, top, width, _), colour in zip(plan["glyphs"].tolist(), colours, strict=False):
        if width:
            _paint(planes, _resized(symbol, degrees, width), left, top, *colour)
    x0, y0, x1, y1, start, end = plan["arc"].tolist()
    arc = Image.new("L", (across, _HEIGHT))
    ImageDraw.Draw(arc).arc((x0, y0, across + x1, y1), start, end, 255)
    _paint(planes, _array(arc), 0, 0, *colours[-1])
    _dot(planes, plan["dots"], plan["colours"][-3:-1])


@kernel()
def _paint(
    planes: np.ndarray, mask: np.ndarray, left: int, top: int, red: int, green: int, blue: int
) -> None:
    """Blends a colour in through a mask. Pillow's calls would cost more than all the rest of a scene."""
    for band, colour in enumerate((red, green, blue)):
        for y in range(min(mask.shape[0], planes.shape[1] - top)):
            line, covers = planes[band, top + y, left:], mask[y]
            for x in range(len(covers)):
                mixed = np.uint16(line[x] * (255 - covers[x]) + colour * covers[x] + 127)
                line[x] = mixed // np.uint16(255)


@kernel()
def _dot(planes: np.ndarray, places: np.ndarray, colours: np.ndarray) -> None:
    """2×2 dots at flat `places`, a row of them for each colour."""
    flat, width = planes.reshape(3, -1), planes.shape[2]
    for kind, dot in np.ndindex(places.shape):
        for offset in (0, 1, width, width + 1):
            for band in range(3):
                flat[band, places[kind, dot] + offset] = colours[kind, band]
