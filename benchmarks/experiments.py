"""A `compare` command behind some rows of the manual, and how one of those rows is trained."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from glimpsegym.envs import Task, make_task
from glimpsegym.envs.storage import data_folder
from glimpsegym.runners import resume, train
from glimpsegym.runners.store.config import RunConfig, configure, split_overrides, with_settings
from glimpsegym.runners.store.folder import CONFIG, RunFolder, slug
from glimpsegym.runners.studies.planning import variants

DATA = "$GLIMPSEGYM_DATA"
"""It starts the path of a user's folder, as in `$GLIMPSEGYM_DATA/own/captchas`."""


class Key(NamedTuple):
    """What a row is of. Settings are as typed, in alphabetical order."""

    task: str
    agent: str
    settings: str
    preset: str
    budget: str
    scored_with: str = ""
    """The settings given to `evaluate`, if the row is not scored on its own test scenes."""

    @property
    def trained(self) -> "Key":
        """The key of the run itself."""
        return self._replace(scored_with="")

    def __str__(self) -> str:
        return ", ".join(filter(None, self)).removeprefix(f"{DATA}/")


def _anywhere(task: str) -> str:
    """A path under the data folder, without this machine's part of it."""
    path, data = Path(task).resolve(), data_folder().resolve()
    if os.sep in task and path.is_relative_to(data):
        return f"{DATA}/{path.relative_to(data).as_posix()}"
    return task


def _typed(settings: Mapping[str, Any]) -> str:
    texts = {key: {"True": "true", "False": "false"}.get(str(v), v) for key, v in settings.items()}
    return " ".join(f"{key}={text}" for key, text in sorted(texts.items()))


def untyped(settings: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in settings.split())


def _sets(settings: Mapping[str, Any]) -> str:
    return "".join(f" --set {pair}" for pair in _typed(settings).split())


def _hash(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:6]


def key_of(config: RunConfig) -> Key:
    return Key(_anywhere(config.task), config.agent, _typed(config.overrides), config.preset, config.budget)


def settings_of(config: RunConfig) -> str:
    """A hash of the agent's and the training's settings, defaults included."""
    return _hash(config.model_dump(mode="json", include={"agent_settings", "train"}))


class Row(NamedTuple):
    key: Key
    label: str
    """The agent as `--agents` takes it."""
    experiment: "Experiment"

    @property
    def source(self) -> str:
        return self.key.task.replace(DATA, str(data_folder()))

    def settings_today(self, tasks: dict[str, Task]) -> str:
        """What `settings_of` would give for a run that started now. `tasks` keeps the tasks that it makes."""
        overrides = untyped(self.key.settings)
        values = split_overrides(overrides)["task"]
        if (name := f"{self.source} {values}") not in tasks:
            tasks[name] = make_task(self.source, **values)
        config = configure(
            self.key.agent,
            tasks[name],
            steps=1,
            minutes=None,
            seed=0,
            preset=self.key.preset,
            overrides=overrides,
            device=torch.device("cpu"),
        )
        return settings_of(config)

    def folder(self, out: Path, seed: int, settings: str) -> Path:
        task = slug(Path(self.key.task).name)
        return out / f"{task}-{self.key.agent}-{_hash([self.key.trained, settings])}-seed{seed}"

    def train(self, folder: Path, seed: int) -> None:
        """Trains the row's run in this process, or goes on with it."""
        if RunFolder(folder).has(CONFIG):
            resume(folder, device="cpu")
            return
        steps = self.experiment.steps
        train(
            self.key.agent,
            self.source,
            steps=steps,
            minutes=None if steps else self.experiment.minutes,
            seed=seed,
            out=folder,
            preset=self.key.preset,
            settings=untyped(self.key.settings),
            device="cpu",
        )


@dataclass
class Experiment:
    tasks: str
    """Names or paths, with spaces between."""
    agents: str
    """As `--agents` takes them. A run matches whether its settings rode on the name or came by `--set`."""
    minutes: float = 1
    steps: int | None = None
    """In the place of minutes."""
    seeds: int = 1
    preset: str = "small"
    settings: dict[str, Any] = field(default_factory=dict)
    scored_with: dict[str, Any] = field(default_factory=dict)
    """Settings under which `evaluate` scores the finished runs again."""

    def rows(self) -> Iterator[Row]:
        budget = f"{self.steps:,} steps" if self.steps else f"{self.minutes:g} min"
        for task in self.tasks.split():
            for variant in variants(self.agents):
                settings = _typed(self.settings | variant.own)
                key = Key(task, variant.agent, settings, self.preset, budget, _typed(self.scored_with))
                yield Row(key, with_settings(*variant), self)

    def commands(self, task: str, labels: list[str]) -> list[str]:
        words = ["glimpsegym compare", task, "--agents", ",".join(labels)]
        if self.seeds > 1:
            words.append(f"--seeds {self.seeds}")
        words.append(f"--steps {self.steps}" if self.steps else f"--minutes {self.minutes:g}")
        if self.preset != "small":
            words.append(f"--preset {self.preset}")
        lines = [" ".join(words) + _sets(self.settings)]
        return [*lines, "glimpsegym evaluate RUN" + _sets(self.scored_with)] if self.scored_with else lines
