"""Reads a CSV or TSV with a header, as people and spreadsheets save one."""

import csv
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..examples import LabelSettings, listed
from .columns import image_column, key, label_columns, read_rows
from .delimited import SEPARATORS, cells, read_cells
from .lists import read_list
from .sheets import IMAGE_ENDING, NoLabels, Sheet, read_text

_TITLE_ROWS = 30  # how far down the header may stand
_HEAD = 100_000  # characters, in which those rows fit


def read_table(file: Path, settings: LabelSettings) -> Sheet:
    """A table, or else a list that has no header."""
    text = read_text(file, settings)
    early = []
    for separator in SEPARATORS:
        with suppress(csv.Error):
            for line, row in islice(cells(text[:_HEAD], separator), _TITLE_ROWS):
                early.append((separator, line, row))
    # The separator is the one that splits some early row into the headers that must be there.
    headers = [(_promise(row, settings), separator, line, row) for separator, line, row in early]
    promise, separator, top, header = max(headers, key=lambda found: found[0], default=(0, "", 0, []))
    if promise and not settings.columns:
        lines = [
            (line, row) for line, row in read_cells(file, text, separator) if line > top and row != header
        ]
        return read_rows(file, header, lines, settings)
    if sheet := read_list(file, text, settings):
        return sheet
    widest = max(([cell for cell in row if cell] for _, _, row in early), key=len, default=[])
    raise NoLabels(
        f"{file} has no header row with {settings.image_column!r} and {settings.label_column!r} (it has "
        f"{listed([cell[:40] for cell in widest]) or 'no rows'}): name the columns with "
        "--set task.image_column=... --set task.label_column=..., or if it has no header, in order, "
        "as in --set task.columns=image,label"
    )


def _promise(row: list[str], settings: LabelSettings) -> int:
    """2 for a row that names the images' column and the labels', 1 for only the images', and 0."""
    keys = [key(cell) for cell in row]
    if len(row) < 2 or image_column(keys, settings) is None or re.search(IMAGE_ENDING, " ".join(row)):
        return 0
    return 2 if label_columns(keys, settings) else 1
