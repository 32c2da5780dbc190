"""A board's charts, as SVG."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from ...envs.usage.console import printable
from .results import Board, Row, interval
from .tables import compact

INK = "#222222"
"""The colour of text and axes, which the page swaps for its own."""
_CURVE_SCENES = 512  # that a learning curve is scored on, where its points do not say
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
        "font.size": 11,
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
    """Markers are hollow, so that none hides another. The page finds a row's marks by their `gid`."""
    for number, row in enumerate(board.rows):
        colour, marker = row.look
        yield row, {"color": colour, "marker": marker, "fillstyle": "none", "gid": f"row-{number}"}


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
            drawn.append((cost, row.accuracy))
            if row.contends and not board.no_better(row):
                rivals.append(drawn[-1])
        if front := pareto_front(rivals):
            axes.step(*zip(*front, strict=True), where="post", color=INK, alpha=0.4, linewidth=1, zorder=1)
        if axes.has_data():
            axes.set_xscale("log")
            low, high = axes.get_xlim()
            axes.set_xlim(low / 1.4, high * 1.4)
            axes.xaxis.set(
                major_locator=LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)),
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
            for _, config, record in row.results:
                points = record.history
                x = [point.seconds if by_time else point.step * config.train.batch_size for point in points]
                if points:
                    axes.plot(
                        x,
                        [row.accuracy_in(dict(point)) for point in points],
                        markersize=4,
                        linewidth=1.2,
                        **style,
                    )
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))

    return draw


_CHARTS = {  # file name: caption, x axis, which scenes, and how to draw it
    "flops": ("Accuracy against computation", "FLOPs per image", "test", _against_cost("flops")),
    "latency": (
        "Accuracy against time",
        "ms per image, under ONNX Runtime",
        "test",
        _against_cost("onnx_ms"),
    ),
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


class Chart(NamedTuple):
    caption: str
    bare: str
    """For the page, which has one legend for all its charts."""
    with_legend: str


@contextmanager
def figure(width: float = 4.8, height: float = 3.2) -> Iterator[Figure]:
    """A figure in the report's style. Save it inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((width, height))


def to_svg(drawn: Figure) -> str:
    text = io.StringIO()
    drawn.savefig(text, format="svg", transparent=True, bbox_inches="tight", metadata={"Date": None})
    return text.getvalue()


def _scored_on(board: Board, split: str) -> str:
    counts = {board.scenes}
    if split == "validation":
        counts = {
            record.history[0].scenes or min(_CURVE_SCENES, int(record.validation.get("scenes") or 0))
            for row in board.rows
            for _, _, record in row.results
            if record.history
        }
    return f"{board.accuracy_name}, on {' or '.join(f'{count:,}' for count in sorted(counts))} {split} scenes"


def charts(board: Board) -> dict[str, Chart]:
    """Each chart that has something to show, by name."""
    made = {}
    for name, (caption, across, split, draw) in _CHARTS.items():
        with figure() as drawn:
            axes = drawn.add_subplot(xlabel=across)
            draw(axes, board)
            if not axes.has_data():
                continue
            axes.set_title(_scored_on(board, split), loc="left", fontsize=11)
            low, high = axes.get_ylim()
            axes.set_ylim(max(low, -0.02), min(high, 1 + 0.04 * (1 - max(low, 0))))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            bare = to_svg(drawn)
            # The space keeps a name that starts with an underscore, which matplotlib would hide.
            keys = [
                Line2D([], [], label=f" {printable(row.label)}", **style) for row, style in _styled(board)
            ]
            axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(keys) // 16)
            made[name] = Chart(caption, bare, to_svg(drawn))
    return made
