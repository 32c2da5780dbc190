"""Reads a CSV or TSV of images and labels, as people and spreadsheets save one."""

import csv
import io
import re
import unicodedata
from pathlib import Path

import numpy as np

from ..usage.console import notice
from ..usage.errors import UsageError
from .examples import SPLITS, Example, LabelSettings, listed

_MANGLED = re.compile(r"[+-]?\d([.,]\d+)?E[+-]\d{2,}")  # what a spreadsheet makes of a long number
_TITLE_ROWS = 30  # how far down the header may stand


def read_table(file: Path, settings: LabelSettings) -> list[Example]:
    try:
        text = file.read_bytes().decode(settings.encoding).removeprefix("\ufeff")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(
            f"{file} is not {settings.encoding.upper()} text: save it as CSV UTF-8, or name its "
            "encoding with --set task.encoding=cp1252 (or utf-16, ...)"
        )
    try:
        rows, header = _rows_below_header(text, settings, file)
    except csv.Error as error:
        raise UsageError(f"{file} cannot be read as a table ({error}): look for an unclosed quote") from None
    columns = _columns(header, settings, file)
    examples = []
    for line, row in rows:
        if any(row[len(header) :]):
            raise UsageError(
                f"{file}, line {line}: more cells than headers; quote a cell that holds the separator"
            )
        cells = {role: row[column] if column < len(row) else "" for role, column in columns.items()}
        try:
            examples.append(_example(cells, file.parent))
        except ValueError as error:
            raise UsageError(f"{file}, line {line}: {error}") from None
    if mangled := [example.label for example in examples if _MANGLED.fullmatch(example.label)]:
        notice(
            f"Warning: a spreadsheet seems to have turned labels into numbers: {listed(mangled)}. They are "
            "read as text. Format the column as text, and enter them again."
        )
    return examples


def _key(header: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", header)).strip().casefold()


def _rows_below_header(
    text: str, settings: LabelSettings, file: Path
) -> tuple[list[tuple[int, list[str]]], list[str]]:
    """The separator is the one that splits some early row into the two headers that must be there."""
    wanted, widest = {_key(settings.image_column), _key(settings.label_column)}, []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row]))
        for _, (_, header) in zip(range(_TITLE_ROWS), rows, strict=False):
            if wanted <= set(keys := [_key(cell) for cell in header]):
                _refuse_open_quote(text, separator)
                return [(line, row) for line, row in rows if row != header], keys
            widest = max(widest, [cell for cell in header if cell], key=len)
    raise UsageError(
        f"{file} has no header row with {settings.image_column!r} and {settings.label_column!r} (it has "
        f"{listed(widest) or 'no rows'}): name the columns with "
        "--set task.image_column=... --set task.label_column=..."
    )


def _refuse_open_quote(text: str, separator: str) -> None:
    """An open quote swallows the rows below it, and so would swallow one more."""
    *_, last = csv.reader(io.StringIO(text + "\n\0", newline=""), delimiter=separator, skipinitialspace=True)
    if last != ["\0"]:
        raise csv.Error("a cell runs to the end of the file")


def _columns(header: list[str], settings: LabelSettings, file: Path) -> dict[str, int]:
    columns = {}
    for role in ("image", "label", "boxes", "split", "group"):
        name = getattr(settings, f"{role}_column")
        if header.count(_key(name)) > 1:
            raise UsageError(f"{file} has two columns named {name!r}: rename one")
        if _key(name) in header:
            columns[role] = header.index(_key(name))
        elif name != role:
            raise UsageError(f"{file} has no column {name!r}, which task.{role}_column names")
    return columns


def _example(cells: dict[str, str], folder: Path) -> Example:
    for role in ("image", "label"):
        if not cells[role]:
            raise ValueError(f"the {role} is empty: fill it in, or remove the row")
        if len(cells[role].splitlines()) > 1:
            raise ValueError(f"the {role} runs over several lines: look for a stray quote")
    split = cells.get("split", "").casefold()
    if split and split not in SPLITS:
        raise ValueError(f"the split {cells['split']!r} is not train, val or test")
    path = folder / cells["image"].replace("\\", "/")
    if not path.exists():  # macOS and Windows spell accents differently
        spellings = (Path(unicodedata.normalize(form, str(path))) for form in ("NFC", "NFD"))
        path = next(filter(Path.exists, spellings), path)
    return Example(
        path, cells["label"], _boxes(cells.get("boxes", "")), SPLITS.get(split), cells.get("group") or None
    )


def _boxes(cell: str) -> np.ndarray | None:
    if not cell:
        return None
    try:
        boxes = np.array([box.split() for box in cell.strip("| ").split("|")], np.float32)
    except ValueError:
        boxes = np.zeros((1, 1))
    if boxes.shape[1] != 4 or not np.isfinite(boxes).all() or (boxes[:, 2:] <= 0).any():
        raise ValueError(f"the boxes {cell!r} are not `x y w h` with w and h above zero, joined by `|`")
    return boxes
