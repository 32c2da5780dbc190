"""A board's charts, as SVG and PDF."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from ...envs.usage.console import printable
from ..store.stress import UNITS
from .curves import Line, budget_line, coverage_line, stress_line, sweeps, threshold_line
from .results import Board, Row, interval
from .tables import compact

INK = "#222222"
"""The colour of text and axes, which the page swaps for its own."""
_CURVE_SCENES = 512  # that a learning curve is scored on, where its points do not say
_ROUND, _MOST_TICKS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)), 6
_STYLE: Any = {
    **dict.fromkeys(
        ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"), INK
    ),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math", "legend.frameon"), False),
    **{
        "svg.fonttype": "none",
        "pdf.fonttype": 42,  # journals refuse Type 3 fonts
        "svg.hashsalt": "glimpsegym",
        "axes.grid": True,
        "grid.alpha": 0.12,
        "font.size": 11,
    },
}
_FRONT: dict[str, Any] = {"color": INK, "alpha": 0.4, "linewidth": 1}


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The `(cost, accuracy)` points that no cheaper point matches, cheapest first."""
    front: list[tuple[float, float]] = []
    for point in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or point[1] > front[-1][1]:
            front.append(point)
    return front


def _styled(board: Board) -> Iterator[tuple[Row, Any]]:
    """Markers are hollow, so that none hides another. The page finds a row's marks by their `gid`."""
    for number, row in enumerate(board.rows):
        colour, marker = row.look
        yield row, {"color": colour, "marker": marker, "fillstyle": "none", "gid": f"row-{number}"}


def _plot(axes: Axes, line: Line, style: Any, **changes: Any) -> None:
    if len(line) > 1:
        axes.plot(*zip(*line, strict=True), **{"markersize": 4, "linewidth": 1.2} | style | changes)


def _log_ticks(axes: Axes) -> None:
    """At most six round numbers, so that their labels never meet."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.set_xlim(low := low / 1.4, high := high * 1.4)
    choices = (LogLocator(subs=subs, numticks=99).tick_values(low, high) for subs in _ROUND)
    within = [[tick for tick in ticks if low <= tick <= high] for ticks in choices]
    ticks = next((ticks for ticks in within if len(ticks) <= _MOST_TICKS), within[-1])
    axes.set_xticks(ticks[:: -(-len(ticks) // _MOST_TICKS) or 1])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))


def _against_cost(metric: str) -> Callable[[Axes, Board], None]:
    def draw(axes: Axes, board: Board) -> None:
        rivals, drawn = [], []
        spread = max(np.ptp([row.accuracy for row in board.rows]), 0.01)
        for row, style in _styled(board):
            if not (cost := row.mean(metric)):
                continue
            under = sum(
                abs(np.log(cost / x)) < 0.05 and abs(row.accuracy - y) < spread / 30 for x, y in drawn
            )
            axes.plot(cost, row.accuracy, markersize=8 + 5 * min(under, 4), markeredgewidth=1.8, **style)
            if margin := row.margin(board.ranked_by):
                axes.plot([cost] * 2, interval(row.accuracy, margin), linewidth=1, **style | {"marker": "_"})
            if metric != "onnx_ms":
                _plot(axes, budget_line(row, metric), style, linestyle=":")
                _plot(axes, threshold_line(row, metric), style, marker=".")
            drawn.append((cost, row.accuracy))
            if row.contends and not board.no_better(row):
                rivals.append(drawn[-1])
        for rows in sweeps(board):
            line = [(cost, row.accuracy) for row in rows if (cost := row.mean(metric))]
            _plot(axes, line, {"color": rows[0].look.colour, "gid": "sweep"}, linestyle="--", zorder=1)
        if len(front := pareto_front(rivals)) > 1:
            axes.step(*zip(*front, strict=True), where="post", zorder=1, gid="front", **_FRONT)
        if axes.has_data():
            _log_ticks(axes)

    return draw


def _by_glimpse(axes: Axes, board: Board) -> None:
    for row, style in _styled(board):
        if curves := [result.record.by_glimpse for result in row.results if result.record.by_glimpse]:
            longest = max(map(len, curves))
            mean = np.mean([np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves], 0)
            first = int(mean[0] == 0)  # an agent gives no answer at its opening glance
            if longest > first:
                axes.plot(np.arange(1, longest + 1)[first:], mean[first:], **style)
    axes.xaxis.set_major_locator(MaxNLocator(_MOST_TICKS, integer=True, min_n_ticks=1))


def _coverage(axes: Axes, board: Board) -> None:
    for row, style in _styled(board):
        _plot(axes, coverage_line(row), style)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _stress(disturbance: str, axes: Axes, board: Board) -> None:
    for row, style in _styled(board):
        _plot(axes, stress_line(row, disturbance), style, markersize=6)
    axes.xaxis.set_major_locator(MaxNLocator(_MOST_TICKS - 1, steps=[1, 2, 2.5, 5, 10]))


def _learning(by_time: bool) -> Callable[[Axes, Board], None]:
    def draw(axes: Axes, board: Board) -> None:
        for row, style in _styled(board):
            for _, config, record in row.results:
                points = record.history
                x = [point.seconds if by_time else point.step * config.train.batch_size for point in points]
                if points:
                    axes.plot(
                        x,
                        [max(0, row.accuracy_in(dict(point))) for point in points],
                        markersize=4,
                        linewidth=1.2,
                        **style,
                    )
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(_MOST_TICKS - 1, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))

    return draw


def _on(name: str, counts: Iterable[int], split: str) -> str:
    return f"{name}, on {' or '.join(f'{count:,}' for count in sorted(set(counts)))} {split} scenes"


def _plans(board: Board) -> dict[str, tuple[str, str, str, Callable[[Axes, Board], None]]]:
    """By file name: the caption, what is across and what is up, and how to draw it."""
    name, records = board.accuracy_name, [result.record for row in board.rows for result in row.results]
    quick = [
        record.history[0].scenes or min(_CURVE_SCENES, int(record.validation.get("scenes") or 0))
        for record in records
        if record.history
    ]
    test, validation = _on(name, [board.scenes], "test"), _on(name, quick, "validation")
    stressed = _on(name, (record.scenes for row in board.rows for record in row.stress), "test")
    placed, whole = (
        _on(text if board.sequence else name, [board.scenes], "test")
        for text in ("character accuracy", "whole labels")
    )
    return {
        "flops": ("Accuracy against computation", "FLOPs per image", test, _against_cost("flops")),
        "latency": (
            "Accuracy against time",
            "ms per image, under ONNX Runtime",
            test,
            _against_cost("onnx_ms"),
        ),
        "values": (
            "Accuracy against values read",
            "input values per image",
            test,
            _against_cost("values_read"),
        ),
        "glimpses": (
            "Accuracy against glimpses used",
            "glimpses, the opening one included",
            placed,
            _by_glimpse,
        ),
        "coverage": ("Accuracy of the surest answers", "share of the images answered", whole, _coverage),
        "time": ("Learning by time", "seconds of training", validation, _learning(by_time=True)),
        "scenes": ("Learning by scenes seen", "training scenes", validation, _learning(by_time=False)),
        **{
            f"stress-{kind}": (f"Accuracy under {kind}", unit, stressed, partial(_stress, kind))
            for kind, unit in UNITS.items()
        },
    }


class Chart(NamedTuple):
    caption: str
    bare: str
    """For the page, which has one legend for all its charts."""
    with_legend: str
    pdf: bytes
    """Empty, unless it was asked for."""


@contextmanager
def figure(width: float = 4.8, height: float = 3.2) -> Iterator[Figure]:
    """A figure in the report's style. Save it inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((width, height))


