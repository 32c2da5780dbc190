"""Shares the user's images among training, validation and test."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .examples import Example, OwnSettings

TRAIN, VAL, TEST, LEFT_OUT = range(4)
CODES = {"train": TRAIN, "val": VAL, "test": TEST}


def assign(examples: Sequence[Example], hashes: np.ndarray, settings: OwnSettings) -> np.ndarray:
    """Each example's split.

    Identical images and members of a group form a family, which stays on one side. A family's side
    comes from a hash of its group's name, or of its pixels, so adding files moves no others. Splits that
    the user gave are kept, but a copy on the wrong side of its family's most held-out member is left out.
    """
    count = len(examples)
    given = np.array([CODES.get(example.split or "", -1) for example in examples])
    grouped = np.array([example.group is not None for example in examples])
    keys = hashes.copy()
    keys[grouped] = np.array(
        [_hash(example.group) for example in examples if example.group is not None], np.uint64
    )
    _, nodes = np.unique(np.concatenate([hashes, keys]), return_inverse=True)
    links = coo_array((np.ones(count), (nodes[:count], nodes[count:])), shape=(nodes.max() + 1,) * 2)
    families, family = connected_components(links, directed=False)
    family = family[nodes[:count]]

    lots = np.full(families, np.inf)
    np.minimum.at(lots, family, keys / 2.0**64 + ~grouped)  # a group's name wins over its pictures
    lot = lots[family] % 1
    fixed = np.full(families, -1)
    np.maximum.at(fixed, family, given)
    test_share = 0 if (given == TEST).any() else settings.test_share
    val_share = 0 if (given == VAL).any() else settings.val_share
    drawn = np.where(lot < test_share, TEST, np.where(lot < test_share + val_share, VAL, TRAIN))
    side = np.where(fixed[family] > TRAIN, fixed[family], drawn)  # a missing split comes out of training
    return np.where((given >= 0) & (given < fixed[family]), LEFT_OUT, side)


def _hash(group: str) -> int:
    return int.from_bytes(hashlib.sha256(group.encode()).digest()[:8], "little")
