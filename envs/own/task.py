"""The user's own images as a task."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..augment import augment
from ..draws import Draws
from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import data_folder, map_images
from ..task import Task
from ..usage.errors import UsageError
from .decoding import decode
from .examples import Example, OwnSettings, encode, listed, looks_like_text
from .folders import read_folder
from .measuring import measure
from .splitting import CODES, LEFT_OUT, TRAIN, assign
from .tables import read_table

_SMALL_SET = 20_000


def open_path(path: Path, settings: OwnSettings) -> "OwnImages":
    if path.is_dir():
        return OwnImages(str(path), settings, *read_folder(path, settings))
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise UsageError(
            f"{path} is neither a folder nor a CSV or TSV table: save a spreadsheet as CSV UTF-8"
        )
    return OwnImages(str(path), settings, read_table(path, settings))


class _Rows(NamedTuple):
    """Stands in for `Scenes` whose images are scattered over a larger array, without copying them."""

    images: Tensor
    labels: Tensor
    boxes: Tensor | None
    places: Tensor

    def take(self, rows: Tensor) -> Scenes:
        places, labels, boxes = Scenes(self.places, self.labels, self.boxes).take(rows)
        return Scenes(self.images.index_select(0, places), labels, boxes)

    def to(self, device: torch.device) -> "_Rows":
        return _Rows(*Scenes(*self[:3]).to(device), self.places.to(device))


class OwnImages(Task):
    """The images are decoded once into one memory-mapped file, which all three splits read."""

    def __init__(
        self, name: str, settings: OwnSettings, examples: Sequence[Example], text: bool | None = None
    ) -> None:
        super().__init__(settings)
        if not examples:
            raise UsageError(f"{name} lists no images")
        if text is None:
            text = looks_like_text(examples) if settings.labels == "auto" else settings.labels == "text"
        alphabet, labels = encode(examples, text)
        unboxed = [example.source for example in examples if example.boxes is None]
        if 0 < len(unboxed) < len(examples):
            raise UsageError(
                f"some images have boxes, but not {listed(unboxed)}: give them for all, or for none"
            )
        decoded = decode([example.source for example in examples], settings)
        self.name, self.cache, self._text = name, decoded.folder.name, text
        self._splits = assign(examples, decoded.hashes, settings)

        lengths = np.array([len(label) for label in labels])
        longest = int(lengths.max())
        filled = np.arange(longest + (longest > 1)) < lengths[:, None]
        self._labels = np.full(filled.shape, len(alphabet))
        self._labels[filled] = [symbol for label in labels for symbol in label]
        self._boxes = None
        width, height, channels = decoded.shape
        if not unboxed:
            self._boxes = np.zeros((*filled.shape, 4), np.float32)
            self._boxes[filled] = np.concatenate([example.boxes for example in examples])  # type: ignore
            self._boxes *= np.tile(np.array([width, height]) / decoded.sizes, 2)[:, None]
        self.spec = TaskSpec(width, height, channels, alphabet, (width, height), longest, 0, not unboxed)
        if (self._splits == TRAIN).any():
            self.spec = measure(self.spec, self.load("train"), None, None, decoded.folder)
        self._augment = (
            (self._splits == TRAIN).sum() < _SMALL_SET if settings.augment is None else settings.augment
        )

    def load(self, split: SplitName) -> Scenes:
        rows = np.flatnonzero(self._splits == CODES[split])
        if not len(rows):
            raise UsageError(
                f"none of the {len(self._splits):,} images of {self.name} falls in the {split} split: add "
                "images, or name the splits with train/, val/ and test/ folders or a `split` column"
            )
        boxes = None if self._boxes is None else torch.from_numpy(self._boxes[rows])
        images = map_images(data_folder() / "cache" / self.cache / "images.bin", len(self._labels), self.spec)
        return _Rows(images, torch.from_numpy(self._labels[rows]), boxes, torch.from_numpy(rows))  # type: ignore

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        scenes = items.take(rows)
        return augment(scenes, draws, shift=0.05) if training and self._augment else scenes

    def fingerprint(self) -> str:
        parts = (self._splits, self._labels, np.array([self._augment]), self._boxes)
        content = b"".join(part.tobytes() for part in parts if part is not None)
        return hashlib.sha256(self.cache.encode() + content).hexdigest()[:16]

    def describe(self) -> list[str]:
        spec, counts = self.spec, np.bincount(self._splits, minlength=4).tolist()
        lengths = (self._labels != spec.end).sum(1)
        lines = [
            f"{self.name}: {counts[0]:,} training, {counts[1]:,} validation and {counts[2]:,} test images."
        ]
        if self._text:
            span = " to ".join(dict.fromkeys(map(str, (lengths.min(), lengths.max()))))
            letters = "".join(spec.alphabet[:100]) + "..." * (len(spec.alphabet) > 100)
            lines.append(
                f"Labels are text of {span} characters, from these {len(spec.alphabet):,}: {letters}"
            )
        else:
            lines.append(f"Labels are {len(spec.alphabet):,} classes: {listed(spec.alphabet, 20)}")
        if self.settings.labels == "auto":
            other = (
                "class names instead, --set task.labels=classes"
                if self._text
                else "text instead, --set task.labels=text"
            )
            lines.append(f"To read {other}.")
        extras = ", with boxes" * spec.boxes
        extras += "; training images get shifts and brightness changes" * bool(self._augment)
        colour = "grey" if spec.channels == 1 else "colour"
        lines.append(
            f"Working at {spec.width}x{spec.height} {colour} (--set task.size=WxH changes it){extras}."
        )
        if counts[LEFT_OUT]:
            lines.append(
                f"{counts[LEFT_OUT]:,} images are left out: a copy, or their group, is in a held-out split."
            )
        return lines
