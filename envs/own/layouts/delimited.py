"""Cuts delimited text into cells, without losing a label's quotation marks."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...usage.errors import UsageError
from .columns import Lines

SEPARATORS = ",;\t|"
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def cells(text: str, separator: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with their lines' numbers."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, **dialect)
    return ((reader.line_num, row) for raw in reader if any(row := [cell.strip() for cell in raw]))


def read_cells(file: Path, text: str, separator: str) -> Lines:
    literal = '"' not in text or (separator == "\t" and not _written_as_csv(text))
    if not literal:
        _refuse_stray_quotes(file, text, separator)
    try:
        return list(cells(text, separator, quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL))
    except csv.Error as error:
        raise UsageError(f"{file} cannot be read as a table ({error})") from None


def _written_as_csv(text: str) -> bool:
    """Whether the quotes in tab-separated text wrap cells, as a spreadsheet's do, or are part of them.

    A program quotes a whole column, or else the cells that need it, and leaves no quote bare.
    """
    quoted = re.compile(rf"(?<![^\t\r\n]) *({_QUOTED.pattern}) *(?![^\t\r\n])")
    found = quoted.findall(text)
    if '"' in quoted.sub("", text):
        return False
    lines = [line for line in text.splitlines() if "\t" in line.strip()]
    by_column = all('"' in line for line in lines[1:]) or any(line.startswith('"') for line in lines)
    return by_column or all(re.search(r'[",;\t\n]', cell[1:-1]) for cell in found)


def _refuse_stray_quotes(file: Path, text: str, separator: str) -> None:
    """A lenient reader drops the quotes of `"KT" 23`, and lets an open one swallow the rows below it."""
    tight = re.sub(rf'" +(?=[{separator}\r\n]|\Z)', '"', text)
    reader = csv.reader(
        io.StringIO(tight, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 0
    try:
        for _ in reader:
            line = reader.line_num
    except csv.Error:
        raise UsageError(
            f"{file}, line {line + 1}: a stray or unclosed quote. Put the whole cell in quotes, and double "
            'those inside it: """KT"" 23"'
        ) from None
