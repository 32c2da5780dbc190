"""What each column of the manual's tables shows of a row of runs."""

from collections.abc import Callable, Sequence

from pages import table

from glimpsegym.runners.reporting.published import CHARACTERS, ERRORS, IOUS
from glimpsegym.runners.reporting.results import Row
from glimpsegym.runners.reporting.tables import compact, number_cell, steps_cell

Maker = Callable[[Row], str]
NAMES = ("task", "agent")


def metric(name: str, form: Callable[[float], str], interval: bool = False) -> Maker:
    return lambda row: number_cell(name, form, interval)(row).text


def _published(figures: dict[str, dict[str, float]], form: str) -> Maker:
    def cell(row: Row) -> str:
        figure = figures.get(row.config.task, {}).get(row.label)
        return "-" if figure is None else form.format(figure)

    return cell


COLUMNS: dict[str, Maker] = {
    "task": lambda row: f"`{row.config.task}`",
    "agent": lambda row: f"`{row.label}`",
    "side": lambda row: str(row.config.spec.width),
    "minutes": lambda row: f"{row.config.minutes:g}",
    "accuracy": metric("character_accuracy", "{:.2%}".format, True),
    "whole label": lambda row: (
        metric("sequence_accuracy", "{:.2%}".format, True)(row) if row.config.spec.sequence else "-"
    ),
    "error": metric("sequence_accuracy", lambda right: f"{1 - right:.2%}"),
    "IoU": metric("iou", "{:.2f}".format),
    "on target": metric("on_target", "{:.1%}".format),
    "r": metric("size_correlation", "{:.2f}".format),
    "glimpses": metric("glimpses", "{:.1f}".format),
    "values read": metric("values_read", compact),
    "FLOPs": metric("flops", compact),
    "ms": metric("latency_ms", "{:.1f}".format),
    "steps": lambda row: steps_cell(row).text,
    "published error": _published(ERRORS, "{:.2f}%"),
    "published accuracy": _published(CHARACTERS, "{:.1f}%"),
    "published IoU": _published(IOUS, "{:.2f}"),
}


def rows_table(rows: Sequence[Row], *header: str, **more: Maker) -> str:
    """`more` adds columns of the table's own. A task is named on its first row."""
    makers = {name: COLUMNS[name] for name in header} | more
    lines = [[make(row) for make in makers.values()] for row in rows]
    for line, row, above in zip(lines[1:], rows[1:], rows, strict=False):
        if header[0] == "task" and row.config.task == above.config.task:
            line[0] = ""
    return table(list(makers), lines, sum(name in NAMES for name in header))
