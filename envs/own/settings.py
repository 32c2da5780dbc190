"""The `task.` settings of the user's own images."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from ..scenes import Direction
from ..usage.settings import Extent, Pixels
from .examples import LabelSettings

MAX_SIDE, MAX_NATIVE_SIDE = 2048, 8192


class OwnSettings(LabelSettings):
    size: Pixels | None = None
    """The working size, WxH. By default the images' usual size, shrunk to 160×160 pixels' worth, or as
    large as their lines or objects need."""
    channels: Annotated[int, Field(ge=1, le=3)] | None = None
    """1 for grey, 3 for colour. By default grey if every image is."""
    symbol: Extent | None = None
    """A typical symbol or object, WxH in the files' own pixels. By default it is measured."""
    direction: Direction | None = None
    """The way that text runs. By default as its boxes do, or else its script."""
    rows: Annotated[int, Field(ge=1, le=8)] | None = None
    """Rows of text in an image. By default they are measured."""
    val_share: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The share of the images that validate, unless the data names a validation split."""
    test_share: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The share of the images that test, unless the data names a test split."""
    augment: bool | None = None
    """Random changes of shape and brightness in training. By default on for fewer than 20,000 training
    images."""
    flip: bool = False
    """Mirror half of the training images, for classes that a mirror keeps."""

    @model_validator(mode="after")
    def _possible_pixels(self) -> Self:
        if self.size and not 8 <= min(self.size) <= max(self.size) <= MAX_SIDE:
            raise ValueError(f"each side of task.size must be from 8 to {MAX_SIDE} pixels")
        if self.channels == 2:
            raise ValueError("task.channels must be 1 or 3")
        if self.flip and self.augment is False:
            raise ValueError("task.flip is part of task.augment: leave that on, or the mirror off")
        return self
