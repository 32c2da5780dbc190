"""A `compare` command behind some rows of the manual, and the runs that belong to it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from glimpsegym.envs.storage import data_folder
from glimpsegym.runners import compare
from glimpsegym.runners.store.config import RunConfig, with_settings
from glimpsegym.runners.studies.planning import Variant, variants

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


def _here(text: str) -> str:
    return text.replace(DATA, str(data_folder()))


def _anywhere(text: str) -> str:
    """A path under the data folder, without this machine's part of it."""
    path, data = Path(text).resolve(), data_folder().resolve()
    return (
        f"{DATA}/{path.relative_to(data).as_posix()}"
        if os.sep in text and path.is_relative_to(data)
        else text
    )


def _typed(settings: Mapping[str, Any]) -> str:
    texts = {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in settings.items()
    }
    return " ".join(f"{key}={_anywhere(text)}" for key, text in sorted(texts.items()))


def key_of(config: RunConfig) -> Key:
    settings = {key: {"True": True, "False": False}.get(v, v) for key, v in config.overrides.items()}
    return Key(_anywhere(config.task), config.agent, _typed(settings), config.preset, config.budget)


@dataclass
class Experiment:
    tasks: str
    """Names or paths, with spaces between."""
    agents: str
    """As `--agents` takes them. A run matches whether its settings rode on the name or came by `--set`."""
    minutes: float = 4
    steps: int | None = None
    """In the place of minutes."""
    seeds: int = 1
    preset: str = "small"
    settings: dict[str, Any] = field(default_factory=dict)
    scored_with: dict[str, Any] = field(default_factory=dict)
    """`task.` settings under which the finished runs are scored again."""

    def rows(self) -> Iterator[tuple[Key, Variant]]:
        budget = f"{self.steps:,} steps" if self.steps else f"{self.minutes:g} min"
        for task in self.tasks.split():
            for variant in variants(self.agents):
                settings = _typed(self.settings | variant.own)
                yield (
                    Key(task, variant.agent, settings, self.preset, budget, _typed(self.scored_with)),
                    variant,
                )

    def commands(self, task: str, chosen: list[Variant]) -> list[str]:
        words = ["glimpsegym compare", task, "--agents", ",".join(with_settings(*one) for one in chosen)]
        if self.seeds > 1:
            words.append(f"--seeds {self.seeds}")
        words.append(f"--steps {self.steps}" if self.steps else f"--minutes {self.minutes:g}")
        if self.preset != "small":
            words.append(f"--preset {self.preset}")
        lines = [" ".join(words) + _sets(self.settings)]
        return [*lines, "glimpsegym evaluate RUN" + _sets(self.scored_with)] if self.scored_with else lines

    def train(self, task: str, chosen: list[Variant], out: Path) -> None:
        compare(
            _here(task),
            [with_settings(*variant) for variant in chosen],
            seeds=self.seeds,
            steps=self.steps,
            minutes=None if self.steps else self.minutes,
            preset=self.preset,
            settings={
                key: _here(value) if isinstance(value, str) else value for key, value in self.settings.items()
            },
            out=out,
        )


def _sets(settings: Mapping[str, Any]) -> str:
    return "".join(f" --set {pair}" for pair in _typed(settings).split())
