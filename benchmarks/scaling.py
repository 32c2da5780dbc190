"""Plots accuracy, FLOPs and latency against the image's side."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from matplotlib.ticker import FuncFormatter, NullLocator
from measured import Measured

from glimpsegym.runners.reporting.figures import figure
from glimpsegym.runners.reporting.looks import LOOKS
from glimpsegym.runners.reporting.tables import compact

AGENTS = ("scout", "cram", "cnn")
PANELS = {  # metric: title, scale, and the form of a tick
    "character_accuracy": ("test accuracy", "linear", "{:.0%}".format),
    "flops": ("FLOPs per image", "log", compact),
    "latency_ms": ("latency in torch, ms", "linear", compact),
}


def draw_scaling(rows: Iterable[Measured], out: Path) -> None:
    lines: dict[str, dict[int, Measured]] = defaultdict(dict)
    for row in rows:
        if row.key.task == "cluttered-mnist" and row.key.agent in AGENTS:
            name = row.key.agent + ", image halved" * ("agent.size" in row.key.settings)
            lines[name][int(row.mean("side") or 0)] = row
    sides = sorted({side for line in lines.values() for side in line})
    with figure(10, 3) as drawn:
        for axes, (metric, (title, scale, form)) in zip(drawn.subplots(1, 3), PANELS.items(), strict=True):
            for name, line in lines.items():
                colour, marker = LOOKS[next(iter(line.values())).key.agent]
                values = [line[side].mean(metric) for side in sorted(line)]
                dashes = "-" if name in AGENTS else "--"
                axes.plot(sorted(line), values, dashes, color=colour, marker=marker, label=name)
            axes.set(title=title, xlabel="image side, pixels", xscale="log", yscale=scale)
            axes.set_xticks(sides, map(str, sides))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _, form=form: form(value)))
        drawn.axes[0].legend(fontsize=9)
        drawn.tight_layout()
        drawn.savefig(out, metadata={"Date": None})
