"""From a user's files and arrays to an agent's answers."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..envs.own.images import READ_ERRORS, find_images, passed_over, reason, tallied
from ..envs.own.preparing import Prepared
from ..envs.scenes import TaskSpec
from ..envs.task import batch_size
from ..envs.usage.console import counted, notice, printable
from ..envs.usage.errors import UsageError
from .scoring.pictures import found_boxes
from .scoring.reader import Reader
from .store.cells import Numbers, csv_text
from .store.replay import Replay

_AT_ONCE = 48


@dataclass(frozen=True)
class Prediction:
    image: str | None
    """The file, if it was one."""
    label: str
    confidence: float
    """The chance that the whole label is right."""
    boxes: list[list[float]] | None
    """Left, top, width and height of each symbol in the image's own pixels, if the agent gives them."""
    probabilities: dict[str, float] | None = None
    """Of every class, where a label is one class."""


class Predictions(list[Prediction]):
    """One for each image that could be read, in order."""

    def __init__(
        self, predictions: Iterable[Prediction], failures: dict[str, str], notes: Iterable[str] = ()
    ) -> None:
        super().__init__(predictions)
        self.failures = failures
        """Why each other file could not be."""
        self.notes = list(notes)
        """Lines on the images that were read only in part, or prepared unlike the training images."""

    def csv(self) -> str:
        """A headed table that is safe to open in a spreadsheet."""

        def boxes(prediction: Prediction) -> str:
            return Numbers("; ".join(" ".join(map("{:g}".format, box)) for box in prediction.boxes or ()))

        rows = ([p.image or "", p.label, round(p.confidence, 4), boxes(p)] for p in self)
        table = csv_text(["image", "label", "confidence", "boxes"], rows)
        return table.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8


class Reading:
    """One pass over a user's images. A file that cannot be read is named, and the rest go on."""

    def __init__(self, images: Any, reader: Reader) -> None:
        self.reader = reader
        self.notes: list[str] = []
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

    def prepared(self, sources: Iterable[Any]) -> Iterator[tuple[str | None, Prepared, TaskSpec]]:
        """Each readable image with its file's name and its scene's spec. If none is, that is an error."""
        count, notes = 0, []
        for number, source in enumerate(sources):
            name = str(source) if isinstance(source, Path) else None
            try:
                image, verdict = self.reader.bounds.admit(source)
            except READ_ERRORS as error:
                if name is None:  # with no name, the answers after it could not be matched to their images
                    raise UsageError(f"cannot read the image: {reason(error)}") from None
                self.failures[name] = reason(error)
                continue
            count += 1
            notes += [(note, printable(name or f"item {number}")) for note in verdict.notes]
            yield name, image, verdict.spec
        self.notes = tallied(notes)
        for line in self.notes:
            notice(line)
        if self._others:
            notice(passed_over(self._others))
        complaints = [f"cannot read {printable(name)}: {why}" for name, why in self.failures.items()]
        for complaint in complaints if count else complaints[:-1]:
            notice(complaint)
        if complaints and not count:
            raise UsageError(complaints[-1])

    def replays(self, sources: Iterable[Any]) -> Iterator[Replay]:
        """The readable images, in groups that share a spec."""
        waiting = self.prepared(sources)
        while batch := list(islice(waiting, _AT_ONCE)):
            yield from (
                replay for _, replay in self.reader.replays([(image, spec) for _, image, spec in batch])
            )

    def predictions(self) -> Predictions:
        found, waiting = [], counted(self.prepared(self.sources), "Reading the images")
        while batch := list(islice(waiting, batch_size(self.reader.bounds.spec))):
            answers = {}
            for places, replay in self.reader.replays([(image, spec) for _, image, spec in batch]):
                for row, place in enumerate(places):
                    answers[place] = _prediction(*batch[place][:2], replay, row)
            found += [answers[place] for place in range(len(batch))]
        return Predictions(found, self.failures, self.notes)


def _prediction(name: str | None, image: Prepared, replay: Replay, row: int) -> Prediction:
    boxes = found_boxes(replay, row)
    in_file = None if boxes is None else np.round(image.in_file(boxes.double().numpy()), 1).tolist()
    given, names = replay.trace.probabilities, replay.spec.alphabet
    probabilities = None if given is None else dict(zip(names, given[row].tolist(), strict=True))
    return Prediction(name, replay.answer(row), replay.confidence(row), in_file, probabilities)
