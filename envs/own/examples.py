"""A labelled image of the user's, the settings for reading them, and what the labels turn out to be."""

import codecs
import json
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, field_validator

from ..usage.errors import UsageError
from ..usage.settings import Settings
from .class_map import parse_class_map

if TYPE_CHECKING:
    from ..scenes import SplitName

MAX_LENGTH, MAX_SYMBOLS = 256, 20_000
SPLITS: "dict[str, SplitName]" = {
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
    split: "SplitName | None" = None
    group: str | None = None
    shares: bool = False
    """Whether the boxes are shares of the image, and not pixels."""
    size: tuple[int, int] | None = None
    """The width and height that the label file says the image has."""


class Listing(NamedTuple):
    examples: list[Example]
    text: bool
    """Whether a label is a sequence of characters, and not one class."""
    notes: list[str]
    """Lines for the summary: where the labels came from, and what was passed over."""


class LabelSettings(Settings):
    labels: Literal["auto", "classes", "text"] = "auto"
    """Whether a label is one class name, or a sequence of characters."""
    case: Literal["keep", "ignore"] = "keep"
    """With `ignore`, labels are put in capitals, so that `a` and `A` are one symbol."""
    labels_from: str = "auto"
    """Where a folder's labels are: `folders`, `names`, `files` (its label files) or a label file's name."""
    other_files: Literal["check", "ignore"] = "check"
    """Whether unread files that name the images give splits and groups, or are refused as likely labels."""
    class_level: NonNegativeInt = 0
    """Which folder is the class: 1 for `cat/day/1.png`, 2 for `patient/cat/1.png`. 0 asks if in doubt."""
    masks: Literal["skip", "keep"] = "skip"
    """Whether the masks of other images, such as `1_mask.png` or `masks/1.png`, are left out."""
    lexicon: str = ""
    """A file with a label on each line, for label files that give a line's number, counted from 0."""
    class_map: str = ""
    """The label that each class gets, as in `0-5,7:round,11,18-31:triangle`. Other classes are ignored."""
    unlisted: Literal["auto", "none", "skip"] = "auto"
    """Whether images that no label file names get the label `none`. By default only YOLO's do."""
    mixed: Literal["refuse", "skip"] = "refuse"
    """Whether images that have several classes stop the run, or are left out."""
    bad_rows: Literal["refuse", "skip"] = "refuse"
    """Whether a missing or unreadable image, or a label that cannot be used, stops the run or is left out."""
    groups: Literal["auto", "none"] = "auto"
    """Whether related images, such as one patient's or one clip's, stay on one side of the split."""
    box_format: Literal["auto", "xywh", "xyxy", "cxcywh", "yolo", "ignore"] = "auto"
    """A box's numbers: corner and size, two corners, or centre and size. By default as the headers say."""
    columns: str = ""
    """The columns of a table that has no header, in order, as in `image,left,top,right,bottom,class`."""
    image_folder: str = ""
    """The folder to which a label file's paths are relative, from the file's own. By default it is sought."""
    path_splits: bool = True
    """Whether rows that name no split take it from a path, such as `train.csv` or `val/1.png`."""
    eval_split: Literal["auto", "val", "test"] = "auto"
    """The split that `eval` names. By default the test split, unless the data has another."""
    encoding: str = "utf-8"
    """The encoding of the label files."""
    image_column: str = "image"
    """The header over the images' paths. The default also finds `file_name`, `path`, `id` and the like."""
    label_column: str = "label"
    """The header over the labels. The default also finds `class`, `text` and the like."""
    boxes_column: str = "boxes"
    """The header over cells that hold whole boxes."""
    split_column: str = "split"
    """The header over `train`, `val` and `test`."""
    group_column: str = ""
    """The header over groups that stay on one side of the split. By default `patient_id` and the like."""

    @field_validator("class_map", "columns", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        """Python callers may give a dictionary of classes, and a list of columns."""
        if isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False, default=list)
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    @field_validator("class_map")
    @classmethod
    def _readable(cls, text: str) -> str:
        parse_class_map(text)
        return text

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
                f"{example.source} has {len(example.boxes)} boxes for {len(parts)} symbols: give one each, "
                "or --set task.box_format=ignore"
            )
    alphabet = sorted({symbol for parts in symbols for symbol in parts})
    if len(alphabet) > MAX_SYMBOLS:
        raise UsageError(f"there are {len(alphabet):,} classes or characters; the limit is {MAX_SYMBOLS:,}")
    index = {symbol: number for number, symbol in enumerate(alphabet)}
    return tuple(alphabet), [[index[symbol] for symbol in parts] for parts in symbols]
