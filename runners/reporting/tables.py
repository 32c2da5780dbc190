"""A board as a table, for the terminal, Markdown, LaTeX and spreadsheets. Users' text stays text in each."""

import re
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from ...envs.usage.console import printable
from ...envs.usage.errors import unknown
from ..store.cells import UTF8_MARK, csv_text
from .published import published
from .results import ACCURACY, Board, Row, interval


class Cell(NamedTuple):
    text: str
    value: float | None = None
    """What it sorts by, if it is a number."""


class Column(NamedTuple):
    name: str
    meaning: str
    cells: list[Cell]

    @property
    def numeric(self) -> bool:
        return any(cell.value is not None for cell in self.cells)


_KEYS = (
    *("agent", "cer", "characters", "accuracy", "majority", "balanced", "auc", "validation", "calibration"),
    *("published", "iou", "on_target", "glimpses", "values_read", "flops", "parameters", "onnx_ms"),
    *("torch_ms", "steps", "seeds", "supervision", "rule"),
)
_SAME = {
    "whole": "accuracy",
    "validation_cer": "validation",
    "sequence_accuracy": "accuracy",
    "character_accuracy": "characters",
    "majority_accuracy": "majority",
    "balanced_accuracy": "balanced",
    "calibration_error": "calibration",
    "latency_ms": "torch_ms",
}

_NESTED = ("curve", "per_class")  # metrics that are no column of a spreadsheet, even where they are None

Form = Callable[[float], str]
percent: Form = "{:.2%}".format


def compact(number: float) -> str:
    size, suffix = next(
        (pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if number >= 0.9995 * pair[0]), (1, "")
    )
    return f"{number / size:.3g}{suffix}"


def milliseconds(time: float) -> str:
    return f"{time:.2f}" if time < 1 else f"{time:.1f}"


def number(mean: float | None, form: Form, margin: float | None = None) -> Cell:
    """A share whose interval would pass 0 or 1 is shown with the interval's ends instead."""
    if mean is None:
        return Cell("-")
    if margin is None or mean > 1:  # a CER may be
        return Cell(form(mean), mean)
    low, high, half = (form(figure).removesuffix("%") for figure in (*interval(mean, margin), margin))
    return Cell(
        f"{form(mean)} ± {half}" if margin <= min(mean, 1 - mean) else f"{form(mean)} ({low} to {high})", mean
    )


def _mean(metric: str, form: Form, split: str = "test") -> Callable[[Row], Cell]:
    return lambda row: number(row.mean(metric, split), form)


def _share(metric: str, form: Form = percent) -> Callable[[Row], Cell]:
    return lambda row: number(row.mean(metric), form, row.margin(metric))


def _published(row: Row) -> Cell:
    figure = published(row)
    return Cell(f"{percent(figure.accuracy)}†", figure.accuracy) if figure else Cell("-")


def _steps(row: Row) -> Cell:
    return number(statistics.fmean(result.record.steps for result in row.results) or None, "{:,.0f}".format)


