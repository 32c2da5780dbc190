"""Plots accuracy, FLOPs and latency against the image's side."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import typer
from cells import rows_table
from matplotlib.ticker import FuncFormatter, NullLocator

from glimpsegym.runners.reporting.figures import figure
from glimpsegym.runners.reporting.results import Row, boards, read_results
from glimpsegym.runners.reporting.tables import compact

AGENTS = ("scout", "cram", "cnn")
PANELS = {  # metric: title, scale, and the form of a tick
    "sequence_accuracy": ("test accuracy", "linear", "{:.0%}".format),
    "flops": ("FLOPs per image", "log", compact),
    "latency_ms": ("latency, ms", "linear", compact),
}


def draw_scaling(rows: Iterable[Row], out: Path) -> None:
    lines: dict[str, dict[int, Row]] = defaultdict(dict)
    for row in rows:
        if row.config.agent in AGENTS:
            name = row.config.agent + ", image halved" * ("agent.size" in row.config.overrides)
            lines[name][row.config.spec.width] = row
    sides = sorted({side for line in lines.values() for side in line})
    with figure(10, 3) as drawn:
        for axes, (metric, (title, scale, form)) in zip(drawn.subplots(1, 3), PANELS.items(), strict=True):
            for name, line in lines.items():
                colour, marker = next(iter(line.values())).look
                values = [line[side].mean(metric) for side in sorted(line)]
                dashes = "-" if name in AGENTS else "--"
                axes.plot(sorted(line), values, dashes, color=colour, marker=marker, label=name)
            axes.set(title=title, xlabel="image side, pixels", xscale="log", yscale=scale)
            axes.set_xticks(sides, map(str, sides))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _, form=form: form(value)))
        drawn.axes[0].legend()
        drawn.tight_layout()
        drawn.savefig(out, metadata={"Date": None})


def main(studies: list[Path], out: Path = Path("docs/images/scaling.svg")) -> None:
    """Plots studies of your own, and prints their table."""
    rows = [row for study in studies for board in boards(read_results(study)) for row in board.rows]
    draw_scaling(rows, out)
    print(rows_table(rows, "agent", "side", "accuracy", "FLOPs", "ms", "steps"))


if __name__ == "__main__":
    typer.run(main)
