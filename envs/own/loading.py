"""From listed examples to pixels in the cache, and a split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..scenes import Direction, TaskSpec
from ..storage import cached
from . import copies, depth, sizing, splitting
from .decoding import Decoded, Files, extremes_of_deep, short_hash
from .examples import Listing
from .layouts import check_boxes
from .measuring import direction_of
from .preparing import Preparation
from .settings import OwnSettings
from .splitting import TRAIN, Split

_DEEP_SAMPLE = 8


class Kept(NamedTuple):
    """What a trained run fixes about any images that it is given."""

    spec: TaskSpec
    preparation: Preparation
    own: bool
    """Whether they are the run's own data, which keeps its split. Other data is all for testing."""


def of_format_1(preparation: Preparation) -> bool:
    """Whether it is that of a stored run of format 1, or of one that went on from such a run."""
    return preparation.levels == "type"


class Loaded(NamedTuple):
    files: Files
    frame: TaskSpec
    preparation: Preparation
    decoded: Decoded
    split: Split


class Loader(NamedTuple):
    name: str
    listing: Listing
    settings: OwnSettings
    names: Sequence[str]
    labels: np.ndarray
    """`(images, slots)`."""
    label_hashes: np.ndarray

    def anew(self) -> Loaded:
        """The range of deep images comes from the training split, which is known only once they are decoded.
        So it is guessed from a few, and they are decoded again if that was wrong."""
        (examples, text, _), settings = self.listing, self.settings
        sample = sizing.sample_of(examples, self.names, text)
        frame, guess = sizing.choose(sample, text, self._direction(), settings)
        guess = _with_levels(guess, extremes_of_deep([example.source for example in sample[:_DEEP_SAMPLE]]))
        hopeless = isinstance(guess.levels, tuple) and not depth.is_usual(guess.levels)
        draft = replace(frame, width=8, height=8, native=False) if hopeless else frame
        files, decoded = self._decode(draft, guess, settings.channels)
        split = self._split(files, decoded, guess)
        preparation = _with_levels(guess, decoded.extremes[split.sides == TRAIN])
        if (draft, guess) != (frame, preparation):
            decoded = files.decode(frame, preparation, settings.channels)
        return Loaded(files, frame, preparation, decoded, split)

    def for_run(self, kept: Kept, longest: int) -> Loaded:
        """With the run's geometry, in a longer frame if the labels are longer than any that it has met."""
        (spec, preparation, own), (examples, text, _), settings = kept, self.listing, self.settings
        size = settings.size or (spec.width, spec.height)
        if longest > spec.max_length and preparation.fit == "line" and size == (spec.width, spec.height):
            size = sizing.room_for_lines(sizing.sample_of(examples, self.names, text), spec)
        frame = replace(spec, width=size[0], height=size[1])
        if spec.start and spec.direction == "rtl":
            frame = replace(frame, start=(spec.start[0] + frame.width - spec.width, spec.start[1]))
        # Its own data is asked for as in training, so as to find the cache that training left.
        files, decoded = self._decode(frame, preparation, settings.channels if own else spec.channels)
        if decoded.channels != spec.channels:
            decoded = files.decode(frame, preparation, spec.channels)
        split = self._split(files, decoded, preparation) if own else splitting.for_scoring(examples, settings)
        return Loaded(files, frame, preparation, decoded, split)

    def contents(self, files: Files) -> Tensor:
        """A hash of the files and their labels, in their order."""
        return torch.tensor(
            list(short_hash(files.contents, self.labels.tobytes()).encode()), dtype=torch.uint8
        )

    def _direction(self) -> Direction:
        examples, text, _ = self.listing
        if not text:
            return "ltr"
        boxes = [example.boxes for example in examples if example.boxes is not None]
        return self.settings.direction or direction_of((example.label for example in examples), boxes)

    def _decode(
        self, frame: TaskSpec, preparation: Preparation, channels: int | None
    ) -> tuple[Files, Decoded]:
        files = Files(self.name, [example.source for example in self.listing.examples], preparation)
        decoded = files.decode(frame, preparation, channels)
        check_boxes(self.listing.examples, decoded.sizes, self.settings)
        return files, decoded

    def _split(self, files: Files, decoded: Decoded, preparation: Preparation) -> Split:
        examples, text, _ = self.listing
        classes = np.zeros(len(examples), int) if text else self.labels[:, 0]
        if of_format_1(preparation):
            return splitting.as_format_1(examples, classes, decoded.hashes, self.settings)
        training = np.array([example.split in (None, "train") for example in examples])

        def fill(folder: Path) -> None:
            np.save(folder / "pairs.npy", copies.near_pairs(decoded.signatures(self.label_hashes), training))

        key = short_hash(self.label_hashes.tobytes(), training.tobytes(), preparation.backdrop)
        pairs = np.load(cached(f"{files.home}/copies-{key}", fill) / "pairs.npy")
        return splitting.assign(examples, classes, decoded.hashes, pairs, self.settings)


def _with_levels(preparation: Preparation, extremes: np.ndarray) -> Preparation:
    """With the range of those of the images that are deep, if any are."""
    deep = extremes[~np.isnan(extremes[:, 0])]
    if not len(deep):
        return preparation
    return preparation.model_copy(update={"levels": depth.levels_of_set(deep)})