def _every_column(board: Board) -> list[Column]:
    unit = "symbols" if board.sequence else "classes"
    makers: list[tuple[str, str, Callable[[Row], Cell]]] = [
        ("agent", "", lambda row: Cell(row.label if row.contends else f"{row.label}*"))
    ]
    if board.sequence:
        makers.append(("CER", "the edits that would mend the answers, per true character", _share("cer")))
        makers.append(("characters", "the share of a label's characters that are right", _share(ACCURACY)))
    makers += [
        (
            "whole" if board.sequence else "accuracy",
            "the share of images whose whole label is right",
            _share("sequence_accuracy"),
        ),
        (
            "majority",
            "that share for always giving the commonest answer",
            lambda _: number(board.majority, percent),
        ),
        (
            "balanced",
            f"the mean recall over the {unit}, so that rare ones count as much",
            _mean("balanced_accuracy", percent),
        ),
        (
            "AUC",
            "how well the probabilities tell each class from the rest: 0.5 is chance",
            _share("auc", "{:.3f}".format),
        ),
        (
            "validation CER" if board.ranked_by == "cer" else "validation",
            f"{'CER' if board.ranked_by == 'cer' else board.accuracy_name} on validation scenes: "
            "choose settings by it",
            _mean(board.ranked_by, percent, "validation"),
        ),
        (
            "calibration",
            "the mean gap between confidence and accuracy: 0 is best",
            _mean("calibration_error", "{:.3f}".format),
        ),
        ("published", "a paper's own figure", _published),
        (
            "IoU",
            "the overlap of the agent's box, or last window, with the true box",
            _share("iou", "{:.2f}".format),
        ),
        ("on target", "the share of symbols inside the window that gave the answer", _share("on_target")),
        ("glimpses", "taken per image, the opening one included", _mean("glimpses", "{:.1f}".format)),
        ("values read", "input values that the network gets, per image", _mean("values_read", compact)),
        ("FLOPs", "arithmetic per image", _mean("flops", compact)),
        ("parameters", "the network's size", _mean("parameters", compact)),
        ("ONNX ms", "one image on one thread, exported to ONNX Runtime", _mean("onnx_ms", milliseconds)),
        (
            "torch ms",
            "one image on one thread in torch, with Python's overhead",
            _mean("latency_ms", milliseconds),
        ),
        ("steps", "training steps taken", _steps),
        ("seeds", "runs in the row", lambda row: Cell(str(len(row.results)), len(row.results))),
        ("supervision", "what it learned from", lambda row: Cell(row.record.supervision)),
        ("rule", "how it learned", lambda row: Cell(row.record.rule)),
    ]
    return [Column(name, meaning, list(map(make, board.rows))) for name, meaning, make in makers]


def _key(name: str) -> str:
    key = re.sub(r"[\s-]+", "_", name.strip().lower())
    return _SAME.get(key, key)


def chosen_columns(names: str | Sequence[str]) -> list[str]:
    """Columns as a user names them: by their headers or their metrics, in any letter case."""
    names = names.split(",") if isinstance(names, str) else names
    keys = list(dict.fromkeys(map(_key, filter(str.strip, names))))
    for key in keys:
        if key not in _KEYS:
            raise unknown("column", key, _KEYS)
    return keys


def columns(board: Board, usual: Sequence[str] = ()) -> list[Column]:
    """The agent, then the board's chosen columns, or else the `usual` ones, or else all. Those that have
    nothing to show are left out."""
    every = {_key(column.name): column for column in _every_column(board)}
    # Characters in their places stand in for the edit distance that formats 1 and 2 did not record.
    unasked = {"on_target", "characters"} if board.ranked_by == "cer" else {"on_target"}
    keys = board.columns or [key for key in usual or every if key not in unasked]
    shown = (every[key] for key in dict.fromkeys(["agent", *keys]) if key in every)
    return [column for column in shown if any(cell.text != "-" for cell in column.cells)]


def text_lines(table: list[Column], escape: Callable[[str], Any]) -> list[list[Any]]:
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
        header, *lines = text_lines(part, Text)
        for name, column in zip(header, part, strict=True):
            table.add_column(name, justify="right" if column.numeric else "left", overflow="fold")
        for line in lines:
            table.add_row(*line)
        tables.append(table)
    return tables


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)


def markdown(board: Board) -> str:
    table = columns(board)
    header, *lines = text_lines(table, markdown_text)
    rule = ["--:" if column.numeric else "---" for column in table]
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *lines))


def spreadsheet(runs: list[dict[str, Any]]) -> str:
    """One line per run."""

    def flat(run: dict[str, Any]) -> dict[str, Any]:
        cells = {
            name: value
            for name, value in run.items()
            if not isinstance(value, dict | list) and name not in _NESTED
        }
        cells["settings"] = " ".join(f"{key}={value}" for key, value in run["settings"].items())
        return cells | {
            f"validation_{name}": run["validation"].get(name)
            for name in ("sequence_accuracy", ACCURACY, "cer", "auc")
        }

    lines = list(map(flat, runs))
    header = list(dict.fromkeys(name for line in lines for name in line))
    return UTF8_MARK + csv_text(header, ([line.get(name) for name in header] for line in lines))
