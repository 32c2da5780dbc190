"""Finds near copies: frames of a clip, and one picture in other formats and sizes.

Within a set, only images with the same label can be copies, so look-alikes whose labels differ are never
joined. Stored runs of format 2 find their split again by the pairs that are more than `LOOSE`.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from PIL import Image

LOOSE, ALIKE, FRAMES, SAME = range(4)
SIDE = 16
_ROUNDS, _BITS, _BATCH = 20, 30, 16_384
_ALIKE, _FRAMES = 0.98, 0.95  # correlations of thumbnails: the lower is `FRAMES` for files in a row
_SAVED, _WORN = 1.25, 2.5  # the differences that an ordinary JPEG makes, and a poor one
_CROWD = 8


class Signatures(NamedTuple):
    """What identifies images, a row each."""

    hashes: np.ndarray
    """int64, of the pixels."""
    labels: np.ndarray
    """int64, of the label: 32 bits."""
    sizes: np.ndarray
    thumbnails: np.ndarray
    """uint8 `(images, SIDE * SIDE)`."""

    def take(self, rows: np.ndarray) -> "Signatures":
        return Signatures(*(part[rows] for part in self))


def thumbnail(image: Image.Image) -> bytes:
    grey = image if image.mode == "L" else image.convert("L")
    return grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4).tobytes()


def near_pairs(images: Signatures, training: np.ndarray) -> np.ndarray:
    """`(pairs, 3)`: the rows of two images, and how like they are, from `LOOSE` to the `SAME`.

    Each image is compared with its neighbour in several orders, so the work grows in step with the images.
    Those that may be for `training` show how alike the set's distinct pictures are.
    """
    count, index, found = len(images.labels), _Index(images.thumbnails, images.labels), []
    for codes in chain([images.labels], index.codes()):  # the first order is that of the files
        order = np.argsort(codes, kind="stable")
        pairs = np.stack([order[:-1], order[1:]])
        pairs = pairs[:, index.likely(*pairs)]
        found.append(pairs.min(0) * count + pairs.max(0))
    candidates = np.unique(np.concatenate(found))
    tolerance, pairs = _tolerance(images.take(training)), [np.empty((0, 3), np.int64)]
    for start in range(0, len(candidates), _BATCH):
        a, b = np.divmod(candidates[start : start + _BATCH], count)
        difference, likeness = _compare(images.take(a), images.take(b))
        kinds = (difference <= tolerance, (difference <= _WORN) | ((b - a <= 2) & (likeness > _FRAMES)))
        kind = np.select([*kinds, likeness > _ALIKE, likeness > _FRAMES], [SAME, FRAMES, ALIKE, LOOSE], -1)
        pairs.append(np.stack([a, b, kind], 1)[kind >= 0])
    return np.concatenate(pairs)


def copies_of(known: Signatures, new: Signatures) -> np.ndarray:
    """Which of the `new` images are one of the `known` pictures, whatever their labels are now."""
    copied = np.isin(new.hashes, known.hashes)
    if not len(known.labels):
        return copied
    tolerance, order = _tolerance(known), np.argsort(known.labels, kind="stable")
    for by_label in (True, False):  # among many look-alikes, the search by label misses fewer
        rows = np.flatnonzero(~copied)
        match, nearest = _nearest(known, new.take(rows), by_label)
        rows, match, nearest = (part[nearest <= tolerance] for part in (rows, match, nearest))
        # All that a fixed camera sees is close together. A copy is far closer than the rest of its class,
        # or, if that class is small, than the rest of the set.
        first, last = (
            np.searchsorted(known.labels[order], known.labels[match], s) for s in ("left", "right")
        )
        few = last - first < _CROWD
        first, last = np.where(few, 0, first), np.where(few, len(order), last)
        spread = order[first + np.arange(_CROWD)[:, None] * (last - first) // _CROWD]
        usual = np.median([_compare(known.take(others), new.take(rows))[0] for others in spread], 0)
        copied[rows] = (few & (by_label or len(order) < _CROWD)) | (nearest < usual / 3)
    return copied


def _nearest(known: Signatures, new: Signatures, by_label: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each `new` image, the closest `known` one that the index finds, and their difference."""
    count, labels = len(known.labels), np.append(known.labels, new.labels)
    index = _Index(np.concatenate([known.thumbnails, new.thumbnails]), labels if by_label else 0 * labels)
    match, nearest = np.zeros(len(new.labels), int), np.full(len(new.labels), np.inf)
    for codes in index.codes():
        order = np.argsort(codes[:count], kind="stable")
        after = np.searchsorted(codes[order], codes[count:])
        for others in order[np.clip([after - 1, after], 0, count - 1)]:
            rows = np.flatnonzero(index.likely(others, count + np.arange(len(others))))
            difference = _compare(known.take(others[rows]), new.take(rows))[0]
            closer = difference < nearest[rows]
            match[rows[closer]], nearest[rows[closer]] = others[rows[closer]], difference[closer]
    return match, nearest


