"""Labels that are the numbers of lines in a list of words, as MJSynth's are."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...usage.errors import UsageError
from ..examples import Example, LabelSettings
from .kinds import is_text
from .label_files import NEVER_LABELS, uncrowded
from .mentions import text_in
from .sheets import IMAGE_ENDING, Row, Sheet, read_text


def looked_up(sheets: list[Sheet], root: Path, files: Sequence[str], settings: LabelSettings) -> list[Sheet]:
    """With the words of `task.lexicon`. Without it, numbers that may be lines of `files` are refused."""
    if not settings.lexicon:
        if settings.labels == "auto" and settings.other_files == "check" and not settings.class_map:
            _refuse_line_numbers(sheets, root, files)
        return sheets
    lines = read_text(root / settings.lexicon, settings).splitlines()
    words = {str(number): line.strip() for number, line in enumerate(lines)}

    def look_up(row: Row) -> Row:
        if row.fault or not row.label:
            return row
        if word := words.get(row.label.lstrip("0") or "0"):
            return row._replace(label=word)
        return row._replace(fault=f"{row.label} is not the number of a line of {settings.lexicon}")

    return [sheet._replace(rows=[*map(look_up, sheet.rows)]) for sheet in sheets]


def _refuse_line_numbers(sheets: Sequence[Sheet], root: Path, files: Sequence[str]) -> None:
    labels = [row.label for sheet in sheets for row in sheet.rows if row.label]
    if not labels or sheets[0].objects or not all(label.isdecimal() and len(label) < 10 for label in labels):
        return
    last = max(map(int, labels))
    for file in uncrowded(files):
        if file.suffix.lower() not in ("", ".txt") or NEVER_LABELS.search(file.stem):
            continue
        lines = text_in(file).split("\n")
        worded = (
            len(lines) >= last and not lines[0].strip().isdecimal() and not re.search(IMAGE_ENDING, lines[0])
        )
        if worded and not _are_classes(labels, sheets[0]):
            name = os.path.relpath(file, root)
            raise UsageError(
                f"the numbers in {sheets[0].name} may stand for lines of {name}: read those with "
                f"--set task.lexicon={name}, or keep the numbers with --set task.labels=text or classes"
            )


def _are_classes(labels: Sequence[str], sheet: Sheet) -> bool:
    """Numbers name classes as well as words do."""
    try:
        return not is_text([Example(None, label) for label in labels], LabelSettings(), sheet.hint)
    except UsageError:
        return False
