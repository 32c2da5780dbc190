"""Draws windows on a scene, for `render` and for the runners' pictures."""

from collections.abc import Sequence
from itertools import pairwise

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..attention.geometry import middles

COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#D55E00", "#F0E442", "#0072B2")  # Okabe and Ito


def to_picture(image: Tensor, zoom: float = 1) -> Image.Image:
    """A uint8 image `(channels, height, width)` as an RGB picture."""
    picture = Image.fromarray(image.cpu().expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())
    size = max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))
    return picture.resize(size, Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX)


def zoom_for(image: Tensor) -> float:
    """A magnification at which a scene is easy to look at."""
    fits = min(420 / image.shape[2], 210 / image.shape[1])
    return int(fits) or fits


def draw_boxes(picture: Image.Image, boxes: Tensor, zoom: float, tags: Sequence[str], path: bool) -> None:
    """Outlines `boxes` `(count, 4)`, each with its tag. With `path`, a line joins their centres."""
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(11)
    if path:
        for turn, (start, end) in enumerate(pairwise((middles(boxes) * zoom).tolist()), 1):
            pen.line([*start, *end], COLOURS[turn % len(COLOURS)], 1)
    for turn, ((left, top, width, height), tag) in enumerate(zip((boxes * zoom).tolist(), tags, strict=True)):
        colour = COLOURS[turn % len(COLOURS)]
        corners = round(left), round(top), round(left + max(width, 1)) - 1, round(top + max(height, 1)) - 1
        pen.rectangle(corners, outline=colour, width=2)
        # Tags take turns at the top and bottom, so that windows on one place stay readable.
        x, y = max(left, 0) + 2, min(corners[3], picture.height) - 13 if turn % 2 else max(top, 0)
        pen.rectangle((x - 2, y, x + font.getlength(tag) + 1, y + 12), colour)
        pen.text((x, y), tag, "black", font)


def draw_path(image: Tensor, windows: Tensor) -> Image.Image:
    """The scene with its numbered windows, given as pixel boxes."""
    zoom = zoom_for(image)
    picture = to_picture(image, zoom)
    draw_boxes(picture, windows, zoom, [str(turn + 1) for turn in range(len(windows))], path=True)
    return picture
