"""The user's own images as a task."""

import hashlib
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..augment import augment
from ..draws import Draws
from ..photos import read_photos
from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import cache_folder, cached, map_images
from ..task import Task
from ..usage.errors import UsageError
from . import copies, depth, sizing, splitting
from .boxes import scene_boxes
from .decoding import Decoded, Files, extremes_of_deep, short_hash
from .examples import Example, Listing, encode, listed
from .images import FORMAT_1_EXTENSIONS
from .layouts import check_boxes, read_path
from .measuring import direction_of, measure
from .preparing import Preparation
from .settings import OwnSettings
from .splitting import CODES, LEFT_OUT, TEST, TRAIN, VAL, Split
from .summary import Summary

_SMALL_SET = 20_000
_SHIFT = 0.05


class Kept(NamedTuple):
    """What a trained run fixes about any images that it is given."""

    spec: TaskSpec
    preparation: Preparation
    own: bool
    """Whether they are the run's own data, which keeps its split. Other data is all for testing."""


def open_path(path: Path, settings: OwnSettings) -> "OwnImages":
    return OwnImages(str(path), settings, read_path(path, settings))


def reopen(
    source: "Path | OwnImages",
    settings: OwnSettings,
    spec: TaskSpec,
    preparation: Preparation,
    signatures: Mapping[str, Tensor] | None = None,
) -> "OwnImages":
    """A run's own data, with its split, preparation and geometry. If the data has changed since, the
    run's `signatures` keep what it trained on out of the test split."""
    name, listing = _listing(source, settings)
    if settings.format == 1 and isinstance(source, Path) and source.is_dir():
        listed_then = [e for e in listing.examples if e.source.suffix.lower() in FORMAT_1_EXTENSIONS]
        listing = listing._replace(examples=listed_then or listing.examples)
    task = OwnImages(name, settings, listing, Kept(spec, preparation, own=True))
    if signatures:
        task.leave_out(signatures, near=False)
    return task


def open_for_scoring(
    source: "Path | OwnImages",
    settings: OwnSettings,
    spec: TaskSpec,
    preparation: Preparation,
    signatures: Mapping[str, Tensor] | None,
) -> "OwnImages":
    """Other data as a run's test split: prepared as the run's was, and without what that trained on."""
    if spec.sequence or settings.labels == "auto":
        settings = settings.model_copy(update={"labels": "text" if spec.sequence else "classes"})
    name, listing = _listing(source, settings)
    task = OwnImages(name, settings, listing, Kept(spec, preparation, own=False))
    if signatures:
        task.leave_out(signatures)
    return task


