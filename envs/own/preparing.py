"""One way from any image to a scene's pixels, for training and for `predict` alike."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from ..quiet import quietly
from ..scenes import Direction, TaskSpec
from . import depth
from .images import Picture, upright

_BACKDROPS = (255, 0, 128)
_BLENDS_WITHIN = 48  # grey levels
_MAY_BLEND = 0.15  # of an object, before another backdrop is sought
_BLENDED = (
    "The colours are blended with a backdrop where a fourth band, taken as transparency, is mostly neither "
    "clear nor opaque. If it is infrared or the like, save the images without it"
)

Place = tuple[int, int, int, int]
"""Where an image lies in its scene: left, top, width and height."""


class Prepared(NamedTuple):
    pixels: np.ndarray
    """uint8 `(height, width, channels)`."""
    size: tuple[int, int]
    """The upright file's own width and height."""
    place: Place

    def in_file(self, boxes: Any) -> np.ndarray:
        """A scene's boxes `(..., 4)` in the file's own pixels."""
        left, top, width, height = self.place
        scale = [self.size[0] / width, self.size[1] / height] * 2
        return (np.asarray(boxes, np.float64) - [left, top, 0, 0]) * scale

    def in_scene(self, boxes: np.ndarray) -> np.ndarray:
        """The inverse of `in_file`."""
        left, top, width, height = self.place
        return boxes * ([width / self.size[0], height / self.size[1]] * 2) + [left, top, 0, 0]


class Preparation(BaseModel):
    """How a file becomes a scene. A run keeps it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    fit: Literal["stretch", "pad", "line"] = "stretch"
    """`pad` scales an image to fit, and centres it. `line` scales it to the height, or the width for
    vertical text, and puts it where reading starts; only a line that is too long is squeezed. Both fill
    the rest with the image's median colour."""
    zoom: PositiveFloat | None = None
    """The largest scale that `pad` may use."""
    levels: depth.Levels | Literal["depth", "type"] = "depth"
    """The values of a deep image that become black and white: these two, the narrowest usual range that
    holds the image, or the range of its type."""
    backdrop: Literal["contrast", "white"] = "contrast"
    """What shows through transparent parts. `contrast` is white, or black or grey if that hides less."""

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if isinstance(self.levels, tuple) and self.levels[0] >= self.levels[1]:
            raise ValueError("the level of black must be below that of white")
        return self

    def apply(self, source: Any, spec: TaskSpec) -> Prepared:
        """`source` is a path, PIL image, array or tensor."""
        with quietly():
            image = self.visible(self.open(source))
        return self.fitted(image, spec)

    def open(self, source: Any, notes: list[str] | None = None) -> Picture:
        return upright(source, self.levels != "type", notes)

    def visible(self, picture: Picture, notes: list[str] | None = None) -> Image.Image:
        """As an opaque grey or RGB image. `notes` is told if its transparency looks like something else."""
        image = (
            picture
            if isinstance(picture, Image.Image)
            else depth.eight_bits(picture, self.levels_for(picture))
        )
        if image.has_transparency_data:
            image = image.convert("RGBA")
            counts, area = image.getchannel("A").histogram(), image.width * image.height
            if notes is not None and counts[0] + counts[255] < area / 2:
                notes.append(_BLENDED)
            if counts[255] < area:
                shade = 255 if self.backdrop == "white" else _backdrop(image)
                image = Image.alpha_composite(Image.new("RGBA", image.size, (shade, shade, shade)), image)
        return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")

    def levels_for(self, pixels: np.ndarray) -> depth.Levels:
        if self.levels == "type":
            return depth.levels_of_type(pixels)
        if self.levels == "depth" or (self.levels == (0, 1) and pixels.dtype.kind != "f"):
            return depth.levels_of_depth(*depth.extremes(pixels)[2:])
        return self.levels

    def fitted(self, image: Image.Image, spec: TaskSpec, mode: str | None = None) -> Prepared:
        """A `visible` image at the working size, in `mode` or else with the channels of `spec`."""
        mode = mode or ("L" if spec.channels == 1 else "RGB")
        image = image if image.mode == mode else image.convert(mode)
        place, size = self.place(image.size, spec), image.size
        if place[2:] != size:
            image = image.resize(place[2:], Image.Resampling.BILINEAR)
        if place[2:] != (spec.width, spec.height):
            spots = np.asarray(image.resize((15, 15), Image.Resampling.NEAREST)).reshape(15 * 15, -1)
            median = np.sort(spots, 0)[len(spots) // 2]
            ground = Image.new(image.mode, (spec.width, spec.height), tuple(median.tolist()))
            ground.paste(image, place[:2])
            image = ground
        return Prepared(np.atleast_3d(np.asarray(image)), size, place)

    def place(self, size: tuple[int, int], spec: TaskSpec) -> Place:
        return _place(self.fit, self.zoom, size, (spec.width, spec.height), spec.direction)

    def places(self, sizes: np.ndarray, spec: TaskSpec) -> np.ndarray:
        """`place` of each of `(images, 2)`."""
        return np.array([self.place(size, spec) for size in zip(*sizes.T.tolist(), strict=True)])


FORMAT_1 = Preparation(levels="type", backdrop="white")


@lru_cache(1024)
def _place(
    fit: str, zoom: float | None, size: tuple[int, int], room: tuple[int, int], direction: Direction
) -> Place:
    if fit == "stretch":
        return 0, 0, *room
    across, down = room[0] / size[0], room[1] / size[1]
    line = across if direction == "ttb" else down
    scale = line if fit == "line" else min(across, down, zoom or np.inf)
    width, height = (
        # The working size is itself rounded, which should leave no sliver of padding.
        most if side * scale > 0.99 * most else max(1, round(side * scale))
        for side, most in zip(size, room, strict=True)
    )
    if fit == "pad":
        return (room[0] - width) // 2, (room[1] - height) // 2, width, height
    return room[0] - width if direction == "rtl" else 0, 0, width, height


def _backdrop(image: Image.Image) -> int:
    grey, alpha = np.asarray(image.convert("LA")).reshape(-1, 2).T
    shades = np.bincount(grey, alpha, 256)
    hidden = {
        shade: shades[max(0, shade - _BLENDS_WITHIN) : shade + _BLENDS_WITHIN + 1].sum()
        for shade in _BACKDROPS
    }
    return 255 if hidden[255] <= _MAY_BLEND * shades.sum() else min(hidden, key=hidden.__getitem__)
