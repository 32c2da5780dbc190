"""`train` and `resume`: one run, in this process."""

import os
import shlex
from collections.abc import Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch

from ...agents.base import Agent
from ...envs.registry import make_task
from ...envs.task import Task
from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..machine import choose_device
from ..run import Run
from ..store.config import RunConfig, check_budget, configure, split_overrides
from ..store.folder import CONFIG, RunFolder, slug
from .loop import complete
from .progress import Rows

PathLike = str | os.PathLike[str]


def train(
    agent: str | type[Agent],
    task: PathLike | Task,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    preset: str = "small",
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Run:
    """Trains an agent for `steps` or `minutes` (3 by default), scores it, and returns the run.

    `settings` are those of `--set`, as in `{"agent.glimpses": 4}`. `out` is the run folder.
    """
    check_budget(steps, minutes)
    where = choose_device(device)
    if out is not None:
        RunFolder(out).check_unused()
    made = make_task(task, **split_overrides(settings)["task"])
    config = configure(
        agent, made, steps=steps, minutes=minutes, seed=seed, preset=preset, overrides=settings, device=where
    )
    config = config.model_copy(update={"fingerprint": introduce(made)})
    folder = RunFolder(out if out is not None else _unused_name(config))
    with folder.locked():
        folder.check_unused()
        folder.write(CONFIG, config)
        _complete(folder, config, made, where)
    return Run(folder.path, device)


def resume(run: PathLike, *, task: PathLike | Task | None = None, device: str = "auto") -> Run:
    """Goes on from the run's last checkpoint. Give `task` if the data has moved, or was made in Python."""
    folder = RunFolder(run)
    config, where = folder.config(), choose_device(device)
    if folder.finished:
        notice(f"{folder.path} is finished already.")
        return Run(folder.path, device)
    with folder.locked():
        config.agent_class()
        if task is None:
            config.require("task")
        made = task if isinstance(task, Task) else make_task(task or config.task, **config.task_settings)
        if made.fingerprint() != config.fingerprint:
            raise UsageError(
                f"the data of {made.name} has changed since this run began: restore it, or train anew"
            )
        if not folder.finished:
            _complete(folder, config, made, where)
    return Run(folder.path, device)


def introduce(task: Task) -> str:
    """Tells the user what was understood of the data, and returns its fingerprint."""
    for line in task.describe():
        notice(line)
    return task.fingerprint()


def _unused_name(config: RunConfig) -> Path:
    stem = f"{slug(config.agent)}-{slug(config.task_title)}"
    return next(
        path for n in count(1) if not (path := Path("runs", stem if n == 1 else f"{stem}-{n}")).exists()
    )


def _complete(folder: RunFolder, config: RunConfig, task: Task, device: torch.device) -> None:
    try:
        with Rows([f"{config.agent} on {config.task_title}"]) as rows:
            complete(folder, config, task, device, partial(rows.update, 0), timed=True)
            rows.end(0, f"saved in {folder.path}")
    except KeyboardInterrupt:
        words = ["glimpsegym", *config.plugin_flags, "resume", str(folder.path)]
        notice(f"Stopped, and saved. To go on:\n  {shlex.join(words)}")
        raise
    if warning := folder.record().overfitting:
        notice(warning)