def _listing(source: "Path | OwnImages", settings: OwnSettings) -> tuple[str, Listing]:
    if isinstance(source, Path):
        return str(source), read_path(source, settings)
    return source.name, source.listing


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

    preparation: Preparation
    trained_on = 0
    """How many test images `leave_out` has left out."""

    def __init__(self, name: str, settings: OwnSettings, listing: Listing, kept: Kept | None = None) -> None:
        super().__init__(settings)
        examples, text, _ = self.listing = listing
        if not examples:
            raise UsageError(f"{name} lists no images")
        if text and settings.flip:
            raise UsageError("task.flip is for classes that a mirror keeps, and these labels are text")
        self.name, self._names = name, _names(examples, name)
        alphabet, labels = encode(examples, text)
        longest = max(kept.spec.max_length if kept else 1, *map(len, labels))
        filled = np.arange(longest + (longest > 1)) < np.array(list(map(len, labels)))[:, None]
        self._labels = np.full(filled.shape, len(alphabet))
        self._labels[filled] = [symbol for label in labels for symbol in label]
        spelt = ("".join(map(alphabet.__getitem__, label)).encode(errors="replace") for label in labels)
        self._label_hashes = np.array(list(map(zlib.crc32, spelt)), np.int64)

        files, frame, decoded, split = self._decode(kept, longest)
        self.cache, self._splits, self._lease = decoded.name, split.sides, files.lease
        self._hashes, self._sizes = decoded.hashes, decoded.sizes
        sizes, which = np.unique(decoded.sizes @ [1 << 32, 1], return_inverse=True)
        places = np.array([self.preparation.place(divmod(size, 1 << 32), frame) for size in sizes.tolist()])
        scale = np.median(places[which, 2:] / decoded.sizes, 0)
        self._boxes = scene_boxes(examples, decoded.sizes, places[which], filled.shape[1] if text else 1)
        self.spec = replace(
            frame,
            channels=decoded.channels,
            alphabet=alphabet,
            max_length=longest,
            boxes=self._boxes is not None,
            objects=1 if text or self._boxes is None else self._boxes.shape[1],
        )
        training = int((self._splits == TRAIN).sum())
        by_default = training < _SMALL_SET or settings.flip
        self._augment = by_default if settings.augment is None else settings.augment
        self._fingerprint = self._identify(files)
        if training and not kept:
            self._check_classes(text)
            symbol = settings.symbol and tuple((scale * settings.symbol).round(1).clip(1).tolist())
            notes = cached(f"{files.home}/measured-{short_hash(self._fingerprint, repr(symbol))}", _nothing)
            self.spec = measure(self.spec, self.load("train"), symbol, frame.direction, notes)  # type: ignore
        facts = (self.spec, self.preparation, decoded, self._labels, scale, split, self._augment)
        self._summary = Summary(self._names, listing, settings, *facts).lines()

    def _decode(self, kept: Kept | None, longest: int) -> tuple[Files, TaskSpec, Decoded, Split]:
        """Also settles the preparation. Its levels are guessed from a sample, and if the whole training
        split says otherwise, the images are decoded again."""
        (examples, text, _), settings, channels = self.listing, self.settings, self.settings.channels
        sample, draft = sizing.sample_of(examples, self._names, text), None
        if kept:
            frame, self.preparation = _kept_frame(kept, sample, longest, settings), kept.preparation
            channels = channels if kept.own else frame.channels
        else:
            boxes = [example.boxes for example in examples if example.boxes is not None and text]
            direction = direction_of((example.label for example in examples), boxes) if text else "ltr"
            direction = "ltr" if settings.format == 1 else settings.direction or direction
            frame, self.preparation = sizing.choose(sample, text, direction if text else "ltr", settings)
            if self._set_levels(extremes_of_deep([example.source for example in sample[:8]])):
                usual = self.preparation.levels == depth.levels_of_depth(*self.preparation.levels)  # type: ignore
                if not usual or self.preparation.levels[0]:  # no guess will be right, so keep few pixels
                    draft = replace(frame, width=8, height=8, native=False)
        files = Files(self.name, [example.source for example in examples], self.preparation)
        decoded = files.decode(draft or frame, guess := self.preparation, channels)
        if kept and decoded.channels != frame.channels:
            decoded = files.decode(frame, self.preparation, frame.channels)
        check_boxes(examples, decoded.sizes, settings)
        if kept and not kept.own:
            return files, frame, decoded, splitting.for_scoring(examples, settings)
        split = self._split(files, decoded)
        if not kept:
            self._set_levels(decoded.extremes[split.sides == TRAIN])
            if draft or self.preparation != guess:
                decoded = files.decode(frame, self.preparation, channels)
        return files, frame, decoded, split

    def _set_levels(self, extremes: np.ndarray) -> bool:
        """From those of the images that are deep, if any are."""
        deep = extremes.reshape(-1, 4)[~np.isnan(extremes.reshape(-1, 4)[:, 0])]
        if self.settings.format == 1 or not len(deep):
            return False
        self.preparation = self.preparation.model_copy(update={"levels": depth.levels_of_set(deep)})
        return True

    def _split(self, files: Files, decoded: Decoded) -> Split:
        def fill(folder: Path) -> None:
            self.cache, self._hashes, self._sizes = decoded.name, decoded.hashes, decoded.sizes
            np.save(folder / "pairs.npy", copies.near_pairs(self._signatures()))

        labelling = short_hash(self._label_hashes.tobytes(), self.preparation.backdrop)
        pairs = np.load(cached(f"{files.home}/copies-{labelling}", fill) / "pairs.npy")
        classes = self._labels[:, 0] * (not self.listing.text)
        return splitting.assign(self.listing.examples, classes, decoded.hashes, pairs, self.settings)

    def _identify(self, files: Files) -> str:
        settings, spec = self.settings, self.spec
        pixels = hashlib.sha256(repr((settings.size, settings.channels)).encode() + files.contents)
        parts = (self._splits, self._labels, np.array([self._augment]), self._boxes)
        content = [
            f"own-v0-{pixels.hexdigest()[:20]}",
            *(part.tobytes() for part in parts if part is not None),
        ]
        if settings.format > 1:
            shape = (spec.width, spec.height, spec.direction, settings.flip)
            content += [repr(shape), self.preparation.model_dump_json()]
        return short_hash(*content)

    def _check_classes(self, text: bool) -> None:
        taught = set(self._labels[self._splits == TRAIN, 0].tolist())
        untaught = [repr(name) for number, name in enumerate(self.spec.alphabet) if number not in taught]
        if untaught and not text and self.settings.format > 1:
            row = next(row for row, label in enumerate(self._labels[:, 0]) if label not in taught)
            raise UsageError(
                f"no training image has the label {listed(untaught)}, as {self._names[row]} does: give every "
                "split the same classes, and no held-out copy of a class's only training images"
            )

    def check_splits(self) -> None:
        """Refuses data that could not be trained on, validated and tested."""
        for split in CODES:
            self._rows(split)

    def _rows(self, split: str) -> np.ndarray:
        rows = np.flatnonzero(self._splits == CODES[split])
        if len(rows):
            return rows
        if split == "test" and self.trained_on:
            raise UsageError(f"the run has trained on all {self.trained_on:,} test images of {self.name}")
        cure = "add images, or name the splits with train/, val/ and test/ folders or a `split` column"
        if not getattr(self.settings, f"{split}_share", 1):
            cure = f"set task.{split}_share above 0"
        raise UsageError(
            f"none of the {len(self._splits):,} images of {self.name} falls in the {split} split: {cure}"
        )

    def load(self, split: SplitName) -> Scenes:
        rows, folder, count = self._rows(split), cache_folder() / self.cache, len(self._labels)
        labels, places = torch.from_numpy(self._labels[rows]), torch.from_numpy(rows)
        boxes = None if self._boxes is None else torch.from_numpy(self._boxes[rows])
        if self.spec.native:
            return Scenes(read_photos(folder, self.spec, count)[places], labels, boxes)  # type: ignore
        return _Rows(map_images(folder / "images.bin", count, self.spec), labels, boxes, places)  # type: ignore

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        scenes = items.take(rows)
        if not training or not self._augment:
            return scenes
        shift, sides = _SHIFT, (self.spec.width, self.spec.height)
        if self.preparation.fit == "line":  # 5% of a long line would push its first symbol out
            shift = min(shift, 0.2 * min(sides) / max(sides))
        return augment(scenes, draws, shift, flip=self.settings.flip)

    def files(self, split: SplitName) -> list[str]:
        """The name of each of the split's scenes: its path below the data's folder, or `item N`."""
        return [self._names[row] for row in self._rows(split)]

    def _signatures(self) -> copies.Signatures:
        thumbnails = np.fromfile(cache_folder() / self.cache / "thumbnails.bin", np.uint8)
        parts = (self._hashes.view(np.int64), self._label_hashes, self._sizes.astype(np.int64))
        return copies.Signatures(*parts, thumbnails.reshape(len(self._hashes), -1))

    def signatures(self) -> dict[str, Tensor]:
        """What identifies the training and validation images, a row each, for `leave_out`."""
        seen = self._signatures().take(np.isin(self._splits, (TRAIN, VAL)))
        return {name: torch.from_numpy(part) for name, part in seen._asdict().items()}

    def leave_out(self, signatures: Mapping[str, Tensor], near: bool = True) -> int:
        """Takes the images with these signatures, and with `near` their copies, out of the test split.
        Returns how many."""
        known = copies.Signatures(*(signatures[name].numpy() for name in copies.Signatures._fields))
        rows = np.flatnonzero(self._splits == TEST)
        tested = self._signatures().take(rows)
        rows = rows[copies.copies_of(known, tested) if near else np.isin(tested.hashes, known.hashes)]
        self._splits[rows] = LEFT_OUT
        self.trained_on += len(rows)
        return len(rows)

    def fingerprint(self) -> str:
        return self._fingerprint

    def describe(self) -> list[str]:
        train, val, test, _ = np.bincount(self._splits, minlength=4).tolist()
        lines = [
            f"{self.name}: {train:,} training, {val:,} validation and {test:,} test images.",
            *self._summary,
        ]
        if self.trained_on:
            lines.append(
                f"{self.trained_on:,} images are left out: the run has trained on them, or on copies."
            )
        return lines

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs the cache, and not the files or tensors that filled it."""
        return self.__dict__ | {"listing": None}


def _nothing(folder: Path) -> None:
    pass


def _names(examples: Sequence[Example], name: str) -> list[str]:
    home = os.path.join(name if os.path.isdir(name) else os.path.dirname(name), "")
    return [
        f"item {row}" if callable(source) else str(source).removeprefix(home).replace(os.sep, "/")
        for row, (source, *_) in enumerate(examples)
    ]


def _kept_frame(kept: Kept, sample: Sequence[Example], longest: int, settings: OwnSettings) -> TaskSpec:
    """The run's geometry, in a longer frame if the labels are longer than any that it has met."""
    spec, size = kept.spec, settings.size or (kept.spec.width, kept.spec.height)
    if longest > spec.max_length and kept.preparation.fit == "line" and size == (spec.width, spec.height):
        size = sizing.room_for_lines(sample, spec)
    start = spec.start
    if start and spec.direction == "rtl":
        start = (start[0] + size[0] - spec.width, start[1])
    return replace(spec, width=size[0], height=size[1], start=start)
