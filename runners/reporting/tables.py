"""A board as a table, for the terminal, Markdown, LaTeX and spreadsheets. Users' text stays text in each."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from ...envs.usage.console import printable
from .published import published
from .results import Board, Row


class Cell(NamedTuple):
    text: str
    value: float | None = None
    """What it sorts by, if it is a number."""
    note: str = ""


class Column(NamedTuple):
    name: str
    cells: list[Cell]

    @property
    def numeric(self) -> bool:
        return any(cell.value is not None for cell in self.cells)


def compact(number: float) -> str:
    size, suffix = next(
        (pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if number >= 0.9995 * pair[0]), (1, "")
    )
    return f"{number / size:.3g}{suffix}"


def number_cell(
    metric: str, form: Callable[[float], str], interval: bool = False, split: str = "test"
) -> Callable[[Row], Cell]:
    def cell(row: Row) -> Cell:
        if (mean := row.mean(metric, split)) is None:
            return Cell("-")
        margin = row.margin(metric) if interval else None
        return Cell(form(mean) + ("" if margin is None else f" ± {form(margin).removesuffix('%')}"), mean)

    return cell


def _published(row: Row) -> Cell:
    figure = published(row)
    return Cell(f"{figure[0]:.2%}", *figure) if figure else Cell("-")


def steps_cell(row: Row) -> Cell:
    steps = statistics.fmean(result.record.steps for result in row.results)
    return Cell(f"{steps:,.0f}", steps) if steps else Cell("-")


def columns(board: Board, only: Sequence[str] | None = None) -> list[Column]:
    """The columns that have something to show."""
    percent = "{:.2%}".format
    makers: dict[str, Callable[[Row], Cell]] = {
        "agent": lambda row: Cell(row.label + "*" * (not row.contends))
    }
    if board.sequence:
        makers["characters"] = number_cell("character_accuracy", percent, True)
    makers |= {
        "whole" if board.sequence else "accuracy": number_cell("sequence_accuracy", percent, True),
        "validation": number_cell("character_accuracy", percent, split="validation"),
        "published": _published,
        "IoU": number_cell("iou", "{:.2f}".format, True),
        "values read": number_cell("values_read", compact),
        "FLOPs": number_cell("flops", compact),
        "parameters": number_cell("parameters", compact),
        "ms": number_cell("latency_ms", "{:.1f}".format),
        "steps": steps_cell,
        "seeds": lambda row: Cell(str(len(row.results)), len(row.results)),
        "supervision": lambda row: Cell(row.record.supervision),
        "rule": lambda row: Cell(row.record.rule),
    }
    made = (
        Column(name, list(map(make, board.rows))) for name, make in makers.items() if not only or name in only
    )
    return [column for column in made if any(cell.text != "-" for cell in column.cells)]


def _lines(table: list[Column], escape: Callable[[str], Any]) -> list[list[Any]]:
    """The header, then each row."""
    texts = ([column.name, *(cell.text for cell in column.cells)] for column in table)
    return [[escape(printable(text)) for text in line] for line in zip(*texts, strict=True)]


def terminal(board: Board, width: int) -> list[Table]:
    """Cut into several tables where `width` is too narrow for one, so that no number is ever clipped."""
    first, *rest = columns(board)
    parts = [[first]]
    for column in rest:
        if (
            len(parts[-1]) > 1
            and sum(max(len(c.name), *(len(cell.text) for cell in c.cells)) + 2 for c in [*parts[-1], column])
            > width
        ):
            parts.append([first])
        parts[-1].append(column)
    tables = []
    for part in parts:
        table = Table(
            box=box.SIMPLE_HEAD, padding=(0, 1), collapse_padding=True, pad_edge=False, show_edge=False
        )
        header, *lines = _lines(part, Text)
        for name, column in zip(header, part, strict=True):
            table.add_column(name, justify="right" if column.numeric else "left", overflow="fold")
        for line in lines:
            table.add_row(*line)
        tables.append(table)
    return tables


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)


def markdown(board: Board, only: Sequence[str] | None = None) -> str:
    table = columns(board, only)
    header, *lines = _lines(table, markdown_text)
    rule = ["--:" if column.numeric else "---" for column in table]
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *lines))


_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def latex(board: Board) -> str:
    """It needs the booktabs package."""
    table = columns(board)
    header, *lines = (
        " & ".join(line) + r" \\" for line in _lines(table, lambda text: text.translate(_LATEX))
    )
    layout = "".join("r" if column.numeric else "l" for column in table)
    body = [
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        header,
        r"\midrule",
        *lines,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{printable(board.title).translate(_LATEX)}}}",
            *body,
            r"\end{table}",
            "",
        ]
    )


def spreadsheet(runs: list[dict[str, Any]]) -> str:
    """One line per run. Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def flat(run: dict[str, Any]) -> dict[str, Any]:
        cells = run | {
            f"validation_{name}": run["validation"].get(name)
            for name in ("sequence_accuracy", "character_accuracy")
        }
        cells["settings"] = " ".join(f"{key}={value}" for key, value in run["settings"].items())
        del cells["validation"]
        return {
            k: f"'{v}" if isinstance(v, str) and re.match(r"\s*[=+\-@]|[\t\r]", v) else v
            for k, v in cells.items()
        }

    text, lines = io.StringIO(), list(map(flat, runs))
    writer = csv.DictWriter(text, list(dict.fromkeys(name for line in lines for name in line)))
    writer.writeheader()
    writer.writerows(lines)
    return "\ufeff" + text.getvalue()  # the mark tells Excel that it is UTF-8
