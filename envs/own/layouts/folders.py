"""Reads splits and labels off the images' paths: class folders, or else the files' names."""

import os
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...usage.errors import UsageError
from ..examples import Example, LabelSettings, Listing, listed
from . import filenames
from .groups import names_a_group
from .kinds import is_text
from .split_names import split_folders, words

if TYPE_CHECKING:
    from ...scenes import SplitName

_NO_CLASS = re.compile(r"(?i)(jpeg)?(images|imgs?)")
_BATCH = re.compile(r"(?i)(images?|imgs?|batch|part|fold|shard|chunk)[-_ ]?\d+")
_UNLABELLED = {"pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled", "inference"}
Below = dict[str, tuple[str, ...]]
"""For each folder that holds images, the names on the way to it that are yet to be explained."""


class Place(NamedTuple):
    split: "SplitName | None"
    label: str
    """The class folder, if there is one."""
    others: tuple[str, ...] = ()
    """The other folders on the way: those above the class, or else those below it."""


class Tree:
    """What the folders that hold the images stand for."""

    def __init__(self, root: Path, images: list[Path], settings: LabelSettings) -> None:
        self.root, self.images = root, images
        self.homes = [str(image).rpartition(os.sep)[0] or os.sep for image in images]
        below = _unwrap({home: Path(home).relative_to(root).parts for home in dict.fromkeys(self.homes)})
        splits = split_folders(_tops(below))
        self.places: dict[str, Place] = {}
        """Folders outside the split folders have none."""
        level = max(settings.class_level, 1)
        if not splits:
            inner = split_folders({parts[1] if parts[1:] else "" for parts in below.values()})
            nested = settings.labels_from == "auto" and all(p[1:] and p[1] in inner for p in below.values())
            for home, parts in below.items():  # cat/train/1.png
                self.places[home] = _place(
                    inner[parts[1]] if nested else None, parts[:1] + parts[1 + nested :], level
                )
        for name in sorted(splits, key=lambda name: splits[name] != "train"):
            inside = {home: parts[1:] for home, parts in below.items() if parts[:1] == (name,)}
            for home, parts in _unwrap(inside, self.classes, keep=level).items():
                self.places[home] = _place(splits[name], parts, level)
        self._below = below

    @property
    def classes(self) -> set[str]:
        """The class folders. One alone is a wrapper, which leaves none."""
        names = {place.label for place in self.places.values()} - {""}
        return names if len(names) > 1 else set()

    @property
    def sorted_by_class(self) -> bool:
        return bool(self.classes) and not any(map(_NO_CLASS.fullmatch, self.classes))

    def unlabelled(self, home: str) -> bool:
        """Whether this is such a folder as `seg_pred`, beside the splits."""
        return bool(_UNLABELLED & {*words("".join(self._below[home][:1]))})

    def shown(self, images: list[Path], most: int = 3) -> str:
        return listed([image.relative_to(self.root) for image in images[:most]] + images[most:], most)


def _place(split: "SplitName | None", parts: tuple[str, ...], level: int) -> Place:
    if len(parts) < level:
        return Place(split, "")
    return Place(split, parts[level - 1], parts[: level - 1] or parts[level:])


def _tops(below: Below) -> set[str]:
    return {parts[0] for parts in below.values() if parts}


def _unwrap(below: Below, classes: Collection[str] = (), keep: int = 1) -> Below:
    """Takes off the folders that only wrap the rest: a lone one, or `part1` and `part2` round the classes."""
    while (tops := _tops(below)) and (keep == 1 or all(len(parts) > keep for parts in below.values())):
        batches = all(map(_BATCH.fullmatch, tops)) and all(len(parts) > 1 for parts in below.values())
        if not batches and (len(tops) > 1 or tops <= {*classes}):
            break
        below = {home: parts[1:] for home, parts in below.items()}
    return below


def read_tree(tree: Tree, settings: LabelSettings) -> Listing:
    places = [*map(tree.places.get, tree.homes)]
    outside = {home for home in {*tree.homes} - {*tree.places} if not tree.unlabelled(home)}
    if outside:
        strays = [image for image, home in zip(tree.images, tree.homes, strict=True) if home in outside]
        raise UsageError(
            f"{tree.root} has split folders, and images outside them: move or remove {tree.shown(strays)}"
        )
    examples = [Example(i, p.label, None, p.split) for i, p in zip(tree.images, places, strict=True) if p]
    if settings.class_level > 1 and not any(example.label for example in examples):
        raise UsageError(f"no image of {tree.root} lies as many folders deep as task.class_level says")
    by_name = settings.labels_from == "names" or (settings.labels, settings.labels_from) == ("text", "auto")
    if tree.classes and not by_name:
        _check_class_folders(tree, examples, settings)
        if not settings.class_level:
            _check_level(tree)
        return Listing(examples, settings.labels == "text", ["Labels are the names of the images' folders."])
    return _read_names(tree, examples, settings)


def paths_hold_labels(tree: Tree) -> bool:
    try:
        read_tree(tree, LabelSettings(class_level=1))
    except UsageError:
        return False
    return True


