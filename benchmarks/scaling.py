"""Draws docs/images/scaling.svg and prints its table, from the studies that docs/performance.md names."""

from collections import defaultdict
from pathlib import Path

import typer
from matplotlib.ticker import FuncFormatter, NullLocator
from timing import table

from glimpsegym.runners.reporting.figures import figure
from glimpsegym.runners.reporting.results import Row, read_results
from glimpsegym.runners.reporting.tables import compact

AGENTS = ("scout", "cram", "cnn")
PANELS = {
    "sequence_accuracy": ("test accuracy", "{:.1%}".format),
    "flops": ("FLOPs per image", compact),
    "latency_ms": ("latency, ms", compact),
}


def main(studies: list[Path], out: Path = Path("docs/images/scaling.svg")) -> None:
    lines: dict[str, dict[int, Row]] = defaultdict(dict)
    for result in (result for study in studies for result in read_results(study)):
        config = result.config
        if config.agent in AGENTS:
            name = config.agent + ", image halved" * ("agent.size" in config.overrides)
            lines[name][config.spec.width] = Row(name, [result])
    sides = sorted({side for rows in lines.values() for side in rows})
    with figure(10, 3) as drawn:
        for axes, (metric, (title, form)) in zip(drawn.subplots(1, 3), PANELS.items(), strict=True):
            for name, rows in lines.items():
                colour, marker = next(iter(rows.values())).look
                values = [rows[side].mean(metric) for side in sorted(rows)]
                axes.plot(
                    sorted(rows),
                    values,
                    "-" if name in AGENTS else "--",
                    color=colour,
                    marker=marker,
                    label=name,
                )
            axes.set(
                title=title,
                xlabel="image side, pixels",
                xscale="log",
                yscale="linear" if "accuracy" in metric else "log",
            )
            axes.set_xticks(sides, map(str, sides))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _, form=form: form(value)))
        drawn.axes[0].legend()
        drawn.tight_layout()
        drawn.savefig(out, metadata={"Date": None})
    rows = [
        [
            name,
            str(side),
            *(form(row.mean(metric)) for metric, (_, form) in PANELS.items()),
            f"{row.record.steps:,}",
        ]
        for name in lines
        for side, row in sorted(lines[name].items())
    ]
    print(table(["agent", "side", *(title for title, _ in PANELS.values()), "steps"], rows))


if __name__ == "__main__":
    typer.run(main)
