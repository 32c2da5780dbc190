"""`train` and `resume`: one run, in this process."""

import os
from collections.abc import Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...agents.base import Agent
from ...envs.own.task import OwnImages
from ...envs.registry import make_task
from ...envs.task import Task
from ...envs.usage.console import command_line, notice
from ...envs.usage.errors import UsageError, writing
from ..machine import announce, choose_device
from ..reopening import own_task, without
from ..run import Run
from ..store.config import RunConfig, agent_name, check_budget, configure, split_overrides
from ..store.folder import CONFIG, START, RunFolder, slug
from .features import featured
from .inheriting import Inheritance
from .loop import complete
from .progress import Rows
from .readiness import check_size, introduce

PathLike = str | os.PathLike[str]


def train(
    agent: str | type[Agent],
    task: PathLike | Task,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    start_from: PathLike | Run | None = None,
) -> Run:
    """Trains an agent for `steps` or `minutes` (3 by default), scores it, and returns the run.

    `settings` are those of `--set`, as in `{"agent.glimpses": 4}`. `out` is the run folder. `start_from`
    is a run to take the first weights from; the preset and settings are then that run's, unless given.
    """
    check_budget(steps, minutes)
    where, overrides, parent = choose_device(device), dict(settings or {}), None
    if out is not None:
        RunFolder(out).check_unused()
    if start_from is None:
        made = make_task(task, **split_overrides(overrides)["task"])
    else:
        parent = Inheritance(RunFolder(start_from.path if isinstance(start_from, Run) else start_from))
        overrides, preset = (
            parent.overrides(agent_name(agent), task, overrides),
            preset or parent.config.preset,
        )
        made = parent.task(task, overrides)
    config = configure(
        agent,
        made,
        steps=steps,
        minutes=minutes,
        seed=seed,
        preset=preset or "small",
        overrides=overrides,
        device=where,
    )
    config = config.model_copy(update={"fingerprint": introduce(made)})
    notice(f"{config.agent} takes {config.defaults}.")
    weights, seen = None, {}
    if parent:
        (config, weights), seen = parent.adopt(config, settings or {}), parent.seen(config, made)
    check_size(config, made, where)
    scored = without(made, seen, "the parent")
    folder = RunFolder(out if out is not None else _unused_name(config))
    with folder.locked():
        begin(folder, config, made, weights, seen)
        _complete(folder, config, scored, where)
    return Run(folder.path, device)


def begin(
    folder: RunFolder,
    config: RunConfig,
    task: Task,
    weights: Mapping[str, Tensor] | None = None,
    seen: Mapping[str, Tensor] | None = None,
) -> None:
    """Makes a locked, unused `folder` a run. `weights` and `seen` are a parent's, with its signatures."""
    folder.check_unused()
    own, split = (task.signatures(), task.split()) if isinstance(task, OwnImages) else ({}, {})
    folder.write_signatures(own, seen or {}, split)
    if weights:
        folder.write_tensors(START, weights)
    folder.write(CONFIG, config)


def resume(run: PathLike, *, task: PathLike | Task | None = None, device: str = "auto") -> Run:
    """Goes on from the run's last checkpoint. Give `task` if the data has moved, or was made in Python."""
    folder = RunFolder(run)
    config, where = folder.config(), choose_device(device)
    if folder.finished:
        notice(f"{folder.path} is finished already.")
        return Run(folder.path, device)
    with folder.locked():
        config.agent_class()
        made = own_task(folder, task)
        if made.fingerprint() != config.fingerprint:
            raise UsageError(
                f"the data of {made.name} has changed since this run began: restore it, or start a new run "
                "from these weights with `train --from`"
            )
        if changed := config.changed_code(made):
            notice(f"{config.code_notice(changed)} The run goes on with it, and gets a row of its own.")
            folder.write(CONFIG, config := config.continued_with(changed))
        if not folder.finished:
            _complete(folder, config, without(made, folder.signatures(inherited=True), "the parent"), where)
    return Run(folder.path, device)


def _unused_name(config: RunConfig) -> Path:
    stem = f"{slug(config.agent)}-{slug(config.task_title)}"
    return next(
        path for n in count(1) if not (path := Path("runs", stem if n == 1 else f"{stem}-{n}")).exists()
    )


def _complete(folder: RunFolder, config: RunConfig, task: Task, device: torch.device) -> None:
    announce([device])
    try:
        task = featured(config, task, device, folder)
        with (
            Rows([f"{config.agent} on {config.task_title}"]) as rows,
            config.within_memory(),
            writing(folder.path),
        ):
            complete(folder, config, task, device, partial(rows.update, 0), timed=True)
            rows.end(0, f"saved in {folder.path}")
    except KeyboardInterrupt:
        words = ["glimpsegym", *config.plugin_flags, "resume", str(folder.path)]
        if task.name != config.task and Path(task.name).exists():
            words += ["--task", task.name]
        notice(f"Stopped, and saved. To go on:\n  {command_line(words)}")
        raise
    (folder.path / START).unlink(missing_ok=True)
    for caution in folder.record().cautions():
        notice(caution)
