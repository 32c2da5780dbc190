"""The data for a run that exists: its own again, or other images seen as it sees its own."""

import contextlib
import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from torch import Tensor

from ..envs.own.examples import LabelSettings
from ..envs.own.layouts import format_2, read_path
from ..envs.own.settings import OwnSettings
from ..envs.own.task import OwnImages, open_for_scoring, reopen
from ..envs.registry import TASKS, make_task
from ..envs.scenes import TaskSpec
from ..envs.task import Task
from ..envs.usage.console import notice
from ..envs.usage.errors import UsageError
from .store.config import RunConfig
from .store.folder import REPLAY, RunFolder
from .store.replay import load_replay

Source = str | os.PathLike[str] | Task


def _own_images(source: Source) -> Path | OwnImages | None:
    """`source` if it is the user's own images: a path that exists, or a task made from tensors."""
    if isinstance(source, Task):
        return source if isinstance(source, OwnImages) else None
    path = Path(source).expanduser()
    return path.resolve() if source not in TASKS and path.exists() else None


def names_its_task(config: RunConfig, source: Source) -> bool:
    return not isinstance(source, Task) and str(_own_images(source) or source) == config.task


def is_its_own(config: RunConfig, source: Source | None) -> bool:
    """Whether `source` stands for the run's own data: nothing, its name or path, or the very task."""
    if isinstance(source, Task):
        return source.name == config.task and source.fingerprint() == config.fingerprint
    return source is None or names_its_task(config, source)


def own_task(folder: RunFolder, moved: Source | None = None) -> Task:
    """The run's task, with the split, pixels and geometry that it was trained on."""
    config = folder.config()
    if moved is None and config.task not in TASKS:
        config.require("task")
        if not PureWindowsPath(config.task).root:
            raise UsageError(f"this run's task {config.task!r} was made in Python: pass it again as `task`")
        if not Path(config.task).exists():
            raise UsageError(
                f"this run's images are no longer at {config.task}: give their place with --task"
            )
    source = config.task if moved is None else moved
    if "task" not in config.plugins and config.task not in TASKS and (images := _own_images(source)):
        split = folder.split()
        as_then = {} if split else format_2(config.task_settings, config.spec)
        settings = OwnSettings.parse("task", config.task_settings | as_then)
        return reopen(images, settings, config.spec, config.preparation, split)
    return source if isinstance(source, Task) else make_task(source, **config.task_settings)


def without(task: Task, trained_on: Mapping[str, Tensor], whose: str) -> Task:
    """`task`, less the test images that are among `trained_on`."""
    if not trained_on or not isinstance(task, OwnImages):
        return task
    task = copy.deepcopy(task)
    if count := task.leave_out(trained_on):
        notice(f"{count:,} test images are left out: {whose} was trained on them, or related ones.")
    task.check_splits()
    return task


def trained_on(folder: RunFolder, task: Task) -> dict[str, Tensor]:
    """The signatures of the images that a run and its parents were trained on, for testing it on `task`."""
    config = folder.config()
    if (kept := folder.signatures()) or config.task in TASKS or "task" in config.plugins:
        return kept
    return _worked_out(folder, task) if isinstance(task, OwnImages) else {}


def _worked_out(folder: RunFolder, task: OwnImages) -> dict[str, Tensor]:
    """A run of format 1 kept no signatures, so they come from its data. That format drew each image's side
    from its pixels, so a changed set still shows them, unless its files were saved again. The test scenes
    that the run kept tell whether they were."""
    config = folder.config()

    def as_then(source: Source | None) -> OwnImages | None:
        with contextlib.suppress(UsageError):
            if isinstance(found := own_task(folder, source), OwnImages):
                return found

    if (own := as_then(None)) and own.fingerprint() == config.fingerprint:
        return own.signatures()
    scenes = load_replay(folder, config.spec).scenes.images if folder.has(REPLAY) else None
    here = as_then(Path(task.name) if os.path.isabs(task.name) else task)
    if here and (here.fingerprint() == config.fingerprint or (scenes is not None and here.tests(scenes))):
        return here.signatures()
    if task.name == config.task or (scenes is not None and task.has_copies(scenes)):
        raise UsageError(
            f"{task.name} holds changed copies of the images of {folder.path}, which keeps no list of those "
            f"that it was trained on: restore the originals at {config.task}, or give only new images"
        )
    notice(
        f"{folder.path} keeps no list of its training images, and they have moved or changed. "
        "If any are here, they are scored too."
    )
    return {}


def task_to_score(folder: RunFolder, source: Source | None, values: Mapping[str, Any]) -> Task:
    """The run's own task, or another whose test split is all that the run may fairly be scored on."""
    config = folder.config()
    if is_its_own(config, source) and not values:
        task = own_task(folder, source if isinstance(source, Task) else None)
        if task.fingerprint() == config.fingerprint:
            return without(task, folder.signatures(inherited=True), "the parent")
        notice(f"The data of {task.name} has changed since this run was trained.")
        return without(task, trained_on(folder, task), "the run")
    if source is None or names_its_task(config, source):
        config.require("task")
        source, values = config.task, {**config.task_settings, **values}
    if not (images := _own_images(source)):
        return make_task(source, **values)
    given = (
        images.settings.model_dump() if isinstance(images, OwnImages) else _reading(config, images, values)
    )
    settings = OwnSettings.parse("task", {**given, **values})
    task = open_for_scoring(images, settings, config.spec, config.preparation)
    task.leave_out(trained_on(folder, task))
    for line in task.describe():
        notice(line)
    return task


def _reading(config: RunConfig, path: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """What the user set for reading the run's labels, such as a class map, if `path` can be read so too."""
    names = [name for name in LabelSettings.model_fields if f"task.{name}" in config.overrides]
    if reading := {name: config.task_settings[name] for name in names if name != "labels"}:
        with contextlib.suppress(UsageError):
            if read_path(path, OwnSettings.parse("task", {**reading, **values})).examples:
                return reading
    return {}


def spec_on(config: RunConfig, task: Task) -> TaskSpec:
    """The run's spec on `task`'s images. It keeps all the geometry that it was trained with."""
    trained, given = config.spec, task.spec
    if strange := [symbol for symbol in given.alphabet if symbol not in trained.alphabet]:
        raise UsageError(f"{task.name} has symbols that this run never learned, such as {strange[0]!r}")
    if (given.channels, given.sequence) != (trained.channels, trained.sequence):
        raise UsageError(
            f"{task.name} and {config.task} differ in colour, or in having one symbol or several"
        )
    start = trained.start
    if start and trained.direction == "rtl":  # such text keeps its distance from the right edge
        start = (start[0] + given.width - trained.width, start[1])
    sizes = {name: getattr(given, name) for name in ("width", "height", "max_length", "objects", "native")}
    return replace(trained, start=start, **sizes)
