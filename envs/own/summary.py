"""What was understood of the user's images, for them to check before anything trains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..scenes import TaskSpec
from .decoding import Decoded
from .examples import Listing, listed
from .lottery import LEFT_OUT, TRAIN
from .measuring import describe_geometry
from .preparing import Preparation
from .settings import OwnSettings
from .splitting import Split

_CLASSES_SHOWN, _LETTERS_SHOWN, _FEW_PHOTOS = 120, 100, 5_000


class Summary(NamedTuple):
    names: Sequence[str]
    listing: Listing
    settings: OwnSettings
    spec: TaskSpec
    preparation: Preparation
    decoded: Decoded
    labels: np.ndarray
    scale: np.ndarray
    """Working pixels to one of a typical file's, across and down."""
    split: Split
    augmented: bool

    def lines(self) -> list[str]:
        return [
            *self._labels(),
            *self._pixels(),
            *self.decoded.notes,
            *describe_geometry(self.spec),
            *self._copies(),
        ]

    def _labels(self) -> list[str]:
        spec, (examples, text, notes) = self.spec, self.listing
        if text:
            lengths = (self.labels != spec.end).sum(1)
            span = " to ".join(dict.fromkeys(map(str, (lengths.min(), lengths.max()))))
            letters = "".join(spec.alphabet[:_LETTERS_SHOWN]) + "..." * (len(spec.alphabet) > _LETTERS_SHOWN)
            lines = [f"Labels are text of {span} characters, from these {len(spec.alphabet):,}: {letters}"]
        else:
            counts = np.bincount(self.labels[:, 0])
            classes = [f"{name} ({count:,})" for name, count in zip(spec.alphabet, counts, strict=True)]
            lines = [f"Labels are {len(classes):,} classes: {listed(classes, _CLASSES_SHOWN)}"]
            if len(classes) > _CLASSES_SHOWN:
                lines[0] += f"; from {classes[counts.argmin()]} to {classes[counts.argmax()]}"
        if self.settings.labels == "auto":
            other, value = ("class names", "classes") if text else ("text", "text")
            lines.append(f"To read {other} instead, --set task.labels={value}.")
        rows = dict.fromkeys((0, len(examples) // 2, len(examples) - 1))
        return [*lines, *notes, *(f"  {self.names[row]} → {examples[row].label}" for row in rows)]

    def _pixels(self) -> list[str]:
        spec, sizes, text = self.spec, self.decoded.sizes, self.listing.text
        colour = "grey" if spec.channels == 1 else "colour"
        line = f"Working at {spec.width}x{spec.height} {colour} (--set task.size=WxH changes it)"
        if spec.boxes:
            line += ", with boxes"
        if self.augmented:
            changes = "warps, blur, noise" if text else f"shifts{', mirroring' * self.settings.flip}"
            line += f"; training images get {changes} and brightness changes"
        lines = [f"{line}."]
        aspects = sizes[:, 0] / sizes[:, 1]
        if self.preparation.fit != "stretch" and aspects.max() > 1.1 * aspects.min():
            lines.append(
                f"{'Lines' if text else 'Images'} keep their shape, padded with their own background."
            )
        width, height = np.median(sizes, 0).round().astype(int)
        if (shrink := 1 / self.scale.min()) > 1.05:
            lines.append(f"A typical image, of {width}x{height}, is shrunk {shrink:.1f} times.")
            if not spec.boxes and not self.settings.symbol:
                lines[-1] += " If what matters in it is small, give that size with --set task.symbol=WxH."
        if spec.native:
            lines.append(
                "The objects are small, so the photos stay large, and a glimpse reads only its part."
            )
        if isinstance(levels := self.preparation.levels, tuple):
            lines.append(f"In deep images, {levels[0]:g} is black and {levels[1]:g} is white.")
        few = 0 < (self.split.sides == TRAIN).sum() < _FEW_PHOTOS
        if few and not text and spec.channels == 3 and min(width, height) >= 64:
            lines.append("For a small set of colour photos such as this, use --preset pretrained.")
        return lines

    def _copies(self) -> list[str]:
        lines, (sides, families, near_copies, too_alike) = [], self.split
        if near_copies:
            lines.append(
                f"{near_copies:,} images are near copies of others, and stay on their side of the split. "
                f"The most that stay together are {np.bincount(families).max():,} "
                "(--set task.groups=none splits image by image)."
            )
        if too_alike:
            classes = listed([self.spec.alphabet[number] for number in too_alike])
            lines.append(
                f"{'The images' if self.listing.text else f'The images of {classes}'} are so alike that "
                "keeping near copies together would empty a split. Their chains are cut, and one end tests. "
                "Scores may still flatter: name the splits, or groups, yourself."
            )
        if conflicts := self._conflicts():
            lines.append(f"{len(conflicts):,} identical images have two labels: {listed(conflicts, 3)}.")
        if left_out := (sides == LEFT_OUT).sum():
            why = "a copy, or their group, is in a held-out split"
            if not (sides == TRAIN).any():
                why = "they are not in the test split (--set task.test_share=1 scores them too)"
            lines.append(f"{left_out:,} images are left out: {why}.")
        return lines

    def _conflicts(self) -> list[str]:
        order = np.argsort(self.decoded.hashes, kind="stable")
        twins = np.stack([order[:-1], order[1:]], 1)[np.diff(self.decoded.hashes[order]) == 0]
        differ = (self.labels[twins[:, 0]] != self.labels[twins[:, 1]]).any(1)
        return [
            " = ".join(f"{self.names[row]} ({self.listing.examples[row].label})" for row in pair)
            for pair in twins[differ]
        ]
