"""Reads lists with no header: a path and its text, as OCR tools write them, or `task.columns`."""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from ...usage.errors import UsageError
from ..examples import LabelSettings
from .columns import Lines, image_column, key, label_columns, read_rows
from .delimited import SEPARATORS, read_cells
from .sheets import IMAGE_ENDING, NoLabels, OnlyNames, Row, Sheet, is_image

_PATH = re.compile(rf"(.*?{IMAGE_ENDING})(?:\s+(.*))?")
_AFTER_PATH = re.compile(rf'{IMAGE_ENDING}"?( *[{SEPARATORS}]| |$)')
_ALTERNATIVES = re.compile(rf'\[((?: *"[^"]+{IMAGE_ENDING}" *,?)+)\]\t(.*)')
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_SAMPLE = 50


def read_list(file: Path, text: str, settings: LabelSettings) -> Sheet | None:
    """None if `text` is no such list."""
    lines = [(n, line.strip(" ")) for n, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    lines = [(n, line) for n, line in lines if not _is_remark(line)]
    if not lines:
        return None
    if several := {n: found for n, line in lines if (found := _ALTERNATIVES.fullmatch(line))}:
        return _read_alternatives(file, lines, several, settings)
    header = re.split(r"\s*[,;|\s]\s*", settings.columns.strip()) if settings.columns else ["image", "label"]
    separator = _separator([line for _, line in lines[:_SAMPLE]])
    if separator == " ":
        rows = [(n, _by_spaces(line, header, settings)) for n, line in lines]
    elif separator == "\t" and file.suffix.lower() == ".txt" and not lines[0][1].startswith('"'):
        rows = [(n, [cell.strip() for cell in line.rstrip().split("\t")]) for n, line in lines]
    elif all(re.fullmatch(r'[^",]+, "(\\.|[^"\\])*"', line) for _, line in lines):  # ICDAR escapes its quotes
        rows = [(n, re.sub(r"\\(.)", r"\1", line[:-1]).split(', "', 1)) for n, line in lines]
    else:
        kept = {n for n, _ in lines}
        rows = [(n, row) for n, row in read_cells(file, text, separator) if n in kept]
    if rows and rows[0][1][1:] and not any(map(is_image, rows[0][1])):
        keys = [key(cell) for cell in rows[0][1]]
        if image_column(keys, settings) is not None and (settings.columns or label_columns(keys, settings)):
            rows = rows[1:]  # a header after all
    if not rows:
        return None
    if settings.columns:
        return _read_named(file, header, rows, settings)
    first = rows[0][1]
    named = [any(map(is_image, row)) for _, row in rows[:_SAMPLE]]
    if not named[0] and not any(row[1:] for _, row in rows):  # one column, perhaps under a header
        named[0] = True
    # Without extensions, only a number tells a first row from a header.
    if not named[0] and (any(named) or not re.search(r"\d", first[0])):
        return None

    def only_names() -> Sheet:
        return Sheet(file.name, [Row(row[0], "", line=line) for line, row in rows])

    if not any(any(row[1:]) for _, row in rows):
        raise OnlyNames(
            f"{file} names images, but gives no labels: put each one's text after its path",
            only_names(),
        )
    wide = sum(any(row[2:]) for _, row in rows) > len(rows) / 2
    if wide or (settings.labels != "text" and hold_boxes([" ".join(row[1:]) for _, row in rows[:_SAMPLE]])):
        raise NoLabels(
            f"{file} has no header, and more than a label after each image ({lines[0][1][:60]}): name its "
            "columns in order, as in --set task.columns=image,left,top,right,bottom,class"
            + ("" if wide else ". If all that is the text, --set task.labels=text"),
            only_names(),
        )
    if named[0] and not is_image(first[0]):
        header.reverse()
    return read_rows(file, header, rows, settings) if settings.label_column == "label" else None


def _read_alternatives(
    file: Path, lines: list[tuple[int, str]], several: dict[int, re.Match[str]], settings: LabelSettings
) -> Sheet:
    """PaddleOCR's `["1.jpg", "1b.jpg"]<TAB>text` gives several pictures of one text, which form a group."""
    rows: Lines = []
    for n, line in lines:
        if n in several:
            names = re.findall(r'"([^"]+)"', several[n][1])
            rows += [(n, [name, several[n][2].strip(), names[0]]) for name in names]
        else:
            rows.append((n, [cell.strip() for cell in line.split("\t", 1)]))
    return read_rows(file, ["image", "label", "group"], rows, settings)._replace(grouped_by="line")


def hold_boxes(texts: Sequence[str]) -> bool:
    """Whether these are mostly annotations with coordinates, and not texts."""
    numbers = (
        sum(bool(_NUMBER.fullmatch(word)) for word in re.split(r"[\s,;\[\]]+", text)) for text in texts
    )
    return sum(count >= 4 for count in numbers) > len(texts) / 2


def _is_remark(line: str) -> bool:
    return line.startswith(("#", "sep=")) and not re.match(rf"#\S*{IMAGE_ENDING}", line)


def _separator(lines: Sequence[str]) -> str:
    """What follows the image's name, or else what every line holds."""
    if after := [found[1][-1] for found in map(_AFTER_PATH.search, lines) if found and found[1]]:
        return statistics.mode(after)
    return next((mark for mark in "\t;,|" if all(mark in line for line in lines)), " ")


def _by_spaces(line: str, header: list[str], settings: LabelSettings) -> list[str]:
    """A path may hold spaces, and so may the last cell."""
    path = _PATH.fullmatch(line) if image_column([key(name) for name in header], settings) == 0 else None
    if not path:
        return line.split(None, len(header) - 1)
    return [path[1], *(path[2] or "").strip().split(None, max(0, len(header) - 2))]


def _read_named(file: Path, header: list[str], rows: Lines, settings: LabelSettings) -> Sheet:
    line, row = max(rows, key=lambda numbered: sum(map(bool, numbered[1])))
    if len(row) < len(header) or any(row[len(header) :]):
        raise UsageError(
            f"{file}, line {line} has {len(row)} cells, but task.columns names {len(header)}: name each, "
            "with any unusual word for one that is not needed"
        )
    return read_rows(file, header, rows, settings)
