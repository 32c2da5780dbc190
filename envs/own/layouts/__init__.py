"""Finds out how the user's images are laid out, and reads them with that layout's reader."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...usage.errors import UsageError
from ..examples import Example, LabelSettings, Listing, listed, looks_like_text
from ..folders import read_folder
from ..tables import read_table


def read_path(path: Path, settings: LabelSettings) -> Listing:
    """The labelled images of a folder or a label file."""
    if path.is_dir():
        return Listing(*read_folder(path, settings), [])
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise UsageError(
            f"{path} is neither a folder nor a CSV or TSV table: save a spreadsheet as CSV UTF-8"
        )
    if not (examples := read_table(path, settings)):
        raise UsageError(f"{path} lists no images")
    return listing_of(examples, settings)


def listing_of(examples: Sequence[Example], settings: LabelSettings) -> Listing:
    """Examples that already have their labels, as text or as classes."""
    unboxed = [example.source for example in examples if example.boxes is None]
    if 0 < len(unboxed) < len(examples):
        raise UsageError(f"some images have boxes, but not {listed(unboxed)}: give them for all, or for none")
    text = looks_like_text(examples) if settings.labels == "auto" else settings.labels == "text"
    return Listing(list(examples), text, [])


def check_boxes(examples: Sequence[Example], sizes: np.ndarray, settings: LabelSettings) -> None:
    """Refuses boxes of another convention that pose as `x y w h`. `sizes` are the files' own."""
    pixels = [e.boxes for e in examples if e.boxes is not None and len(e.boxes) and not e.shares]
    if pixels and (np.concatenate(pixels)[:, 2:] <= 1).all():
        raise UsageError("the boxes are all smaller than a pixel, so they are shares of the image")


def format_1(settings: dict[str, Any], spec: Any) -> dict[str, Any]:
    """The settings under which the images of a format 1 run keep their labels and order."""
    return {}
