"""The runs that a page shows side by side, and what each makes of one image."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...agents.base import Agent
from ...agents.registry import AGENTS
from ...envs.drawing import to_picture
from ...envs.own.images import READ_ERRORS, reason
from ...envs.scenes import Scenes, SplitName, TaskSpec
from ...envs.task import FrozenScenes, Task
from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..reopening import task_to_score
from ..reporting.looks import LOOKS, looks
from ..reporting.playback import data_url, play_of
from ..reporting.reading import run_folders
from ..reporting.tables import compact
from ..run import Run
from ..scoring import pictures
from ..scoring.cost import flops
from ..store.config import RunConfig, with_settings
from ..store.folder import CONFIG, WEIGHTS
from ..store.replay import Replay, replay_of

Card = dict[str, Any]
"""One agent's part of the page, as `players.js` draws it."""


class Given(Task):
    """Scenes that are at hand, as a task."""

    def __init__(self, spec: TaskSpec, scenes: Scenes) -> None:
        super().__init__(self.Settings())
        self.spec, self._scenes = spec, scenes

    def load(self, split: SplitName) -> Scenes:
        return self._scenes


def card_of(replay: Replay, name: str, colour: str) -> Card:
    """The steps through a replay's one scene, in the form that the report's replay has."""
    picture, photo = to_picture(pictures.plain_scene(replay, 0)), pictures.shows_photos(replay)
    return play_of(replay, 0, colour, picture) | {
        "name": name,
        "colour": colour,
        "image": data_url(picture, photo),
        "width": replay.spec.width,
        "height": replay.spec.height,
        "photo": photo,
        "path": replay.trace.windows is not None,
        "read": float(replay.trace.values_read[0])
        / (replay.spec.width * replay.spec.height * replay.spec.channels),
    }


class Player(Run):
    """A run, with the name and colour that it has on the page."""

    name: str
    colour: str

    @property
    def config(self) -> RunConfig:
        return self._config

    @property
    def finished(self) -> bool:
        return self._folder.finished

    def on_scene(self, scene: Scenes) -> Card:
        """Of a batch of one of the task's own scenes."""
        with self._working("reading the scene"):
            return self._card(replay_of(self.agent, scene), self.agent)

    def on_image(self, image: Path | np.ndarray) -> Card:
        """As `predict` reads it. If it cannot, the card has the `problem` in place of steps."""
        try:
            reader = self._reading([]).reader
            prepared, verdict = reader.bounds.admit(image)
        except READ_ERRORS as error:
            why = reason(error).replace(str(image), image.name) if isinstance(image, Path) else reason(error)
            return {"name": self.name, "colour": self.colour, "problem": why}
        with self._working("reading the image"):
            ((_, replay),) = reader.replays([(prepared, verdict.spec)])
            return self._card(replay, reader.agent_for(replay.spec)) | {"notes": verdict.notes}

    def _card(self, replay: Replay, agent: Agent) -> Card:
        cost, scores = flops(agent, replay.scenes), self.metrics if self.finished else {}
        return card_of(replay, self.name, self.colour) | {
            "about": AGENTS[self._config.agent].summary,
            "flops": cost,
            "cost": f"{compact(cost)} FLOPs",
            "accuracy": scores.get("sequence_accuracy"),
            "commonest": scores.get("majority_accuracy"),
        }

    def held_out(self) -> Task:
        """Scenes that the run was not trained on. Those in its folder need no data, but it keeps large
        photos only shrunk, so they come from the task itself."""
        spec = self._config.spec
        try:
            if spec.native and self.finished:
                return task_to_score(self._folder, None, {})
            return Given(spec, self._replay().scenes)
        except UsageError as error:
            cause = str(error).removesuffix(": give their place with --task")
            raise UsageError(f"There are no test scenes to show, as {cause}.") from None


class Lineup:
    """Runs that were trained on the same data, so that a test scene of one is new to all."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]], device: str = "auto") -> None:
        found = {run.resolve(): run for path in paths for run in _runs_in(Path(path))}
        self.players = [Player(run, device) for run in found.values()]
        first = self.players[0]
        for other in self.players:
            _check_alike(first, other)
        self.config, self.spec = first.config, first.config.spec
        colours = looks([player.config.agent for player in self.players])
        for player, name, look in zip(self.players, _names(self.players), colours, strict=True):
            player.name, player.colour = name, look.colour

    @cached_property
    def scenes(self) -> FrozenScenes:
        """It is a `UsageError` if they need data that is gone."""
        player = max(self.players, key=lambda player: player.finished)
        return FrozenScenes(player.held_out(), "test", alphabet=self.spec.alphabet)

    def scene(self, number: int) -> Scenes:
        return self.scenes.take(torch.tensor([number]))

    def on_scene(self, scene: Scenes) -> list[Card]:
        return [player.on_scene(scene) for player in self.players]

    def on_image(self, image: Path | np.ndarray) -> list[Card]:
        return [player.on_image(image) for player in self.players]


def _runs_in(path: Path) -> list[Path]:
    """The run itself, or those of a study that have a trained model, in the report's order."""
    if (path / CONFIG).exists():
        return [path]
    runs = run_folders(path)
    trained = [run for run in runs if run.finished and run.has(WEIGHTS)]
    if not trained:
        what = "holds no finished run with a model" if path.exists() else "does not exist"
        raise UsageError(f"{path} {what}: give run folders, or a folder that `compare` wrote")
    for run in runs:
        if run not in trained:
            notice(f"{run.path} is unfinished or has no model, and is left out.")
    places = {agent: place for place, agent in enumerate(LOOKS)}
    return [run.path for run in sorted(trained, key=lambda run: places.get(run.config().agent, len(places)))]


def _check_alike(first: Player, other: Player) -> None:
    def data(config: RunConfig) -> tuple[Any, ...]:
        spec = config.spec
        return config.fingerprint, spec.width, spec.height, spec.channels, spec.alphabet, spec.slots

    if data(first.config) != data(other.config):
        titles = first.config.task_title, other.config.task_title
        how = " and on ".join(titles) if titles[0] != titles[1] else "other images or `task.` settings"
        raise UsageError(
            f"{first.path} and {other.path} do not belong together, as they were trained on {how}.\n"
            "Give runs of one task, such as those of one `compare`."
        )


def _names(players: list[Player]) -> list[str]:
    """The agents with the settings and seeds that tell them apart or, if those do not, the folders."""
    configs = [player.config for player in players]
    common = set.intersection(*(set(config.overrides.items()) for config in configs))
    names = [with_settings(c.agent, dict(p for p in c.overrides.items() if p not in common)) for c in configs]
    if len({config.seed for config in configs}) > 1:
        names = [f"{name}, seed {config.seed}" for name, config in zip(names, configs, strict=True)]
    return [
        f"{name} ({player.path})" if names.count(name) > 1 else name
        for name, player in zip(names, players, strict=True)
    ]
