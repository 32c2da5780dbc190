"""A trained run, opened from its folder: predict, evaluate, show."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..agents.base import Agent
from ..envs.own.images import READ_ERRORS, find_images, reason
from ..envs.own.preparing import FORMAT_1
from ..envs.registry import TASKS, make_task
from ..envs.scenes import Scenes, TaskSpec
from ..envs.task import FrozenScenes, Task, batch_size
from ..envs.usage.errors import UsageError
from .machine import choose_device, threads
from .scoring import pictures
from .scoring.cost import costs
from .scoring.metrics import Metrics, score
from .store.config import split_overrides
from .store.folder import REPLAY, RunFolder
from .store.replay import Replay, load_replay, replay_of, sample

_SHOWN = 48  # images in one picture, at most


@dataclass(frozen=True)
class Prediction:
    image: str | None
    """The file, if it was one."""
    label: str
    confidence: float
    """The product of the answers' probabilities."""
    boxes: list[list[float]] | None
    """Left, top, width and height of each symbol in the image's own pixels, if the agent gives them."""


class Run:
    """Get one from `load` or `train`."""

    def __init__(self, path: str | os.PathLike[str], device: str = "auto") -> None:
        self._folder, self._device = RunFolder(path), choose_device(device)
        self.path = self._folder.path
        self._config = self._folder.config()
        if self._config.preset == "outside":
            raise UsageError(f"{path} holds the scores of an outside policy, and no model: use `report`")
        self.agent = self._open(self._config.spec)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def metrics(self) -> Metrics:
        """The test scores that training recorded."""
        return self._folder.record().test

    def _open(self, spec: TaskSpec) -> Agent:
        return self._folder.agent_for(*self._folder.weights(), spec).to(self._device).eval()

    def predict(self, images: Any) -> list[Prediction]:
        """Reads one image or many: files, folders, PIL images, arrays or tensors."""
        predictions, spec = [], self._config.spec
        for names, sizes, replay in self._read(images, batch_size(spec)):
            for row, (name, (width, height)) in enumerate(zip(names, sizes, strict=True)):
                boxes = pictures.found_boxes(replay, row)
                if boxes is not None:
                    scale = torch.tensor([width / spec.width, height / spec.height] * 2, dtype=torch.float64)
                    boxes = (boxes * scale).round(decimals=1).tolist()
                predictions.append(Prediction(name, replay.answer(row), replay.confidence(row), boxes))
        return predictions

    def _read(
        self, images: Any, batch: int
    ) -> Iterator[tuple[list[str | None], list[tuple[int, int]], Replay]]:
        if self.agent.given_boxes:
            raise UsageError(f"{self._config.agent} needs the true boxes, so it reads no new images")
        spec, sources = self._config.spec, _sources(images)
        while some := list(islice(sources, batch)):
            names = [str(source) if isinstance(source, Path) else None for source in some]
            sizes, pixels = [], []
            for name, source in zip(names, some, strict=True):
                try:
                    image = FORMAT_1.apply(source, spec)
                except READ_ERRORS as error:
                    raise UsageError(f"cannot read {name or 'the image'}: {reason(error)}") from None
                sizes.append(image.size)
                pixels.append(image.pixels)
            stack = torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2).contiguous()
            yield (
                names,
                sizes,
                replay_of(self.agent, Scenes(stack, torch.full((len(some), spec.slots), spec.end))),
            )

    def evaluate(
        self, task: str | os.PathLike[str] | Task | None = None, settings: Mapping[str, Any] | None = None
    ) -> Metrics:
        """Scores the test scenes of the run's task, or of another with its symbols."""
        chosen = self._task(task, settings)
        spec = replace(chosen.spec, alphabet=self._config.spec.alphabet)
        agent = self._open(spec)
        scenes = FrozenScenes(chosen, "test", self._config.train.test_scenes, spec.alphabet)
        with threads(self._config.train.threads):
            board = score(agent, scenes)
            return board.metrics() | costs(agent, scenes, board, timed=True)

    def _task(self, task: str | os.PathLike[str] | Task | None, settings: Mapping[str, Any] | None) -> Task:
        config, groups = self._config, split_overrides(settings)
        if groups["agent"] or groups["train"]:
            raise UsageError("a trained run takes task. settings only")
        trained, values = config.spec, groups["task"]
        made = None
        if task is None or task == config.task:
            config.require("task")
            task, values = config.task, config.task_settings | values
            made = make_task(task, **values)
        if not isinstance(task, Task) and task not in TASKS:  # own images are prepared as training's were
            size = values.get("size") or (trained.width, trained.height)
            shape = made and (made.spec.width, made.spec.height, made.spec.channels)
            if shape != (*size, trained.channels):
                labels = "text" if trained.sequence else "classes"
                values, made = values | {"size": size, "channels": trained.channels, "labels": labels}, None
        made = made or make_task(task, **values)
        strange = [symbol for symbol in made.spec.alphabet if symbol not in trained.alphabet]
        if strange:
            raise UsageError(f"{made.name} has symbols that this run never learned, such as {strange[0]!r}")
        if (made.spec.channels, made.spec.sequence) != (trained.channels, trained.sequence):
            raise UsageError(
                f"{made.name} and {config.task} differ in colour, or in having one symbol or several"
            )
        if self.agent.given_boxes and not made.spec.boxes:
            raise UsageError(f"{config.agent} needs the true boxes, and {made.name} has none")
        return made

    def show(self, images: Any = None, out: str | os.PathLike[str] | None = None) -> Image.Image:
        """Draws where the agent looks in `images`, or in test scenes. A `.gif` is animated."""
        if out:
            pictures.check_picture_name(Path(out))
        if images is not None:
            names, _, replay = next(self._read(images, _SHOWN), ([], [], None))
            if replay is None:
                raise UsageError("there are no images to show")
            if out and Path(out).resolve() in [Path(name).resolve() for name in names if name]:
                raise UsageError(f"{out} is one of the images: choose another --out")
        elif self._folder.has(REPLAY):
            replay = load_replay(self._folder, self._config.spec)
        else:
            replay = replay_of(self.agent, sample(FrozenScenes(self._task(None, None), "val")))
        count = min(len(replay.scenes.images), 12 if images is None else _SHOWN)
        sheet = pictures.contact_sheet(replay, count)
        if out:
            Path(out).parent.mkdir(parents=True, exist_ok=True)
            if Path(out).suffix.lower() == ".gif":
                pictures.save_animation({self._config.agent: replay}, range(count), Path(out))
            else:
                sheet.save(out)
        return sheet


def _sources(images: Any) -> Iterator[Any]:
    """Each single image. An array of three axes is one image if an end axis can be its channels."""
    if isinstance(images, str | os.PathLike):
        path = Path(images)
        found = find_images(path).images if path.is_dir() else [path]
        if not found:
            raise UsageError(f"there are no images in {path}")
        yield from found
    elif isinstance(images, np.ndarray | torch.Tensor):
        many = images.ndim == 4 or (images.ndim == 3 and not {images.shape[0], images.shape[2]} & {1, 3, 4})
        yield from images if many else [images]
    elif isinstance(images, Image.Image):
        yield images
    else:
        for item in images:
            yield from _sources(item)


def load(run: str | os.PathLike[str], device: str = "auto") -> Run:
    """Opens a run folder. An unfinished run gives the weights of its last checkpoint."""
    return Run(run, device)
