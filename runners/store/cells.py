"""Tables for spreadsheets, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from ...envs.usage.console import printable

UTF8_MARK = "\ufeff"
"""Start a file with it, so that Excel reads it as UTF-8."""


class Numbers(str):
    """Several numbers of ours in one cell. A minus sign may start it."""


def _safe(cell: object) -> object:
    if isinstance(cell, Numbers) or not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if re.match(r"\s*[=+\-@]", text) else text


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe, and control characters
    are spelt out."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_safe, row) for row in (header, *rows))
    return text.getvalue()
