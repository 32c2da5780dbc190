"""Finds the runs in a folder, and tells the whole ones from the damaged."""

from pathlib import Path
from typing import NamedTuple

from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..store.config import RunConfig
from ..store.folder import CONFIG, REPLAY, WEIGHTS, RunFolder
from ..store.records import Record
from ..store.replay import load_replay


class Result(NamedTuple):
    folder: RunFolder
    config: RunConfig
    record: Record


def run_folders(folder: Path) -> list[RunFolder]:
    """A run that has lost its `run.json` is still known by its replay."""
    files = (file for name in (CONFIG, REPLAY) for file in folder.glob(f"*/{name}"))
    return list(map(RunFolder, sorted({file.parent for file in files})))


def read_results(folder: Path) -> tuple[list[Result], list[str]]:
    """The finished runs, and what is wrong with the others. Each file that is damaged is named."""
    results, problems = [], []
    for run in run_folders(folder):
        try:
            config = run.config()
            if not run.finished:
                notice(f"{run.path} is unfinished, and left out.")
                continue
            result = Result(run, config, run.record())
            load_replay(run, config.spec)
            if run.has(WEIGHTS):
                run.tensors(WEIGHTS)
            elif config.preset != "outside":
                problems.append(
                    f"{run.path / WEIGHTS} is missing: the run's scores stand, but it cannot be used"
                )
            results.append(result)
        except UsageError as error:
            problems.append(f"Left out: {error}")
    for problem in problems:
        notice(problem)
    return results, problems
