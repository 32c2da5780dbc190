"""A trained run, opened from its folder: predict, evaluate, show, export."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..agents.base import Agent
from ..attention import pixels
from ..envs.own.task import OwnImages
from ..envs.registry import TASKS
from ..envs.scenes import TaskSpec
from ..envs.task import FrozenScenes, Task
from ..envs.usage.console import notice, waiting
from ..envs.usage.errors import UsageError, writing
from .adjusting import Adjust, Recall, adjustment
from .machine import choose_device, threads
from .predicting import Predictions, Reading
from .reopening import Source, is_its_own, own_task, spec_on, task_to_score
from .scoring import labelled, sheets
from .scoring.cost import costs
from .scoring.curves import curve, thresholds_of
from .scoring.metrics import Metrics, score
from .scoring.mistakes import sheet_of_mistakes
from .scoring.reader import Reader
from .store.config import TrainSettings, split_overrides
from .store.folder import CHECKPOINT, MISTAKES, REPLAY, RunFolder, write_whole
from .store.graph import kept_graph
from .store.limits import check_spec, within_memory
from .store.replay import Replay, load_replay, mistakes, replay_of, sample
from .store.verdicts import against_commonest

_SCENES, _MISTAKES, _IMAGES = 12, 24, 48  # in one picture, at most


class Run:
    """Get one from `load` or `train`."""

    def __init__(self, path: str | os.PathLike[str], device: str = "auto") -> None:
        self._folder, self.device = RunFolder(path), choose_device(device)
        self.path = self._folder.path
        self._config = config = self._folder.config()
        if config.preset == "outside":
            raise UsageError(f"{path} holds the scores of an outside policy, and no model: use `report`")
        with within_memory(f"opening {self.path}", "Use --device cpu, or a machine with more."):
            weights, file = self._folder.weights()
            self.agent = self._folder.agent_for(weights, file).to(self.device).eval()
        self._adjust: Adjust = lambda agent: agent
        self._test_scenes = config.train.test_scenes
        self._unsaid = []
        if file == CHECKPOINT:
            self._unsaid.append(
                f"{self.path} is unfinished, so this is its last checkpoint: `glimpsegym resume` it."
            )
        if changed := config.changed_code():
            self._unsaid.append(config.code_notice(changed))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def metrics(self) -> Metrics:
        """The test scores that training recorded."""
        return self._folder.record().test

    @contextmanager
    def _working(self, doing: str) -> Iterator[None]:
        """Says, once, what the user should know of the run before trusting what it gives."""
        while self._unsaid:
            notice(self._unsaid.pop(0))
        spec = self._config.spec
        cure = f"Use a device with more, or train with a task.size below {spec.width}x{spec.height}."
        with within_memory(doing, cure):
            yield

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._folder, self.agent, self._agent_for)

    def _agent_for(self, spec: TaskSpec) -> Agent:
        return self._adjust(self._folder.agent_for(*self._folder.weights(), spec).to(self.device).eval())

    def _adjusted(self, settings: Mapping[str, Any] | None, recall: Recall | None) -> "Run":
        """This run, or a copy that takes the `agent.` settings and the recall."""
        groups = split_overrides(settings)
        if other := [f"{group}.{name}" for group in ("task", "train") for name in groups[group]]:
            raise UsageError(f"{other[0]} is fixed in training, and cannot be set here")
        if not (settings or recall):
            return self
        run = copy.copy(self)
        vars(run).pop("_reader", None)
        with self._working("adjusting the agent"):
            run._adjust = adjustment(self._folder, self.agent, groups["agent"], recall)
            run.agent = run._adjust(self.agent)
        return run

    def _reading(self, images: Any) -> Reading:
        if self.agent.given_boxes:
            raise UsageError(f"{self._config.agent} needs the true boxes, so it reads no new images")
        return Reading(images, self._reader)

    def predict(
        self, images: Any, settings: Mapping[str, Any] | None = None, *, recall: Recall | None = None
    ) -> Predictions:
        """Reads one image or many: files, folders, PIL images, arrays or tensors. A file that cannot be
        read, or that the run is known to misread, is named on stderr and in the result's `failures`, and
        does not stop the rest."""
        reading = self._adjusted(settings, recall)._reading(images)
        with self._working("predicting"):
            return reading.predictions()

    def evaluate(
        self,
        task: Source | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        recall: Recall | None = None,
    ) -> Metrics:
        """Scores the test scenes of the run's task, or of another with its symbols. A path is scored whole,
        but for the images that the run was trained on.

        It takes `task.` settings, `agent.glimpses`, `agent.thresholds` and `train.test_scenes`, which may be
        `all`. A `recall` such as `{"crack": 0.95}` answers that class from a threshold.
        """
        others = {key: value for key, value in (settings or {}).items() if not key.startswith("task.")}
        count = others.pop("train.test_scenes", self._test_scenes)
        run = copy.copy(self._adjusted(others, recall))
        limit = {"test_scenes": None if str(count).lower() == "all" else count}
        run._test_scenes = TrainSettings.parse("train", limit).test_scenes
        return run._evaluate(task, split_overrides(settings)["task"], with_curve=not (others or recall))

    def _evaluate(self, task: Source | None, values: Mapping[str, Any], with_curve: bool) -> Metrics:
        with self._working("scoring"), threads(self._config.train.threads):
            agent, scenes = self._on(task, values)
            lines, points = self._new_lines(task, scenes), None
            with waiting(f"Scoring {len(scenes):,} scenes, and timing the agent"):
                board = labelled.score_lines(self._reader, lines, scenes) if lines else score(agent, scenes)
                if with_curve and not lines:
                    recorded = self.metrics.get("curve") if self._folder.finished else None
                    points = curve(agent, scenes, board, thresholds_of(recorded or []))
                metrics = board.metrics() | costs(agent, scenes, board, timed=True) | board.tables()
        for caution in board.cautions():
            notice(caution)
        return metrics | {"curve": points}

    def _on(self, source: Source | None, values: Mapping[str, Any]) -> tuple[Agent, FrozenScenes]:
        """The agent for a task's images, and that task's test scenes."""
        config, task = self._config, task_to_score(self._folder, source, values)
        if self.agent.given_boxes and not task.spec.boxes:
            raise UsageError(f"{config.agent} needs the true boxes, and {task.name} has none")
        spec, agent = check_spec(spec_on(config, task)), self.agent
        if spec != config.spec:
            agent = self._agent_for(spec)
        if config.task not in TASKS and task.name == config.task and "task" in config.changed_code(task):
            notice(config.code_notice(["task"]))  # a registered task's was said on opening
        limited = not isinstance(task, OwnImages) or is_its_own(config, source)
        return agent, FrozenScenes(task, "test", self._test_scenes if limited else None, spec.alphabet)

    def _new_lines(self, source: Source | None, scenes: FrozenScenes) -> OwnImages | None:
        """The task of `scenes`, if it holds lines of the user's other than the run's own, at the run's scale.
        Of any such images, it says how they differ from those of training."""
        config, task = self._config, scenes.task
        if not isinstance(task, OwnImages) or is_its_own(config, source):
            return None
        if task.settings.size not in (None, (config.spec.width, config.spec.height)):
            return None
        labelled.say_doubts(self._reader, task)
        return task if config.spec.sequence and not self.agent.given_boxes else None

    def show(
        self, images: Any = None, out: str | os.PathLike[str] | None = None, *, wrong: bool = False
    ) -> Image.Image:
        """Draws where the agent looks in `images`, or in test scenes. A `.gif` is animated.

        With `wrong` it draws mistakes: on the test scenes, or on `images`, which is then a labelled set.
        The picture's `info["mistakes"]` then has a `Mistake` for each.
        """
        file = Path(out) if out else None
        if file:
            sheets.check_target(file)
        with self._working("drawing"):
            if wrong:
                replays, most = self._mistakes(images), _MISTAKES
            elif images is not None:
                replays, most = self._replays_on(images, file), _IMAGES
            else:
                replays, most = [self._replay()], _SCENES
        sheet = sheet_of_mistakes(replays) if wrong else sheets.sheet_of(replays, most)
        if file:
            with writing(file):
                file.parent.mkdir(parents=True, exist_ok=True)
            if (suffix := file.suffix.lower()) == ".gif":
                write_whole(file, sheets.animation_of(replays, most, self._config.agent))
            else:
                write_whole(file, sheets.marked(sheet, suffix))
        return sheet

    def _replay(self) -> Replay:
        """Test scenes; for an unfinished run, which has not met those, validation scenes."""
        if self._folder.has(REPLAY):
            return load_replay(self._folder, self._config.spec)
        return replay_of(self.agent, sample(FrozenScenes(own_task(self._folder), "val")))

    def _replays_on(self, images: Any, target: Path | None) -> list[Replay]:
        reading = self._reading(images)
        sources = list(reading.sources)
        files = (source for source in sources if isinstance(source, Path) and source.exists())
        if target and target.exists() and any(map(target.samefile, files)):
            raise UsageError(f"{target} is one of the images: choose another --out")
        count = min(len(sources), _SCENES if self._config.spec.native else _IMAGES)
        spread = [sources[place * len(sources) // count] for place in range(count)]
        if not (replays := list(reading.replays(spread))):
            raise UsageError("there are no images to show")
        return replays

    def _mistakes(self, source: Any) -> list[Replay]:
        if isinstance(source, list | tuple) and len(source) == 1:
            (source,) = source
        if not isinstance(source, str | os.PathLike | Task | None):
            raise UsageError("--wrong needs labels: give one labelled folder or table, or nothing")
        if source is None and self._folder.has(MISTAKES):
            replays = [load_replay(self._folder, self._config.spec, MISTAKES)]
        else:
            agent, scenes = self._on(source, {})
            if lines := self._new_lines(source, scenes):
                replays = labelled.wrong_lines(self._reader, lines, scenes, _MISTAKES)
            else:
                replays = [mistakes(agent, scenes, _MISTAKES)]
        if not any(replay.size for replay in replays):
            raise UsageError("there is no mistake to show: every test scene is answered rightly")
        return replays

    def export(
        self,
        out: str | os.PathLike[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        longest: Any = None,
        recall: Recall | None = None,
    ) -> Path:
        """Writes the agent as one ONNX file, by default `model.onnx` in the run folder, and returns its
        path. The file is kept only if it answers as the run does.

        It reads lines as long as those of training, or as the longest among the images `longest`.
        """
        file = Path(out) if out else self.path / "model.onnx"
        as_trained = not (settings or self._config.changed_code())
        self._adjusted(settings, recall)._export(file, longest, as_trained)
        if self._folder.finished:
            record = self._folder.record()
            if caution := against_commonest(record.test, record.labels):
                notice(caution)
        return file

    def _export(self, file: Path, longest: Any, as_trained: bool) -> None:
        from .scoring.export import export  # its libraries take seconds to import

        spec = self._config.spec
        if self.agent.given_boxes:
            raise UsageError(f"{self._config.agent} needs the true boxes, so it reads no new images")
        with self._working("exporting"), writing(file):
            images = pixels(self._replay().scenes.images, (spec.width, spec.height))
            if longest is not None:
                spec, images = self._room_for(longest, images)
            agent = self._reader.agent_for(spec)
            graph = kept_graph(self._folder, agent) if as_trained else None
            with waiting("Checking the ONNX graph" if graph else "Tracing the agent for ONNX"):
                export(agent, self._reader.bounds.limits_in(spec), file, images, graph)

    def _room_for(self, lines: Any, scenes: torch.Tensor) -> tuple[TaskSpec, torch.Tensor]:
        """The spec in which `predict` reads the longest of `lines`, and the run's `scenes` padded to it."""
        reading, bounds = self._reading(lines), self._reader.bounds
        if bounds.limits.longest is None:
            raise UsageError("this run gives all images one size, so it takes no --longest")
        specs = [replay.spec for replay in reading.replays(reading.sources)]
        if reading.failures or not specs:
            raise UsageError("give --longest only lines that the run can read")
        spec = max(specs, key=lambda one: one.width * one.height)
        spec = replace(spec, max_length=max(one.max_length for one in specs))
        padded = [bounds.limits_in(spec).apply(scene.permute(1, 2, 0), spec).pixels for scene in scenes]
        images = torch.from_numpy(np.stack(padded)).permute(0, 3, 1, 2).contiguous()
        before, after = self._reader.replay(scenes, bounds.spec), self._reader.replay(images, spec)
        if changed := sum(before.answer(row) != after.answer(row) for row in range(len(scenes))):
            notice(
                f"The longer input changes the answer on {changed} of {len(scenes)} usual lines. "
                "For those, export a second file without --longest."
            )
        return spec, images


def load(run: str | os.PathLike[str], device: str = "auto") -> Run:
    """Opens a run folder, and never the network. An unfinished run gives its last checkpoint's weights."""
    return Run(run, device)
