"""Draws windows on a scene, for `render` and for the runners' pictures."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from PIL import Image, ImageColor, ImageDraw, ImageFont
from torch import Tensor

from ..attention.geometry import middles

COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#D55E00", "#F0E442", "#0072B2")  # Okabe and Ito
TAG = (16, 13)
"""The room that a window's number takes."""
_SMALL, _LARGE = (420, 210), (512, 384)  # the room for a scene, and for a photo


def colour_of(turn: int) -> str:
    return COLOURS[turn % len(COLOURS)]


def to_picture(image: Tensor, zoom: float = 1) -> Image.Image:
    """A uint8 image `(channels, height, width)` as an RGB picture."""
    picture = Image.fromarray(image.cpu().expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())
    size = max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))
    return picture.resize(size, Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX)


def is_large(width: int, height: int) -> bool:
    """Whether an image is drawn as a photo, on which windows are small things."""
    return min(width, height) > _SMALL[1]


def zoom_to_fit(width: int, height: int) -> float:
    """A magnification at which a scene is easy to look at."""
    across, down = _LARGE if is_large(width, height) else _SMALL
    fits = min(across / width, down / height)
    return int(fits) or fits


def zoom_for(image: Tensor) -> float:
    return zoom_to_fit(image.shape[2], image.shape[1])


def tag_places(boxes: Tensor, picture: Image.Image, tag: tuple[float, float] = TAG) -> Tensor:
    """Where each box's number goes `(count, 2)`: beside the box, where it covers least of any box or
    earlier number, and of such places the one where the picture is plainest."""
    room, taken, grey = boxes.new_tensor(tag), boxes, picture.convert("L")
    for left, top, width, height in boxes.tolist():
        above, below, before, after = top - tag[1], top + height, left - tag[0], left + width
        ends = [(x, y) for x in (left, after - tag[0], before, after) for y in (above, below)]
        places = boxes.new_tensor([*ends, (before, top), (after, top)])
        places = places.minimum(boxes.new_tensor(picture.size) - room).clamp(min=0)
        low = torch.maximum(places[:, None], taken[:, :2])
        high = torch.minimum(places[:, None] + room, taken[:, :2] + taken[:, 2:])
        covered = (high - low).clamp(min=0).prod(2).sum(1).round()
        best = min(
            places[covered == covered.min()].tolist(),
            key=lambda at: np.asarray(grey.crop((*at, at[0] + tag[0], at[1] + tag[1]))).std(),
        )
        taken = torch.cat([taken, boxes.new_tensor([[*best, *tag]])])
    return taken[len(boxes) :, :2]


def draw_tag(picture: Image.Image, place: Sequence[float], turn: int) -> None:
    """The number of a window, counted from 1, on a pale shade of its colour."""
    pen, (x, y) = ImageDraw.Draw(picture), place
    pale = tuple((2 * part + 255) // 3 for part in ImageColor.getrgb(colour_of(turn)))
    pen.rectangle((x, y, x + TAG[0] - 1, y + TAG[1] - 1), pale)
    pen.text((x + TAG[0] / 2, y + TAG[1] / 2), str(turn + 1), "black", ImageFont.load_default(11), "mm")


def draw_boxes(
    picture: Image.Image, boxes: Tensor, large: bool, path: bool = False, first: int | None = None
) -> None:
    """Outlines and numbers `boxes` `(count, 4)`, given in the picture's pixels. With `path`, a line joins
    their centres. On a `large` photo nothing is drawn inside a box, and a box round all of it is left out.
    With `first`, only so many are drawn, and their numbers stand where they will when all are."""
    pen, turns, boxes = ImageDraw.Draw(picture), torch.arange(len(boxes)), boxes.nan_to_num(0, 0, 0)
    if large:
        turns = turns[(boxes[:, 2:] < torch.tensor(picture.size) - 1).any(1)]
        boxes = boxes[turns] + torch.tensor([-2, -2, 4, 4])  # the outline goes round the window
    marks = zip(turns.tolist(), boxes.tolist(), tag_places(boxes, picture).tolist(), strict=True)
    marks = [mark for mark in marks if first is None or mark[0] < first]
    if path and not large:
        for turn, (start, end) in enumerate(pairwise(middles(boxes[:first]).tolist()), 1):
            pen.line([*start, *end], colour_of(turn), 1)
    for turn, (left, top, width, height), _ in marks:
        corners = round(left), round(top), round(left + max(width, 1)) - 1, round(top + max(height, 1)) - 1
        pen.rectangle(corners, outline=colour_of(turn), width=2)
    for turn, _, place in marks:
        draw_tag(picture, place, turn)


def draw_path(image: Tensor, windows: Tensor) -> Image.Image:
    """The scene with its numbered windows, given as pixel boxes."""
    zoom = zoom_for(image)
    picture = to_picture(image, zoom)
    draw_boxes(picture, windows.cpu() * zoom, is_large(*image.shape[1:]), path=True)
    return picture
