"""Reads a text file for each image, such as Tesseract's `line.gt.txt`."""

from ...usage.errors import UsageError
from ..examples import LabelSettings
from .lists import hold_boxes
from .sheets import BLANK, Row, Sheet


def read_transcripts(pairs: dict[str, str], texts: dict[str, str], settings: LabelSettings) -> Sheet:
    """`pairs` gives each image's file, and `texts` what that holds."""
    rows = [Row(image, text, fault=_fault(text)) for image, text in texts.items()]
    said = all(file.lower().endswith(".gt.txt") for file in pairs.values()) or settings.labels == "text"
    if not said and hold_boxes([*texts.values()]):
        raise UsageError(
            f"files such as {next(iter(pairs.values()))} hold coordinates, but not YOLO's `class x y w h`: "
            "convert them, or, if that is the text, --set task.labels=text"
        )
    return Sheet(f"{len(pairs):,} text files", rows, "text" if said else None, files=pairs)


def _fault(text: str) -> str:
    if len(text.splitlines()) > 1:
        return "it must hold one line of text, or YOLO's `class x y w h` lines"
    return "" if text else BLANK
