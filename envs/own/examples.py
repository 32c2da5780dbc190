"""A labelled image of the user's, the settings for reading them, and what the labels turn out to be."""

import codecs
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import field_validator

from ..scenes import SplitName
from ..usage.errors import UsageError
from ..usage.settings import Settings

MAX_LENGTH, MAX_SYMBOLS = 64, 20_000
SPLITS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}  # type: ignore


class Example(NamedTuple):
    source: Any
    """A path, or a function that returns the image."""
    label: str
    boxes: np.ndarray | None = None
    """`(n, 4)`: left, top, width and height in the upright file. Text has one a character, a class any
    number. None if the set has no boxes."""
    split: SplitName | None = None
    group: str | None = None
    shares: bool = False
    """Whether the boxes are shares of the image, and not pixels."""


class Listing(NamedTuple):
    examples: list[Example]
    text: bool
    """Whether a label is a sequence of characters, and not one class."""
    notes: list[str]
    """Lines for the summary: where the labels came from, and what was passed over."""


class LabelSettings(Settings):
    labels: Literal["auto", "classes", "text"] = "auto"
    """Whether a label is one class name, or a sequence of characters."""
    encoding: str = "utf-8"
    image_column: str = "image"
    label_column: str = "label"
    boxes_column: str = "boxes"
    split_column: str = "split"
    group_column: str = "group"

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            return codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("there is no such encoding") from None


def listed(names: Sequence[object], most: int = 8) -> str:
    return ", ".join(map(str, names[:most])) + (
        f" and {len(names) - most:,} more" if len(names) > most else ""
    )


def text_in_name(stem: str) -> str:
    """`3fK9a`, `3fK9a_0012`, `3fK9a (2)` and `3fK9a - Copy` all name the text `3fK9a`."""
    return re.sub(r"(?<=.)(_\d+)?( - Copy| copy( \d+)?)?( \(\d+\))?$", "", stem, count=1)


def looks_like_text(examples: Sequence[Example]) -> bool:
    """Class names repeat; texts hardly do. Boxes, where there are any, settle it."""
    boxed = [example for example in examples if example.boxes is not None]
    if boxed:
        return any(len(example.boxes) > 1 for example in boxed)  # type: ignore
    counts = Counter(example.label for example in examples)
    return len(counts) > len(examples) / 2 or (
        len(counts) > 10 * len(set("".join(counts))) and all(map(str.isdigit, counts))
    )


def encode(examples: Sequence[Example], text: bool) -> tuple[tuple[str, ...], list[list[int]]]:
    """The alphabet, and each label as indices into it. Labels past the limits are refused."""
    labels = [unicodedata.normalize("NFC", example.label) for example in examples]
    symbols = [list(label) if text else [label] for label in labels]
    for example, parts in zip(examples, symbols, strict=True):
        if len(parts) > MAX_LENGTH:
            raise UsageError(
                f"the label of {example.source} has {len(parts):,} characters; the limit is {MAX_LENGTH}"
            )
        if text and example.boxes is not None and len(example.boxes) != len(parts):
            raise UsageError(
                f"{example.source} has {len(example.boxes)} boxes for {len(parts)} symbols: give one each"
            )
    alphabet = sorted({symbol for parts in symbols for symbol in parts})
    if len(alphabet) > MAX_SYMBOLS:
        raise UsageError(f"there are {len(alphabet):,} classes or characters; the limit is {MAX_SYMBOLS:,}")
    index = {symbol: number for number, symbol in enumerate(alphabet)}
    return tuple(alphabet), [[index[symbol] for symbol in parts] for parts in symbols]
