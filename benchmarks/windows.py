"""Plots the side of the last window against the digit's, on the test scenes that a run keeps."""

from pathlib import Path

import typer
from matplotlib.ticker import NullLocator

from glimpsegym.runners.reporting.figures import INK, figure
from glimpsegym.runners.reporting.looks import LOOKS
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.store.replay import load_replay

TICKS = (14, 20, 28, 40, 56, 84)


def main(chosen: Path, fixed: Path, out: Path = Path("docs/images/windows.svg")) -> None:
    """Takes two runs of `cram` on `scaled-mnist`: one that chooses its window's size, and one that cannot."""
    _, scenes, trace, _ = load_replay(RunFolder(chosen), RunFolder(chosen).config().spec)
    side = RunFolder(fixed).config().agent_settings["window"][0]
    digits, windows = (boxes[:, 0, 2:].prod(1).sqrt() for boxes in (scenes.boxes, trace.boxes))
    with figure(4.6, 3.8) as drawn:
        axes = drawn.add_subplot(
            xscale="log", yscale="log", xlabel="digit's side, pixels", ylabel="last window's side, pixels"
        )
        axes.scatter(digits, windows, 14, LOOKS["cram"].colour, label="chosen by the policy")
        axes.axhline(side, color=INK, linewidth=1, label="best fixed size")
        axes.plot(TICKS, TICKS, ":", color=INK, linewidth=1, label="the digit's own size")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(TICKS, map(str, TICKS))
            axis.set_minor_locator(NullLocator())
        axes.legend()
        drawn.savefig(out, bbox_inches="tight", metadata={"Date": None})


if __name__ == "__main__":
    typer.run(main)
