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
from PIL import Image
from torch import Tensor

from ...attention.lines import line_ends
from ..augment import augment
from ..draws import Draws
from ..line_augment import augment_lines
from ..photos import read_photos
from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import cache_folder, cached, map_images
from ..task import Task, batch_size
from ..usage.errors import UsageError
from . import copies
from .boxes import scene_boxes
from .decoding import Files, short_hash
from .examples import Example, Listing, encode, listed
from .images import FORMAT_1_EXTENSIONS
from .layouts import read_path
from .loading import Kept, Loader, of_format_1, without_unreadable
from .lottery import CODES, LEFT_OUT, TEST, TRAIN, VAL
from .measuring import measure
from .preparing import Preparation
from .settings import OwnSettings
from .summary import Summary

_SMALL_SET = 20_000
_PREPARED = {"fit", "zoom", "levels", "backdrop"}


def open_path(path: Path, settings: OwnSettings) -> "OwnImages":
    return OwnImages(str(path), settings, read_path(path, settings))


def reopen(
    source: "Path | OwnImages",
    settings: OwnSettings,
    spec: TaskSpec,
    preparation: Preparation,
    split: Mapping[str, Tensor],
) -> "OwnImages":
    """A run's own data, with its preparation and geometry, and with its `split` unless it has changed."""
    name, listing = _listing(source, settings)
    if of_format_1(preparation) and isinstance(source, Path) and source.is_dir():
        listed_then = [e for e in listing.examples if e.source.suffix.lower() in FORMAT_1_EXTENSIONS]
        listing = listing._replace(examples=listed_then or listing.examples)
    return OwnImages(name, settings, listing, Kept(spec, preparation, split))


def open_for_scoring(
    source: "Path | OwnImages",
    settings: OwnSettings,
    spec: TaskSpec,
    preparation: Preparation,
) -> "OwnImages":
    """Other data as a run's test split, prepared as the run's was."""
    if spec.sequence or settings.labels == "auto":
        settings = settings.model_copy(update={"labels": "text" if spec.sequence else "classes"})
    name, listing = _listing(source, settings)
    return OwnImages(name, settings, listing, Kept(spec, preparation, None))