def _tolerance(images: Signatures) -> float:
    """The greatest difference between two files of one picture: wide, unless distinct ones look alike."""
    if len(images.labels) < 2:
        return _WORN
    order = np.argsort(next(_Index(images.thumbnails, images.labels).codes()), kind="stable")
    places = np.arange(0, len(order) - 1, len(order) // _BATCH + 1)
    first, second = images.take(order[places]), images.take(order[places + 1])
    difference, likeness = _compare(first, second)
    look_alikes = (first.labels == second.labels) & (difference > _SAVED) & (likeness > 0.85)
    return _SAVED if look_alikes.mean() > 0.03 else _WORN


def _compare(first: Signatures, second: Signatures) -> tuple[np.ndarray, np.ndarray]:
    """How much thumbnails differ, in a unit that suits the files' sizes, and their correlation."""
    gaps = np.subtract(first.thumbnails, second.thumbnails, dtype=np.float32)
    overall, anywhere = np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) / SIDE, abs(gaps).max(1)
    # JPEG's errors average out over the pixels of a cell. Resizing also moves edges.
    cell = (np.sqrt(np.minimum(first.sizes, second.sizes).prod(1)) / SIDE).clip(1)
    resized = (first.sizes != second.sizes).any(1)
    allowed = np.where(resized, 0.8 + 11 / cell, 0.6 + 4 / cell)
    likeness = np.einsum("ij,ij->i", _unit(first.thumbnails), _unit(second.thumbnails))
    return np.maximum(overall, anywhere / 4) / allowed, likeness


def _unit(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(1, np.float32, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-3)


class _Index:
    """Finds images that are worth comparing, by sums of 2×2 cells of their thumbnails."""

    def __init__(self, thumbnails: np.ndarray, labels: np.ndarray) -> None:
        cells = thumbnails.reshape(-1, SIDE // 2, 2, SIDE // 2, 2)
        corners = (cells[:, :, down, :, across].astype(np.float32) for down in (0, 1) for across in (0, 1))
        self.coarse = sum(corners, np.float32(0)).reshape(len(labels), -1)
        self.labels, self.unit = labels, _unit(self.coarse)
        self.flat = np.ptp(self.coarse, axis=1) < 32  # too flat to correlate

    def codes(self) -> Iterator[np.ndarray]:
        """Numbers that sort by label, and then put like images together: the signs of random projections.
        All sums are of small whole numbers, so every machine gets the same."""
        random = np.random.RandomState(0)
        signs = np.resize(np.array([1, -1], np.float32), self.coarse.shape[1])  # so that brightness cancels
        for _ in range(_ROUNDS):
            projections = self.coarse @ np.stack([random.permutation(signs) for _ in range(_BITS)], 1)
            bits = projections > np.median(projections[:: len(projections) // 500 + 1], 0)
            yield self.labels << _BITS | np.packbits(bits, axis=1).view(">u4")[:, 0] >> 32 - _BITS

    def likely(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        likely = self.labels[a] == self.labels[b]
        a, b = a[likely], b[likely]
        likeness = np.einsum("ij,ij->i", self.unit.take(a, 0), self.unit.take(b, 0))
        likely[likely] = (likeness > _FRAMES) | (self.flat[a] & self.flat[b])
        return likely