def to_svg(drawn: Figure) -> str:
    text = io.StringIO()
    drawn.savefig(text, format="svg", transparent=True, bbox_inches="tight", metadata={"Date": None})
    return text.getvalue()


def _to_pdf(drawn: Figure) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of a row's letters that the font lacks
        drawn.savefig(content, format="pdf", bbox_inches="tight", metadata={"CreationDate": None})
    return content.getvalue()


def line_keys(board: Board) -> list[tuple[Any, str]]:
    """The kinds of line that the charts of cost have: matplotlib's name for each, and its meaning."""
    kinds = [
        (":", "fewer glimpses", any(len(budget_line(row, "flops")) > 1 for row in board.rows)),
        ("-", "stopping when sure", any(threshold_line(row, "flops") for row in board.rows)),
        ("--", "a sweep", bool(sweeps(board))),
    ]
    return [(style, meaning) for style, meaning, shown in kinds if shown]


def charts(board: Board, pdf: bool = False) -> dict[str, Chart]:
    """Each chart that has something to show, by name."""
    made = {}
    for name, (caption, across, up, draw) in _plans(board).items():
        with figure() as drawn:
            axes = drawn.add_subplot(xlabel=across)
            draw(axes, board)
            if not axes.has_data():
                continue
            axes.set_title(up, loc="left", fontsize=11)
            low, high = axes.get_ylim()
            axes.set_ylim(
                max(low, min(-0.02, axes.dataLim.y0 - 0.02)), min(high, 1 + 0.04 * (1 - max(low, 0)))
            )
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            bare, shown = to_svg(drawn), {line.get_gid() for line in axes.lines}
            # The space keeps a name that starts with an underscore, which matplotlib would hide.
            keys = [
                Line2D([], [], label=f" {printable(row.label)}", linestyle="", **style)
                for row, style in _styled(board)
                if style["gid"] in shown
            ]
            if name in ("flops", "values"):
                keys += [
                    Line2D([], [], color=INK, linestyle=style, label=f" {meaning}")
                    for style, meaning in line_keys(board)
                ]
            if "front" in shown:
                keys.append(Line2D([], [], label=" best for its cost", **_FRONT))
            axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(keys) // 16)
            made[name] = Chart(caption, bare, to_svg(drawn), _to_pdf(drawn) if pdf else b"")
    return made
