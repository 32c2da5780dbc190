"""Finds near copies: frames of a clip, and one picture in other formats and sizes.

Only images with the same label can be copies, so look-alikes whose labels differ are never joined.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

SIDE = 16
_ROUNDS, _BITS, _BATCH = 20, 30, 16_384
_ALIKE = 0.98  # correlation of thumbnails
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
    return grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=6).tobytes()


def near_pairs(images: Signatures) -> np.ndarray:
    """`(pairs, 3)`: the rows of two images that are alike, and 1 if they are even the same picture.

    Each image is compared with its neighbour in several orders, so the work grows in step with the images.
    """
    count, found = len(images.labels), [np.empty(0, np.int64)]
    coarse = _coarse(images.thumbnails)
    unit, means = _unit(coarse), coarse.mean(1)
    for codes in _codes(coarse, images.labels):
        order = np.argsort(codes, kind="stable")
        a, b = order[:-1], order[1:]
        same_label = images.labels[a] == images.labels[b]
        a, b = a[same_label], b[same_label]
        likely = np.einsum("ij,ij->i", unit[a], unit[b]) > _ALIKE - 0.1
        likely |= (np.ptp(coarse[a], axis=1) < 32) & (abs(means[a] - means[b]) < 8)  # too flat to correlate
        found.append((np.minimum(a, b) * count + np.maximum(a, b))[likely])
    a, b = np.divmod(np.unique(np.concatenate(found)), count)
    pairs = [np.empty((0, 3), np.int64)]
    for start in range(0, len(a), _BATCH):
        rows = a[start : start + _BATCH], b[start : start + _BATCH]
        first, second = map(images.take, rows)
        same = _difference(first, second) <= 1
        alike = np.einsum("ij,ij->i", _unit(first.thumbnails), _unit(second.thumbnails)) > _ALIKE
        pairs.append(np.stack([*rows, same], 1)[same | alike])
    return np.concatenate(pairs)


def copies_of(known: Signatures, new: Signatures) -> np.ndarray:
    """Which of the `new` images are one of the `known` pictures."""
    count = len(known.labels)
    if not count:
        return np.zeros(len(new.labels), bool)

    def difference(rows: np.ndarray) -> np.ndarray:
        return _difference(known.take(rows), new)

    nearest = np.full(len(new.labels), np.inf)
    coarse = _coarse(np.concatenate([known.thumbnails, new.thumbnails]))
    for codes in _codes(coarse, np.concatenate([known.labels, new.labels])):
        order = np.argsort(codes[:count], kind="stable")
        after = np.searchsorted(codes[order], codes[count:])
        for rows in order[np.clip([after - 1, after], 0, count - 1)]:
            nearest = np.minimum(
                nearest, np.where(known.labels[rows] == new.labels, difference(rows), np.inf)
            )
    # All that a fixed camera sees is close together. A copy is far closer than the rest of its class.
    order = np.argsort(known.labels, kind="stable")
    first, last = (np.searchsorted(known.labels[order], new.labels, side) for side in ("left", "right"))
    others = order[(first + np.arange(_CROWD)[:, None] * (last - first) // _CROWD).clip(0, count - 1)]
    usual = np.where(last - first >= _CROWD, np.median(list(map(difference, others)), 0), np.inf)
    return np.isin(new.hashes, known.hashes) | ((nearest <= 1) & (nearest < usual / 3))


def _difference(first: Signatures, second: Signatures) -> np.ndarray:
    """The most that two thumbnails differ anywhere, as a share of what saving a picture again can do."""
    a, b = first.thumbnails, second.thumbnails
    gap = (np.maximum(a, b) - np.minimum(a, b)).max(1)
    # JPEG's errors average out over the pixels of a cell. Resizing also moves edges.
    cell = np.sqrt(np.minimum(first.sizes, second.sizes).prod(1)) / SIDE
    resized = (first.sizes != second.sizes).any(1)
    return gap / np.where(resized, 4 + 40 / cell.clip(1), 2 + 10 / cell.clip(1))


def _coarse(thumbnails: np.ndarray) -> np.ndarray:
    """Sums of 2×2 cells."""
    cells = thumbnails.reshape(-1, SIDE // 2, 2, SIDE // 2, 2)
    corners = (cells[:, :, down, :, across].astype(np.float32) for down in (0, 1) for across in (0, 1))
    return sum(corners, np.float32(0)).reshape(-1, SIDE * SIDE // 4)


def _unit(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(1, np.float32, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-3)


def _codes(coarse: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    """Numbers that sort by label, and then put like images together: the signs of random projections.
    All sums are of small whole numbers, so every machine gets the same."""
    random = np.random.RandomState(0)
    signs = np.resize(np.float32([1, -1]), coarse.shape[1])  # balanced, so that brightness cancels
    for _ in range(_ROUNDS):
        projections = coarse @ np.stack([random.permutation(signs) for _ in range(_BITS)], 1)
        bits = projections > np.median(projections[:: len(coarse) // 1000 + 1], 0)
        yield labels << _BITS | np.packbits(bits, axis=1).view(">u4")[:, 0] >> 32 - _BITS