def instead(tree: Tree) -> str:
    """A second line for the refusal of a label file, if the paths could stand in for it."""
    other = "folders" if tree.sorted_by_class else "names"
    return f"\nTo label by the {other} instead, --set task.labels_from={other}" * paths_hold_labels(tree)


def _check_class_folders(tree: Tree, examples: list[Example], settings: LabelSettings) -> None:
    loose = [example for example in examples if not example.label]
    if loose and loose[0].split and not any(e.label for e in examples if e.split == loose[0].split):
        raise UsageError(
            f"{tree.shown([e.source for e in loose], 1)} are not sorted by class, and no training image has "
            f"the label {loose[0].source.parent.name!r}: sort them into class folders, or remove them"
            if loose[0].split != "train"
            else f"the training images of {tree.root} are not sorted into class folders, as the others are"
        )
    if loose:
        raise UsageError(
            f"{tree.root} has class folders, and images in none of them: move "
            f"{tree.shown([e.source for e in loose])}, or read every name as text with --set task.labels=text"
        )
    if not tree.sorted_by_class and settings.labels_from != "folders":
        raise UsageError(
            f"the folders {listed(sorted(tree.classes), 4)} of {tree.root} do not look like classes, and no "
            "label file was found: give its path, or take them as classes with --set task.labels_from=folders"
        )


def _check_level(tree: Tree) -> None:
    """Names that recur in one folder after another may be the classes, as in `patient/0` and `patient/1`."""
    nested = {(place.label, *place.others) for place in tree.places.values() if place.others}
    for level in range(1, max(map(len, nested), default=0)):
        pairs = {(parts[0], parts[level]) for parts in nested if parts[level:]}
        inner = Counter(name for _, name in pairs)
        recurring = [name for name, count in inner.items() if count > 1]
        if len(inner) < 2 or sum(inner[name] for name in recurring) <= len(pairs) / 2:
            continue
        outnumbered = len(inner) < len(tree.classes)
        numbered = (
            all(re.fullmatch(r"\D+\d+", name) for name in inner) and not outnumbered
        )  # litter1, litter2
        if not numbered and not all(map(names_a_group, inner)) and (level == 1 or outnumbered):
            raise UsageError(
                f"the classes of {tree.root} may be the folders {listed(sorted(tree.classes), 3)}, or the "
                f"folders {listed(sorted(inner), 3)} in them: say which, with --set task.class_level=1 or "
                f"--set task.class_level={level + 1}"
            )


def _read_names(tree: Tree, examples: list[Example], settings: LabelSettings) -> Listing:
    stems = [example.source.name.rpartition(".")[0] for example in examples]
    labels = filenames.less_leading_serials([filenames.text_in_name(stem) for stem in stems])
    # Names that every folder numbers anew repeat, but not within a folder.
    apart = len({*zip(tree.homes, labels, strict=False)}) / len(labels)
    unique = apart > 0.5 or (apart > 0.2 and len(set(labels)) > 10)
    what = filenames.made_up(stems) or (
        "serial numbers" if unique and filenames.are_serial({*labels}) else None
    )
    if not what and unique and settings.labels != "text" and (numbered := filenames.numbered_words(labels)):
        if not numbered[1] and settings.labels == "auto" and len(set(numbered[0])) > 1:
            raise UsageError(
                f"the names {tree.shown(tree.images, 2)} may be a class and a number, or text: say which, "
                "with --set task.labels=classes or --set task.labels=text"
            )
        labels, unique = numbered[0], False
        settings = settings.model_copy(update={"labels": "classes"}) if len(set(labels)) > 1 else settings
    if (
        settings.labels == "classes"
        and (what or (unique and apart > 0.5))
        and settings.labels_from != "names"
    ):
        folders = {Path(home).name for home in set(tree.homes)}
        if len(folders) == 1 and tree.homes[0] != str(tree.root):  # a class on its own, to be scored
            name = folders.pop()
            return Listing(
                [e._replace(label=name) for e in examples], False, [f"All are of the class {name}."]
            )
    if settings.labels == "auto" and not what:
        if len(set(labels)) == 1:
            raise UsageError(
                f"every image in {tree.root} has the label {labels[0]!r}: sort them into class folders, "
                "name each by its text, or add a label file"
            )
        what = "tagged alike" if unique and filenames.shared_tag(labels) else None
    if what and settings.labels_from == "auto" and (settings.labels != "text" or tree.classes):
        cure = "task.labels=text" if unique else "task.labels_from=names"
        cure = "task.labels_from=folders or task.labels_from=names" if tree.classes else cure
        raise UsageError(
            f"the names in {tree.root} are {what} ({tree.shown(tree.images)}), and no label file names them: "
            f"add one, or sort them into class folders. If the paths do spell the labels, --set {cure}"
        )
    examples = [Example(e.source, label, None, e.split) for e, label in zip(examples, labels, strict=True)]
    doubt = f", although these look like {what}" if what else ""
    return Listing(examples, is_text(examples, settings), [f"Labels are read from the files' names{doubt}."])
