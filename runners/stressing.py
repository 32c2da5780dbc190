"""`stress`: finished runs, scored on test scenes with noise, blur, occlusion, a shift or more clutter."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..attention import pixels
from ..envs.scenes import Scenes
from ..envs.task import FrozenScenes, Task, batch_size
from ..envs.tasks.clutter import ClutteredTask
from ..envs.usage.console import notice, progress
from ..envs.usage.errors import UsageError
from .machine import announce, choose_device, keep_freed_memory, threads
from .reopening import task_to_score
from .reporting.reading import Result, read_results
from .reporting.results import boards, in_order
from .reporting.study import report
from .run import Run
from .scoring.disturbances import DISTURBANCES, disturbed
from .scoring.metrics import Scoreboard
from .store.folder import CONFIG, STRESS, RunFolder
from .store.stress import StressRecord, Trial

_SCENES, _PHOTOS = 1000, 100
Level = tuple[str, float]
"""A disturbance and its strength."""
_CLEAN: Level = ("", 0)


class Trials(list[dict[str, Any]]):
    """One for each run, disturbance and strength: its `task`, `row`, `seed`, `run`, `scenes` and scores."""

    def __init__(self, trials: Iterable[dict[str, Any]], problems: list[str]) -> None:
        super().__init__(trials)
        self.problems = problems
        """Why each other run could not be scored."""
        self.page: Path | None = None
        """The study's report, which draws them."""


def stress(
    folder: str | os.PathLike[str],
    *,
    scenes: int | None = None,
    task: Task | None = None,
    device: str = "auto",
) -> Trials:
    """Scores one run, or all of a study, on `scenes` test scenes at each strength: by default 1,000, or 100
    large photos. It writes `stress.json` in each run's folder, and a study's report again. Give `task` if it
    was made in Python."""
    path, where = Path(folder), choose_device(device)
    if scenes is not None and scenes < 1:
        raise UsageError("--scenes must be at least 1")
    single = (path / CONFIG).exists()
    results, problems = ([_finished(RunFolder(path))], []) if single else read_results(path)
    if not (results := [result for result in results if result.config.preset != "outside"]):
        raise UsageError(
            f"there are no finished runs with weights in {path}: give a run, or a folder of runs"
        )
    announce([where], "Running")
    keep_freed_memory()
    trials, named = Trials([], problems), len(problems)
    for board in boards(in_order(results)):
        rows = {result.folder.path: row.label for row in board.rows for result in row.results}
        group = [result for row in board.rows for result in row.results]
        for (run, config, _), record in _stress_together(group, board.title, scenes, task, where, problems):
            run.write(STRESS, record)
            about = {"task": board.title, "row": rows[run.path], "seed": config.seed, "run": run.path.name}
            trials += [about | {"scenes": record.scenes} | trial.model_dump() for trial in record.trials]
    if not trials:
        raise UsageError(problems[-1])
    for problem in problems[named:]:
        notice(problem)
    trials.page = None if single else report(path).page
    return trials


def _finished(folder: RunFolder) -> Result:
    if not folder.finished:
        raise UsageError(f"{folder.path} is unfinished: `glimpsegym resume` it first")
    return Result(folder, folder.config(), folder.record())


def _stress_together(
    results: list[Result],
    title: str,
    count: int | None,
    given: Task | None,
    device: torch.device,
    problems: list[str],
) -> Iterator[tuple[Result, StressRecord]]:
    """Runs that share their test scenes. Each batch is disturbed once, for all of them."""
    runs, task = [], None
    for result in results:
        try:
            run = Run(result.folder.path, str(device))
            task = task or _own_task(result, given)
            runs.append((result, run.agent, defaultdict(lambda spec=result.config.spec: Scoreboard(spec))))
        except UsageError as error:
            problems.append(f"{result.folder.path} is left out: {error}")
    if not task:
        return
    config, side = runs[0][0].config, min(min(result.config.spec.symbol) for result in results)
    scenes = FrozenScenes(
        task, "test", count or (_PHOTOS if task.spec.native else _SCENES), config.spec.alphabet
    )
    batches = torch.arange(len(scenes)).split(batch_size(task.spec))
    with threads(config.train.threads), config.within_memory():
        for positions in progress(batches, len(batches), f"Disturbing {len(scenes):,} scenes of {title}"):
            for level, batch in _levels(scenes, positions, side):
                for _, agent, scores in runs:
                    scores[level].add(batch, agent.trace(batch))
    for result, _, scores in runs:
        yield result, _record(scores, task, side)


def _own_task(result: Result, given: Task | None) -> Task:
    if given and given.fingerprint() != result.config.fingerprint:
        raise UsageError(f"{given.name} is not the task that it was trained on")
    return task_to_score(result.folder, given, {})


def _levels(scenes: FrozenScenes, positions: torch.Tensor, side: float) -> Iterator[tuple[Level, Scenes]]:
    clean = scenes.take(positions)
    yield _CLEAN, clean
    clean = clean._replace(images=pixels(clean.images))
    for name, (_, strengths) in DISTURBANCES.items():
        for strength in strengths:
            yield (name, strength), disturbed(clean, scenes.rows[positions], name, strength, side)
    if isinstance(scenes.task, ClutteredTask):
        for other in scenes.task.other_clutter():
            yield ("clutter", other.pieces), FrozenScenes(other, "test", len(scenes)).take(positions)


def _record(scores: dict[Level, Scoreboard], task: Task, side: float) -> StressRecord:
    clean = scores.pop(_CLEAN)
    scores |= {(name, 0): clean for name in DISTURBANCES}
    if isinstance(task, ClutteredTask):
        scores["clutter", task.pieces] = clean
    names = [*DISTURBANCES, "clutter"]
    trials = [
        Trial(disturbance=name, strength=strength, **scores[name, strength].metrics())
        for name, strength in sorted(scores, key=lambda level: (names.index(level[0]), level[1]))
    ]
    fingerprint = clean.details()["test_fingerprint"]
    return StressRecord(
        scenes=clean.metrics()["scenes"], side=side, test_fingerprint=fingerprint, trials=trials
    )
