"""From listed examples to pixels in the cache, and a split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..quiet import quietly
from ..scenes import Direction, TaskSpec
from ..storage import cached
from ..usage.console import progress
from ..usage.errors import UsageError
from . import copies, depth, sizing, splitting
from .decoding import Decoded, Files, extremes_of_deep, short_hash
from .examples import Listing, listed
from .images import READ_ERRORS
from .layouts import check_boxes
from .lottery import TRAIN, Lottery
from .measuring import direction_of
from .preparing import Preparation
from .settings import OwnSettings
from .splitting import Split

_DEEP_SAMPLE = 8


class Kept(NamedTuple):
    """What a trained run fixes about any images that it is given."""

    spec: TaskSpec
    preparation: Preparation
    split: Mapping[str, Tensor] | None
    """None for other data, which is all for testing. For the run's own, the `OwnImages.split` that it kept,
    which is empty in a run of format 1 or 2."""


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
        (spec, preparation, stored), (examples, text, _), settings = kept, self.listing, self.settings
        own = stored is not None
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
        if not own:
            split = splitting.for_scoring(self._lottery(decoded), settings)
        else:
            split = self._split(files, decoded, preparation, former=not stored)
        if stored and torch.equal(stored["of"], self.contents(files)):
            split = Split(stored["sides"].long().numpy(), split.families)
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
        try:
            decoded = files.decode(frame, preparation, channels)
        except UsageError as error:
            if isinstance(error.__context__, OSError):  # the cache could not be written
                raise
            raise UsageError(f"{error}\nTo leave them out, --set task.bad_rows=skip.") from None
        check_boxes(self.listing.examples, decoded.sizes, self.settings)
        return files, decoded

    def _lottery(self, decoded: Decoded) -> Lottery:
        examples, text, _ = self.listing
        classes = np.zeros(len(examples), int) if text else self.labels[:, 0]
        return Lottery(examples, classes, decoded.hashes, self.settings)

    def _split(self, files: Files, decoded: Decoded, preparation: Preparation, former: bool = False) -> Split:
        """With `former`, by the rule of a stored run that did not keep its split."""
        examples, lottery = self.listing.examples, self._lottery(decoded)
        if former and of_format_1(preparation):
            return splitting.as_format_1(lottery)
        if not former and self.settings.groups == "none":
            return splitting.assign(lottery, np.empty((0, 3), int))
        training = np.array([example.split in (None, "train") for example in examples])

        def fill(folder: Path) -> None:
            np.save(folder / "pairs.npy", copies.near_pairs(decoded.signatures(self.label_hashes), training))

        key = short_hash(self.label_hashes.tobytes(), training.tobytes(), preparation.backdrop)
        pairs = np.load(cached(f"{files.home}/near-{key}", fill) / "pairs.npy")
        # Blank fields look alike, and are no copies.
        written = np.array([bool(example.label) for example in examples])
        pairs = pairs[written[pairs[:, 0]]]
        return (splitting.as_format_2 if former else splitting.assign)(lottery, pairs)


def without_unreadable(name: str, listing: Listing, names: Sequence[str]) -> tuple[Listing, list[str]]:
    """The listing and its images' `names`, less those that cannot be decoded. Each is tried once."""
    sources, preparation = [example.source for example in listing.examples], Preparation()
    files = Files(f"{name}, as listed", sources, preparation)

    def opens(source: Any) -> bool:
        try:
            preparation.visible(preparation.open(source() if callable(source) else source))
        except READ_ERRORS:
            return False
        return True

    def fill(folder: Path) -> None:
        with quietly():
            tried = progress(sources, len(sources), f"Checking {len(sources):,} images, once")
            np.save(folder / "readable.npy", np.array(list(map(opens, tried))))

    readable = np.load(cached(f"{files.home}/readable", fill) / "readable.npy")
    if bad := list(compress(names, ~readable)):
        note = f"{len(bad):,} images cannot be read, and are left out: {listed(bad, 3)}."
        listing = Listing(list(compress(listing.examples, readable)), listing.text, [*listing.notes, note])
    return listing, list(compress(names, readable))


def _with_levels(preparation: Preparation, extremes: np.ndarray) -> Preparation:
    """With the range of those of the images that are deep, if any are."""
    deep = extremes[~np.isnan(extremes[:, 0])]
    if not len(deep):
        return preparation
    return preparation.model_copy(update={"levels": depth.levels_of_set(deep)})
