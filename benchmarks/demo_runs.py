"""Makes the runs that `glimpsegym demo` ships: trains them, and copies them, slimmed, into the package."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import torch
import typer

from glimpsegym.runners import compare, demos
from glimpsegym.runners.reporting.reading import Result, read_results
from glimpsegym.runners.store.folder import CONFIG, METRICS, WEIGHTS, RunFolder
from glimpsegym.runners.store.replay import load_replay, save_replay
from glimpsegym.runners.training.finish import TALLY

FEWEST_SCENES, MOST_SCENES = 8, 24  # in each replay


def chosen(study: Path) -> list[Result]:
    """The run of each of the demo's agents. It is the first seed, and never the best."""
    found = [one for one in read_results(study)[0] if one.config.task == "captcha" and one.config.seed == 0]
    runs = [[one for one in found if one.config.agent == agent] for agent in demos.AGENTS]
    for agent, some in zip(demos.AGENTS, runs, strict=True):
        if len(some) != 1:
            raise typer.BadParameter(f"{study} has {len(some)} runs of {agent} on captcha, and needs one")
        if some[0].config.parent or some[0].config.plugins:
            raise typer.BadParameter(f"{some[0].folder.path} names files that its users will not have")
    return [run for (run,) in runs]


def slim(runs: list[Result], into: Path) -> int:
    """Copies what a finished run needs, with replays as long as there is room for. Returns their length."""
    copies = [RunFolder(into / run.config.agent) for run in runs]
    replays = [load_replay(run.folder, run.config.spec) for run in runs]
    for run, copy in zip(runs, copies, strict=True):
        copy.path.mkdir()
        for name in (CONFIG, WEIGHTS, TALLY, METRICS):
            shutil.copyfile(run.folder.path / name, copy.path / name)
    for count in range(min(MOST_SCENES, replays[0].size), FEWEST_SCENES - 1, -1):
        for copy, replay in zip(copies, replays, strict=True):
            save_replay(copy, replay.take(torch.arange(count)))
        if sum(file.stat().st_size for file in into.glob("*/*")) <= demos.MOST_BYTES:
            return count
    raise typer.BadParameter(f"replays of {FEWEST_SCENES} scenes do not fit in {demos.MOST_BYTES:,} bytes")


def main(
    study: Annotated[
        Path | None, typer.Option(help="A finished `compare` folder to take the runs from, with no training.")
    ] = None,
) -> None:
    if study is None:
        study = compare("captcha", ",".join(demos.AGENTS), minutes=3, out="runs/demo-runs").path
    runs = chosen(study)
    with tempfile.TemporaryDirectory() as scratch:
        count = slim(runs, Path(scratch))
        for agent in demos.AGENTS:
            shutil.copytree(Path(scratch, agent), demos.SHIPPED / agent, dirs_exist_ok=True)
    for run in runs:
        print(f"{run.config.agent}: {run.record.test['sequence_accuracy']:.1%} of whole labels")
    print(f"{demos.SHIPPED} holds them, with replays of {count} scenes.")


if __name__ == "__main__":
    typer.run(main)
