"""The splits that names of files and folders stand for: `seg_train`, `TestSet`, `instances_val2017.json`."""

import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import PurePath
from typing import TYPE_CHECKING, cast

from ..examples import SPLITS, Example, LabelSettings

if TYPE_CHECKING:
    from ...scenes import SplitName

EVAL = cast("SplitName", "eval")
"""Stands in for the split that `eval` names, until all of the others are known."""
HELD_OUT = (None, "train", "val", EVAL, "test")
"""Of two splits that are given for one image, the later one holds."""
NAMED: "dict[str, SplitName]" = {**SPLITS, "trainval": "train", "eval": EVAL, "evaluation": EVAL}
_FILLER = re.compile(r"(data|sets?|images?|imgs?|labels?|list|split)*$")


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name in lower case, less digits and such endings as `set` and `images`."""
    found = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+", name)
    return tuple(filter(None, (_FILLER.sub("", word.casefold(), count=1) for word in found)))


def split_in(name: str) -> "SplitName | None":
    named: set[SplitName] = {NAMED[word] for word in words(name) if word in NAMED}
    if EVAL in named and len(named) > 1:  # eval_val.txt
        named.remove(EVAL)
        named.add("val")
    if named == {"train", "val"}:
        return "train"
    return named.pop() if len(named) == 1 else None


def split_along(path: PurePath) -> "SplitName | None":
    """The split that the outermost such part of a relative path names."""
    for part in path.parts:
        if split := split_in(part):
            return split
    return None


def split_folders(names: Collection[str]) -> "dict[str, SplitName]":
    """Those of these sibling folders that are splits.

    `train` or `test_tube` beside `car` is a class, but `seg_train` beside `seg_test` is a split, whatever
    else is there.
    """
    splits: dict[str, SplitName] = {name: split for name in names if (split := split_in(name))}
    families: dict[frozenset[str], dict[str, SplitName]] = {}
    for name, split in splits.items():
        families.setdefault(frozenset(words(name)).difference(NAMED), {})[name] = split
    rests = [rest for rest in families if rest]
    if len(splits) == len(names) and (not rests or frozenset.intersection(*rests)):  # en_train_big, en_val
        return splits if len(set(splits.values())) > 1 else {}
    return next((family for family in families.values() if {"train"} < set(family.values())), {})


def settle_eval(examples: list[Example], settings: LabelSettings) -> list[Example]:
    """Hugging Face tests on `eval`. Beside a test split, it can only be for validation."""
    splits = {example.split for example in examples}
    if EVAL not in splits:
        return examples
    split = settings.eval_split
    if split == "auto":
        split = "val" if "test" in splits else "test"
    return [example._replace(split=split) if example.split == EVAL else example for example in examples]