def _listing(source: "Path | OwnImages", settings: OwnSettings) -> tuple[str, Listing]:
    if isinstance(source, Path):
        return str(source), read_path(source, settings)
    if source.listing is None:
        raise UsageError(f"a copy of the task {source.name!r} no longer has its images: make it again")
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
        self.name, self._names = name, _names(listing.examples, name)
        if settings.bad_rows == "skip" and listing.examples:
            listing, self._names = without_unreadable(name, listing, self._names)
        if settings.case == "ignore":
            listing = listing._replace(
                examples=[one._replace(label=_folded(one.label)) for one in listing.examples]
            )
        examples, text, _ = self.listing = listing
        if not examples:
            raise UsageError(f"{name} lists no images that can be read")
        if text and settings.flip:
            raise UsageError("task.flip is for classes that a mirror keeps, and these labels are text")
        alphabet, labels = encode(examples, text)
        if not alphabet and not kept:
            raise UsageError(f"every label of {name} is empty, which leaves nothing to learn")
        least = 1 if all(labels) else 2  # only a sequence has the END that an empty text consists of
        longest = max(kept.spec.max_length if kept else 1, least, *map(len, labels))
        filled = np.arange(longest + (longest > 1)) < np.array(list(map(len, labels)))[:, None]
        self._labels = np.full(filled.shape, len(alphabet), np.int64)
        self._labels[filled] = [symbol for label in labels for symbol in label]
        spelt = ("".join(map(alphabet.__getitem__, label)).encode(errors="replace") for label in labels)
        self._label_hashes = np.array(list(map(zlib.crc32, spelt)), np.int64)

        loader = Loader(name, listing, settings, self._names, self._labels, self._label_hashes)
        files, frame, self.preparation, decoded, split = (
            loader.for_run(kept, longest) if kept else loader.anew()
        )
        self.cache, self._lease, self._decoded, self._splits = decoded.name, files.lease, decoded, split.sides
        self._families = split.families
        places = self.preparation.places(decoded.sizes, frame)
        self._boxes = scene_boxes(examples, decoded.sizes, places, filled.shape[1] if text else 1)
        self.spec = replace(
            frame,
            channels=decoded.channels,
            alphabet=alphabet,
            max_length=longest,
            empty=not all(labels),
            boxes=self._boxes is not None,
            objects=1 if text or self._boxes is None else self._boxes.shape[1],
        )
        training = int((self._splits == TRAIN).sum())
        by_default = training < _SMALL_SET or settings.flip
        self._augment = by_default if settings.augment is None else settings.augment
        self._contents = loader.contents(files)
        self._fingerprint = self._identify(files.contents)
        scale = np.median(places[:, 2:] / decoded.sizes, 0)
        if training and not kept:
            self._check_classes(text)
            self.spec = self._measured(scale, files.home)
        facts = (
            self.spec,
            self.preparation,
            decoded,
            self._labels,
            scale,
            split,
            self._augment and training > 0,
        )
        self._summary = Summary(self._names, listing, settings, *facts).lines()

    def _measured(self, scale: np.ndarray, home: str) -> TaskSpec:
        width, height = self._decoded.sizes.max(0)
        if (given := self.settings.symbol) and (given[0] > width or given[1] > height):
            raise UsageError(
                f"task.symbol is larger than the images, of at most {width}x{height}: give it in their pixels"
            )
        symbol = given and tuple((scale * given).round(1).clip(1).tolist())
        written = np.flatnonzero((self._splits == TRAIN) & (self._labels[:, 0] != self.spec.end))
        if not len(written):
            raise UsageError(f"every training label of {self.name} is empty: add images that have text")
        cache = f"{home}/measured-{short_hash(self._fingerprint)}"
        return measure(self.spec, self._scenes(written), symbol, self.settings.rows, cache)

    def _identify(self, contents: bytes) -> str:
        """Stored runs are known by these parts, spelt just so; those of format 1 by the first five."""
        settings, spec = self.settings, self.spec
        pixels = hashlib.sha256(repr((settings.size, settings.channels)).encode() + contents).hexdigest()
        arrays = (self._splits, self._labels, np.array([self._augment]), self._boxes)
        parts = [f"own-v0-{pixels[:20]}", *(array.tobytes() for array in arrays if array is not None)]
        if not of_format_1(self.preparation):
            shape = (spec.width, spec.height, spec.direction, settings.flip)
            parts += [repr(shape), self.preparation.model_dump_json(include=_PREPARED)]
        return short_hash(*parts)

    def _check_classes(self, text: bool) -> None:
        taught = set(self._labels[self._splits == TRAIN, 0].tolist())
        untaught = [repr(name) for number, name in enumerate(self.spec.alphabet) if number not in taught]
        if untaught and not text:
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
        elif self._families.max() + 1 < min(len(CODES), len(self._families)):
            cure = "they are too few groups to share out. Add more, or --set task.groups=none"
        raise UsageError(
            f"none of the {len(self._splits):,} images of {self.name} falls in the {split} split: {cure}"
        )

    def load(self, split: SplitName) -> Scenes:
        return self._scenes(self._rows(split))

    def _scenes(self, rows: np.ndarray) -> Scenes:
        folder, count = cache_folder() / self.cache, len(self._labels)
        labels, places = torch.from_numpy(self._labels[rows]), torch.from_numpy(rows)
        boxes = None if self._boxes is None else torch.from_numpy(self._boxes[rows])
        if self.spec.native:
            return Scenes(read_photos(folder, self.spec, count)[places], labels, boxes)  # type: ignore
        return _Rows(map_images(folder / "images.bin", count, self.spec), labels, boxes, places)  # type: ignore

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        scenes = items.take(rows)
        if not training or not self._augment:
            return scenes
        if self.spec.native:
            return augment(scenes, draws, shift=0.02, zoom=0.1, flip=self.settings.flip)
        if self.spec.variety:
            return augment_lines(scenes, draws, self.spec, len(items.labels))
        shift, width, height = 0.05, self.spec.width, self.spec.height
        if self.preparation.fit == "line":  # a stored run's text, whose first symbol must stay in view
            shift = min(shift, 0.2 * height / width), min(shift, 0.2 * width / height)
        return augment(scenes, draws, shift, flip=self.settings.flip)

    def lengths(self) -> Tensor | None:
        if not self.spec.variety:
            return None

        def fill(folder: Path) -> None:
            items = self.load("train")
            batches = torch.arange(len(items.labels)).split(batch_size(self.spec))
            ends = [line_ends(self.spec.turn(items.take(rows).images)) for rows in batches]
            np.save(folder / "lengths.npy", torch.cat(ends).numpy())

        lines = short_hash(repr((self.spec.direction, self._rows("train").tolist())))
        return torch.from_numpy(np.load(cached(f"{self.cache}-lengths-{lines}", fill) / "lengths.npy"))

    def files(self, split: SplitName) -> list[str]:
        """The name of each of the split's scenes: its path below the data's folder, or `item N`."""
        return [self._names[row] for row in self._rows(split)]

    def split(self) -> dict[str, Tensor]:
        """Each image's side, and a hash of the files and labels that these are the sides of."""
        return {"sides": torch.tensor(self._splits, dtype=torch.uint8), "of": self._contents}

    def signatures(self) -> dict[str, Tensor]:
        """What identifies the training and validation images, for `leave_out`. Format 1 saw deep and
        transparent images in its own way, so its images get a second row, as other tasks see them."""
        views = [self._decoded]
        if of_format_1(self.preparation) and self.listing:
            files = Files(self.name, [example.source for example in self.listing.examples], Preparation())
            views.append(files.decode(replace(self.spec, width=8, height=8), Preparation(), 1))
        seen = [
            view.signatures(self._label_hashes).take(np.isin(self._splits, (TRAIN, VAL))) for view in views
        ]
        parts = zip(copies.Signatures._fields, *seen, strict=True)
        return {name: torch.from_numpy(np.concatenate(rows)) for name, *rows in parts}

    def leave_out(self, signatures: Mapping[str, Tensor]) -> int:
        """Takes the images with these signatures out of the test split, with their copies, and the rest of
        their clips and groups. Returns how many."""
        if not signatures:
            return 0
        known = copies.Signatures(*(signatures[name].numpy() for name in copies.Signatures._fields))
        rows = np.flatnonzero(np.isin(self._families, self._families[self._splits == TEST]))
        copied = rows[copies.copies_of(known, self._decoded.signatures(self._label_hashes).take(rows))]
        left = (self._splits == TEST) & np.isin(self._families, self._families[copied])
        self._splits[left] = LEFT_OUT
        self.trained_on += int(left.sum())
        return int(left.sum())

    def tests(self, scenes: Tensor) -> bool:
        """Whether each of these images is a test scene, pixel for pixel."""
        images = self._scenes(np.flatnonzero(self._splits == TEST))
        rows = torch.arange(len(images.labels)).split(1) if len(images.labels) else ()
        tested = {short_hash(images.take(row).images.numpy().tobytes()) for row in rows}
        return all(short_hash(scene.numpy().tobytes()) in tested for scene in scenes)

    def has_copies(self, scenes: Tensor) -> bool:
        """Whether any of these images is a picture of the set, stretched to another size."""
        images = [Image.fromarray(scene.permute(1, 2, 0).squeeze(2).numpy()) for scene in scenes]
        thumbnails = np.array([list(copies.thumbnail(image)) for image in images], np.uint8)
        unknown = np.zeros(len(images), np.int64)
        sought = copies.Signatures(unknown, unknown, np.array([image.size for image in images]), thumbnails)
        return bool(copies.copies_of(self._decoded.signatures(self._label_hashes), sought).any())

    def fingerprint(self) -> str:
        return self._fingerprint

    def describe(self) -> list[str]:
        train, val, test, _ = np.bincount(self._splits, minlength=4).tolist()
        counts = f"{train:,} training, {val:,} validation and " if train or val else ""
        lines = [f"{self.name}: {counts}{test:,} test images.", *self._summary]
        if self.trained_on:
            lines.append(
                f"{self.trained_on:,} images are left out: the run has trained on them, or related ones."
            )
        return lines

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs the cache, and not the files or tensors that filled it."""
        return self.__dict__ | {"listing": None}


def _folded(label: str) -> str:
    """In capitals, but for letters such as ß, whose capital is two: a symbol's box must stay its own."""
    return "".join(capital if len(capital := letter.upper()) == 1 else letter for letter in label)


def _names(examples: Sequence[Example], name: str) -> list[str]:
    home = os.path.join(name if os.path.isdir(name) else os.path.dirname(name), "")
    return [
        f"item {row}" if callable(source) else str(source).removeprefix(home).replace(os.sep, "/")
        for row, (source, *_) in enumerate(examples)
    ]
