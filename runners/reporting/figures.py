"""A board's charts, as SVG."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from ...envs.usage.console import printable
from .findings import ACCURACY
from .results import Board, Row
from .tables import compact

INK = "#222222"
"""The colour of text and axes, which the page swaps for its own."""
_LEGEND = 10  # rows; past that the legend names agents only
_DASHES = ("-", "--", ":", "-.")
_STYLE: Any = {
    **dict.fromkeys(
        ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"), INK
    ),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math", "legend.frameon"), False),
    **{
        "svg.fonttype": "none",
        "svg.hashsalt": "glimpsegym",
        "axes.grid": True,
        "grid.alpha": 0.12,
        "legend.fontsize": 9,
    },
}


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The `(cost, accuracy)` points that no cheaper point matches, cheapest first."""
    front: list[tuple[float, float]] = []
    for point in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or point[1] > front[-1][1]:
            front.append(point)
    return front


def _styled(board: Board) -> Iterator[tuple[Row, Any]]:
    seen: list[str] = []
    for row in board.rows:
        (colour, marker), variant = row.look, seen.count(row.config.agent)
        seen.append(row.config.agent)
        name = row.label if len(board.rows) <= _LEGEND else "" if variant else row.config.agent
        fill = ("full", "none", "left", "top")[variant % 4]
        # The space keeps a name that starts with an underscore, which matplotlib would hide.
        label = f" {printable(name)}" if name else None
        yield (
            row,
            {
                "color": colour,
                "marker": marker,
                "fillstyle": fill,
                "linestyle": _DASHES[variant % 4],
                "label": label,
            },
        )


def _against_cost(metric: str) -> Callable[[Axes, Board], None]:
    def draw(axes: Axes, board: Board) -> None:
        rivals = []
        for row, style in _styled(board):
            if (cost := row.mean(metric)) and (accuracy := row.mean(ACCURACY)) is not None:
                axes.errorbar(
                    cost, accuracy, row.margin(ACCURACY), capsize=3, markersize=8, **style | {"linestyle": ""}
                )
                rivals += [(cost, accuracy)] * row.contends
        if front := pareto_front(rivals):
            axes.step(
                *zip(*front, strict=True),
                where="post",
                color=INK,
                alpha=0.4,
                linewidth=1,
                label=" Pareto front",
            )
        if axes.has_data():
            axes.set_xscale("log")
            low, high = axes.get_xlim()
            axes.set_xlim(low / 1.4, high * 1.4)
            axes.xaxis.set(
                major_locator=LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)),
                minor_formatter=NullFormatter(),
            )
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))

    return draw


def _by_glimpse(axes: Axes, board: Board) -> None:
    for row, style in _styled(board):
        if curves := [result.record.by_glimpse for result in row.results if result.record.by_glimpse]:
            longest = max(map(len, curves))
            mean = np.mean([np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves], 0)
            axes.plot(np.arange(1, longest + 1), mean, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _learning(by_time: bool) -> Callable[[Axes, Board], None]:
    def draw(axes: Axes, board: Board) -> None:
        for row, style in _styled(board):
            for seed, (_, config, record) in enumerate(
                result for result in row.results if result.record.history
            ):
                x = [
                    point.seconds if by_time else point.step * config.train.batch_size
                    for point in record.history
                ]
                axes.plot(
                    x,
                    [point.character_accuracy for point in record.history],
                    markersize=3,
                    linewidth=1.2,
                    **style | ({"label": None} if seed else {}),
                )
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))

    return draw


CHARTS = {  # file name: caption, x axis, which scenes, and how to draw it
    "flops": ("Accuracy against computation", "FLOPs per image", "test", _against_cost("flops")),
    "values": (
        "Accuracy against values read",
        "input values per image",
        "test",
        _against_cost("values_read"),
    ),
    "glimpses": ("Accuracy against glimpses used", "glimpses, the opening one included", "test", _by_glimpse),
    "time": ("Learning by time", "seconds of training", "validation", _learning(by_time=True)),
    "scenes": ("Learning by scenes seen", "training scenes", "validation", _learning(by_time=False)),
}


@contextmanager
def figure(width: float = 5.6, height: float = 3.3) -> Iterator[Figure]:
    """A figure in the report's style. Save it inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((width, height))


def to_svg(drawn: Figure) -> str:
    text = io.StringIO()
    drawn.savefig(text, format="svg", transparent=True, bbox_inches="tight", metadata={"Date": None})
    return text.getvalue()


def charts(board: Board) -> dict[str, str]:
    """Each chart that has something to show, by name."""
    made = {}
    for name, (_, across, scenes, draw) in CHARTS.items():
        with figure() as drawn:
            axes = drawn.add_subplot(xlabel=across, ylabel=f"{scenes} {board.accuracy_name}")
            draw(axes, board)
            if axes.has_data():
                low, high = axes.get_ylim()
                axes.set_ylim(max(low, -0.02), min(high, 1 + 0.04 * (1 - max(low, 0))))
                axes.yaxis.set_major_formatter(PercentFormatter(1))
                axes.legend(
                    loc="upper center",
                    bbox_to_anchor=(0.45, -0.17),
                    ncols=3,
                    columnspacing=1,
                    handletextpad=0.2,
                )
                made[name] = to_svg(drawn)
    return made
