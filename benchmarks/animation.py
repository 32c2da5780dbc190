"""Draws the README's GIF from finished runs on one task, side by side."""

from pathlib import Path
from typing import Annotated

import typer

from glimpsegym.runners.reporting.reading import Result
from glimpsegym.runners.reporting.results import boards
from glimpsegym.runners.scoring.pictures import save_animation
from glimpsegym.runners.store.folder import RunFolder


def main(
    runs: list[Path],
    out: Path = Path("docs/images/replay.gif"),
    scene: Annotated[
        list[int] | None, typer.Option(help="Kept scenes, from 0; the first four by default.")
    ] = None,
) -> None:
    board, *others = boards([Result(run, run.config(), run.record()) for run in map(RunFolder, runs)])
    if others:
        raise typer.BadParameter("the runs must share their training data and test scenes")
    replays = {row.label: replay for row, replay in board.replays}
    for row in range(board.replays[0][1].size):
        print(
            row,
            board.replays[0][1].label(row),
            *(f"{name}: {one.answer(row)}" for name, one in replays.items()),
        )
    save_animation(replays, scene or range(4), out)


if __name__ == "__main__":
    typer.run(main)
