"""Shares the user's images among training, validation and test, so that related images stay together.

`pairs` are those of `copies.near_pairs`. Splits that the user gave are kept, but an image on the wrong side
of its family's most held-out member is left out.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from .copies import ALIKE, FRAMES, LOOSE, SAME
from .lottery import LEFT_OUT, TEST, TRAIN, Lottery, tally
from .settings import OwnSettings

_LARGE = 0.1  # a family with more of its class would swamp a held-out split


class Split(NamedTuple):
    sides: np.ndarray
    """Each example's split."""
    families: np.ndarray
    """The same number for examples that must stay on one side."""
    near_copies: int = 0
    """How many images went with another that is nearly the same."""
    too_alike: Sequence[int] = ()
    """The classes whose near copies could not all be kept together."""


def assign(lottery: Lottery, pairs: np.ndarray) -> Split:
    """Identical images, groups and whole chains of near copies each stay on one side. A chain that holds
    most of its class is cut instead, so that one end of it tests."""
    pairs = _within_given(lottery, pairs)
    split = _keeping_what_fits(lottery, pairs, (LOOSE, ALIKE, FRAMES, SAME), _LARGE)
    sides = _cut(lottery, pairs, split.families, split.sides) if split.too_alike else split.sides
    return split._replace(sides=_topped_up(lottery, split.families, sides))


def for_scoring(lottery: Lottery, settings: OwnSettings) -> Split:
    """All are tested, or only those that the data names as its test split."""
    tested = lottery.given == TEST
    sides = np.where(tested | (not tested.any()) | (settings.test_share == 1), TEST, LEFT_OUT)
    return Split(sides, lottery.plain)


def as_format_1(lottery: Lottery) -> Split:
    """Only identical images and groups stayed together, and no class was sure of a place in each split."""
    return Split(lottery.draw(lottery.plain), lottery.plain)


def as_format_2(lottery: Lottery, pairs: np.ndarray) -> Split:
    """Long chains of images that are only alike did not stay together."""
    pairs = _within_given(lottery, pairs[pairs[:, 2] > LOOSE])
    pictures, share, _ = lottery.weigh(lottery.families(pairs))
    pairs = pairs[~((pictures > 20) & (share > 0.1))[pairs[:, 0]] | (pairs[:, 2] > ALIKE)]
    return _keeping_what_fits(lottery, pairs, (FRAMES, SAME), 1 / 3)


def _within_given(lottery: Lottery, pairs: np.ndarray) -> np.ndarray:
    """Likeness alone is too little to overrule the user's split."""
    return pairs[(pairs[:, 2] == SAME) | (lottery.given[pairs[:, 0]] == lottery.given[pairs[:, 1]])]


def _keeping_what_fits(lottery: Lottery, pairs: np.ndarray, kinds: Sequence[int], large: float) -> Split:
    """A split by all the `pairs` but those that would leave a class, or the set, without one of its splits.
    There, they are given up for each of `kinds` in turn, the weakest first."""
    classes = lottery.classes
    too_alike = np.zeros(classes.max() + 1, bool)
    for most in kinds:
        crowded = lottery.crowded(lottery.families(pairs))
        too_alike[classes[crowded]] = True
        pairs = pairs[~crowded[pairs[:, 0]] | (pairs[:, 2] > most)]
    sides = lottery.settle(family := lottery.families(pairs), large)
    if len(pairs):
        merged, apart = (tally(classes, each) for each in (sides, lottery.settle(lottery.plain, large)))
        split_lost = ((apart.sum(0) > 0) & (merged.sum(0) == 0))[:LEFT_OUT].any()
        emptied = ((apart > 0) & (merged == 0))[:, TRAIN] | split_lost
        if emptied.any():
            too_alike[classes[pairs[:, 0]]] |= emptied[classes[pairs[:, 0]]]
            family = lottery.families(pairs[~emptied[classes[pairs[:, 0]]]])
            sides = lottery.settle(family, large)
    return Split(sides, family, int(lottery.plain.max() - family.max()), np.flatnonzero(too_alike).tolist())


def _movable(lottery: Lottery, family: np.ndarray) -> np.ndarray:
    """Which examples are in a family of one class, with no member that the user has held out."""
    pinned = np.bincount(family, lottery.given > TRAIN) > 0
    mixed = np.bincount(np.unique(np.stack([family, lottery.classes]), axis=1)[0]) > 1
    return ~(pinned | mixed)[family]


def _topped_up(lottery: Lottery, family: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Where large families leave a held-out split under half its share of a class, it gets the smallest
    ones that train, as long as a third of the class still does."""
    sides, size, movable = sides.copy(), np.bincount(family), _movable(lottery, family)
    pictures, share, _ = lottery.weigh(family)
    for number in np.unique(lottery.classes[(share > _LARGE) & (pictures > 3)]):
        rows = np.flatnonzero(lottery.classes == number)
        for split, wanted in lottery.shares.items():
            own = np.unique(family[rows[movable[rows] & (sides[rows] == TRAIN)]])
            own = own[np.argsort(size[own], kind="stable")]
            after, counts = size[own].cumsum(), np.bincount(sides[rows], minlength=4)
            needed = counts[split] + after - size[own] < wanted / 2 * len(rows)
            moved = own[needed & (counts[TRAIN] - after >= len(rows) / 3)]
            sides[rows[np.isin(family[rows], moved)]] = split
    return sides


def _cut(lottery: Lottery, pairs: np.ndarray, family: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Draws again the sides of the families that `pairs` would have joined. Along each chain those that
    test come first, and those that validate lie between them and the rest."""
    count = family.max() + 1
    links = coo_array((np.ones(len(pairs)), tuple(family[pairs[:, :2].T])), (count, count)).tocsr()
    firsts = np.unique(family, return_index=True)[1]
    side, classes, chain = sides[firsts], lottery.classes[firsts], lottery.families(pairs)[firsts]
    movable, size = _movable(lottery, family), np.bincount(family)
    for number in np.flatnonzero(np.bincount(chain) > 1):
        order = np.flatnonzero(chain == number)[:1]
        for _ in range(2):  # a search from anywhere ends at one end of the chain
            order = breadth_first_order(links, order[-1], directed=False, return_predecessors=False)
        order = order[movable[firsts[order]]]
        for each in np.unique(classes[order]):
            along = order[classes[order] == each]
            if (drawn := _in_stretches(size[along], lottery.shares)) is not None:
                side[along] = drawn
    return np.where(movable, side[family], sides)


def _in_stretches(sizes: np.ndarray, shares: Mapping[int, float]) -> np.ndarray | None:
    """Sides for a row of families: a stretch for each held-out split, and the rest to train, as does any
    family of over twice a split's share. None if they are too few for that."""
    sides, waiting = np.full(len(sizes), TRAIN), np.arange(len(sizes))
    for split, share in shares.items():
        if not share:
            continue
        room = share * sizes.sum()
        fitting = waiting[sizes[waiting] <= max(1, 2 * room)]
        if not len(fitting):
            return None
        middles = sizes[fitting].cumsum() - sizes[fitting] / 2
        taken = fitting[: max(1, (middles < room).sum())]
        sides[taken], waiting = split, np.setdiff1d(waiting, taken)
    return sides if len(waiting) else None
