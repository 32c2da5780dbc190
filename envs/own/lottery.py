"""Draws a side of the split for each family: images that are identical, near copies, or of one group."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .examples import Example
from .settings import OwnSettings

TRAIN, VAL, TEST, LEFT_OUT = range(4)
CODES = {"train": TRAIN, "val": VAL, "test": TEST}
_FEW = 3  # so many copies of a picture are no sign of a fixed camera


class Lottery:
    """A family's lot is a hash of its group's name, or of its pixels, so adding files moves few others.

    `classes` numbers the labels, or is all zero for text. Stored runs that kept no split draw theirs again
    here, so what these methods give for the same arguments must not change.
    """

    def __init__(
        self, examples: Sequence[Example], classes: np.ndarray, hashes: np.ndarray, settings: OwnSettings
    ) -> None:
        self.classes = classes
        self.given = np.array([CODES.get(example.split or "", -1) for example in examples])
        grouped = np.array([example.group is not None for example in examples])
        keys = hashes.copy()
        keys[grouped] = np.array(
            [_hash(example.group) for example in examples if example.group is not None], np.uint64
        )
        self.lots = keys / 2.0**64 + ~grouped  # a group's name wins over its pictures
        self.nodes = np.unique(np.concatenate([hashes, keys]), return_inverse=True)[1].reshape(2, -1)
        self.shares = {
            TEST: 0 if (self.given == TEST).any() else settings.test_share,
            VAL: 0 if (self.given == VAL).any() else settings.val_share,
        }
        self.plain = self.families(np.empty((0, 3), int))

    def families(self, pairs: np.ndarray) -> np.ndarray:
        """The number of each example's family."""
        ends = np.hstack([self.nodes, self.nodes[0, pairs[:, :2].T]])
        links = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(self.nodes.max() + 1,) * 2)
        return connected_components(links, directed=False)[1][self.nodes[0]].astype(np.int64)

    def crowded(self, family: np.ndarray) -> np.ndarray:
        """Which examples are in a family that leaves too little of its class for the other splits."""
        pictures, share, families = self.weigh(family)
        overruled = _largest(family, self.given) > -_largest(family, -self.given)
        return (pictures > _FEW) & ((share > 2 / 3) | (families < 3) | (overruled & (share > 1 / 4)))

    def weigh(self, family: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each example: the pictures of its class that near copies have joined in its family, their
        share of the class, and the families of that class."""
        count = len(family)
        cells, cell = np.unique(self.classes * count + family, return_inverse=True)
        distinct = np.unique(self.classes * count + self.plain, return_index=True)[1]
        pictures = np.bincount(cell[distinct])[cell]
        share = pictures / np.bincount(self.classes[distinct])[self.classes]
        return pictures, share, np.bincount(cells // count)[self.classes]

    def draw(self, family: np.ndarray, spared: np.ndarray | bool = False) -> np.ndarray:
        """Each example's side. Those `spared` are not held out by lot."""
        lot = -_largest(family, -self.lots) % 1
        # The least of many lots is small, which would send every clip to the test split.
        joined = np.bincount(family[np.unique(self.plain, return_index=True)[1]])[family]
        lot = np.where(spared, 1, np.where(joined > 1, 1 - (1 - lot) ** joined, lot))
        fixed = _largest(family, self.given)
        held_out = lot < self.shares[TEST] + self.shares[VAL]
        drawn = np.where(lot < self.shares[TEST], TEST, np.where(held_out, VAL, TRAIN))
        side = np.where(fixed > TRAIN, fixed, drawn)  # a missing split comes out of training
        return np.where((self.given >= 0) & (self.given < fixed), LEFT_OUT, side)

    def settle(self, family: np.ndarray, large: float) -> np.ndarray:
        """`draw`, after which families move until each class is in every split that its count allows. One
        with over a `large` share of its class is held out only for that."""
        if sum(self.shares.values()) >= 1:
            return self.draw(family)
        pictures, share, _ = self.weigh(family)
        sides = self.draw(family, _largest(family, (pictures > _FEW) & (share > large)))
        kept, count = sides != LEFT_OUT, self.classes.max() + 1
        side = np.zeros(family.max() + 1, int)
        side[family[kept]] = sides[kept]
        free = np.zeros(len(side), bool)
        free[family] = _largest(family, self.given) <= TRAIN
        # The last row stands for the whole set, which needs every split even if no class can have them.
        rows = np.concatenate([self.classes[kept], np.full(kept.sum(), count)])
        cells = coo_array((np.ones(len(rows)), (rows, np.tile(family[kept], 2))), (count + 1, len(side)))
        members, classes = cells.tocsr(), cells.tocsc()
        table = tally(np.repeat(np.arange(count + 1), np.diff(members.indptr)), side[members.indices])
        turn = np.bincount(family) + np.bincount(family, self.lots) % 1  # the smallest move first
        wanted = [TRAIN, *(split for split, share in self.shares.items() if share)]
        for row in (*np.flatnonzero((table[:-1, wanted] == 0).any(1)), count):
            own = members.indices[members.indptr[row] : members.indptr[row + 1]]
            for split in wanted:
                for mover in () if table[row, split] else sorted(own[free[own]], key=turn.__getitem__):
                    left, its = (
                        side[mover],
                        classes.indices[classes.indptr[mover] : classes.indptr[mover + 1]],
                    )
                    spare = table[its if left == TRAIN else row, left] > 1
                    if spare.all() or split == TRAIN:
                        table[its, left] -= 1
                        table[its, split] += 1
                        side[mover] = split
                        break
        return np.where(kept, side[family], LEFT_OUT)


def _largest(family: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each example, the largest value in its family."""
    largest = np.full(family.max() + 1, values.min())
    np.maximum.at(largest, family, values)
    return largest[family]


def tally(classes: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """`(classes, 4)`: how many of each are on each side."""
    return np.bincount(4 * classes + sides, minlength=4 * classes.max() + 4).reshape(-1, 4)


def _hash(group: str) -> int:
    return int.from_bytes(hashlib.sha256(group.encode()).digest()[:8], "little")
