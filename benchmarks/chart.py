"""The README's chart of accuracy against cost."""

import math
from collections.abc import Sequence
from pathlib import Path

from cells import Table
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter
from measured import Entry, Measured
from tables import CHART

from glimpsegym.runners.reporting.figures import INK, figure
from glimpsegym.runners.reporting.looks import looks
from glimpsegym.runners.reporting.tables import compact

PICTURE = "docs/images/cost.svg"
_MARGIN = 1.6  # the factor by which a panel reaches past its cheapest and its dearest agent


def _panels(entries: Sequence[Entry]) -> dict[str, list[Measured]]:
    panels = {title: Table([experiment], "").rows(entries) for title, experiment in CHART.items()}
    return {title: rows for title, rows in panels.items() if rows}


def chart_part(entries: Sequence[Entry]) -> str:
    """The README's line for the chart, if there is anything to draw."""
    words = "Whole labels right against FLOPs per image, for each agent"
    return f"![{words}]({PICTURE})\n" if _panels(entries) else ""


def _draw_panel(axes: Axes, rows: list[Measured], styles: dict[str, dict]) -> None:
    costs = [row.mean("flops") or 1 for row in rows]
    for row, cost in zip(rows, costs, strict=True):
        axes.plot(cost, row.mean("sequence_accuracy"), clip_on=False, **styles[row.label])
    low, high = min(costs) / _MARGIN, max(costs) * _MARGIN
    axes.set(xscale="log", xlim=(low, high), xlabel="FLOPs per image")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 20 else (1, 3)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda cost, _: compact(cost)))
    # The axis leaves room below the worst agent, so that a small gap does not fill the panel.
    worst = min(row.mean("sequence_accuracy") or 0 for row in rows)
    axes.set_ylim(max(0, math.floor(10 * worst - 0.5) / 10), 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))


def draw_chart(entries: Sequence[Entry], out: Path) -> None:
    """An agent has the colour that the reports give it, and a hollow marker where it has settings."""
    if not (panels := _panels(entries)):
        out.unlink(missing_ok=True)
        return
    labels = {row.label: row.key.agent for rows in panels.values() for row in rows}
    agents = list(dict.fromkeys(labels.values()))
    look = dict(zip(agents, looks(agents), strict=True))
    styles = {
        label: {
            "color": look[agent].colour,
            "marker": look[agent].marker,
            "fillstyle": "full" if label == agent else "none",
            "markersize": 9,
            "linestyle": "none",
        }
        for label, agent in labels.items()
    }
    with figure(3 * len(panels), 3.5) as drawn:
        drawn.set_layout_engine("constrained")
        for axes, (title, rows) in zip(
            drawn.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            _draw_panel(axes, rows, styles)
            axes.set_title(
                f"{title}\n{rows[0].key.preset} preset, {rows[0].key.budget}", fontsize=11, color=INK
            )
        drawn.axes[0].set_ylabel("whole labels right")
        handles = [Line2D([], [], label=label, **style) for label, style in styles.items()]
        drawn.legend(
            handles=handles,
            loc="outside lower center",
            ncols=2 * len(panels) + 1,
            handletextpad=0.1,
            columnspacing=1,
        )
        drawn.savefig(out, facecolor="white", metadata={"Date": None})
