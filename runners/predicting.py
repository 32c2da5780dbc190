"""From a user's files and arrays to an agent's answers."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..agents.base import Agent
from ..envs.own.images import READ_ERRORS, find_images, passed_over, reason
from ..envs.own.preparing import Preparation, Prepared
from ..envs.scenes import Scenes, TaskSpec
from ..envs.task import batch_size
from ..envs.usage.console import notice, printable
from ..envs.usage.errors import UsageError
from .scoring.pictures import found_boxes
from .store.cells import csv_text
from .store.replay import Replay, replay_of


@dataclass(frozen=True)
class Prediction:
    image: str | None
    """The file, if it was one."""
    label: str
    confidence: float
    """The product of the answers' probabilities."""
    boxes: list[list[float]] | None
    """Left, top, width and height of each symbol in the image's own pixels, if the agent gives them."""


class Predictions(list[Prediction]):
    """One for each image that could be read, in order."""

    def __init__(self, predictions: Iterable[Prediction], failures: dict[str, str]) -> None:
        super().__init__(predictions)
        self.failures = failures
        """Why each other file could not be."""

    def csv(self) -> str:
        """A headed table that is safe to open in a spreadsheet."""

        def boxes(prediction: Prediction) -> str:
            return "; ".join(" ".join(f"{number:g}" for number in box) for box in prediction.boxes or ())

        rows = ([p.image or "", p.label, round(p.confidence, 4), boxes(p)] for p in self)
        return csv_text(["image", "label", "confidence", "boxes"], rows)


class Reading:
    """One pass over a user's images. A file that cannot be read is named, and the rest go on."""

    def __init__(self, images: Any, spec: TaskSpec, preparation: Preparation) -> None:
        self.spec, self.preparation = spec, preparation
        self.failures: dict[str, str] = {}
        self._others: Counter[str] = Counter()
        self.sources = self._sources(images)

    def _sources(self, images: Any) -> Iterator[Any]:
        """Each single image. An array of three axes is one image if an end axis can be its channels."""
        if isinstance(images, str | os.PathLike):
            path = Path(images)
            if not path.is_dir():
                yield path
                return
            found = find_images(path)
            self._others.update(found.others)
            if not found.images:
                self.failures[str(path)] = "there are no images in it"
            yield from found.images
        elif isinstance(images, np.ndarray | torch.Tensor):
            many = images.ndim == 4 or (
                images.ndim == 3 and not {images.shape[0], images.shape[2]} & {1, 3, 4}
            )
            yield from images if many else [images]
        elif isinstance(images, Image.Image):
            yield images
        else:
            for item in images:
                yield from self._sources(item)

    def prepared(self, sources: Iterable[Any]) -> Iterator[tuple[str | None, Prepared]]:
        """Each readable image with its file's name. If none is, that is an error."""
        count = 0
        for source in sources:
            name = str(source) if isinstance(source, Path) else None
            try:
                image = self.preparation.apply(source, self.spec)
            except READ_ERRORS as error:
                if name is None:  # with no name, the answers after it could not be matched to their images
                    raise UsageError(f"cannot read the image: {reason(error)}") from None
                self.failures[name] = reason(error)
                continue
            count += 1
            yield name, image
        if self._others:
            notice(passed_over(self._others))
        complaints = [f"cannot read {printable(name)}: {why}" for name, why in self.failures.items()]
        for complaint in complaints if count else complaints[:-1]:
            notice(complaint)
        if complaints and not count:
            raise UsageError(complaints[-1])

    def replay(self, agent: Agent, images: Sequence[Prepared]) -> Replay:
        pixels = (
            torch.from_numpy(np.stack([image.pixels for image in images])).permute(0, 3, 1, 2).contiguous()
        )
        return replay_of(agent, Scenes(pixels, torch.full((len(images), self.spec.slots), self.spec.end)))

    def predictions(self, agent: Agent) -> Predictions:
        found, waiting = [], self.prepared(self.sources)
        while batch := list(islice(waiting, batch_size(self.spec))):
            replay = self.replay(agent, [image for _, image in batch])
            for row, (name, image) in enumerate(batch):
                boxes = found_boxes(replay, row)
                in_file = (
                    None if boxes is None else np.round(image.in_file(boxes.double().numpy()), 1).tolist()
                )
                found.append(Prediction(name, replay.answer(row), replay.confidence(row), in_file))
        return Predictions(found, self.failures)
