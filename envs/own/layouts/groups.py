"""Finds the images that belong together, such as one patient's, and so stay on one side of the split."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...usage.errors import UsageError
from ..examples import Example, LabelSettings, Listing, listed
from .sheets import Sheet

if TYPE_CHECKING:
    from .folders import Place

_SURE = "patient|subject|participant|volunteer|donor|writer|speaker|signer|clip|video|recording|session"
_SURE += "|study|lesion|slide|specimen|person"
_VAGUE = (
    "group|case|user|author|individual|animal|scene|sequence|seq|series|track|exam|scan|volume|pat|subj|vid"
)
_ID = r"(id|uid|instanceuid|no|nr|num|number|code|key|idx|index)"
_HEADER = re.compile(rf"(id)?({_SURE})({_ID}|name)?|({_VAGUE}){_ID}|group|sequence|pid")
_FOLDER = re.compile(rf"(?i)({_SURE}|{_VAGUE})[-_ ]?\d+")
_UNKNOWN = {"", "-", "?", "-1", "na", "n/a", "nan", "none", "null", "unknown"}
_COPY = re.compile(r"(.+)\.rf\.\w+\.\w+")
_ENOUGH = 3  # groups, to fill the splits
_OFF = "--set task.groups=none"
Groups = list[str | None]
"""Each example's group, if it has one."""


def names_a_group(folder: str) -> bool:
    return bool(_FOLDER.fullmatch(folder))


def group_in(cell: str) -> str | None:
    return None if cell.casefold() in _UNKNOWN else cell


def group_column(keys: Mapping[int, str], rows: Sequence[Sequence[str]], labelled: bool) -> int | None:
    """`group`, or else the column with the largest groups: a patient has several studies.

    In a table that is not `labelled`, a column of 0 and 1 marks a class.
    """
    counts = {}
    for place, name in keys.items():
        values = {group_in(row[place]) for row in rows} - {None} if _HEADER.fullmatch(name) else set()
        if values and (labelled or not values <= {"0", "1", "0.0", "1.0"}):
            counts[place] = len(values)
    return min(counts, key=lambda p: (counts[p] < _ENOUGH, keys[p] != "group", counts[p]), default=None)


def with_groups(
    listing: Listing,
    root: Path,
    places: "Mapping[str, Place]",
    sheets: Sequence[Sheet],
    settings: LabelSettings,
) -> Listing:
    """`places` are those of class folders, and `sheets` are all the files that name the images."""
    examples = listing.examples
    found = [_by_column(examples, sheets, settings)]
    if settings.groups == "auto":
        found += [
            _by_subfolder(examples, places) if places else _by_folder(examples, root),
            _by_photo(examples),
        ]
    notes = [note for _, note in found if note]
    if not (kinds := [groups for groups, _ in found if any(groups)]):
        ungrouped = [example._replace(group=None) if example.group else example for example in examples]
        return Listing(ungrouped, listing.text, listing.notes + notes)
    groups = kinds[0] if len(kinds) == 1 else _joined(kinds)
    examples = [example._replace(group=group) for example, group in zip(examples, groups, strict=True)]
    if not settings.group_column:
        _refuse_crossing(examples, root)
        notes[-1] += f" To split image by image, {_OFF}."
    return Listing(examples, listing.text, listing.notes + notes)


def _by_column(
    examples: Sequence[Example], sheets: Sequence[Sheet], settings: LabelSettings
) -> tuple[Groups, str]:
    sheets = [sheet for sheet in sheets if sheet.grouped_by]
    given = {row.image: row.group for sheet in reversed(sheets) for row in sheet.rows if row.group}
    groups = [given.get(str(example.source)) for example in examples] if given else []
    if settings.group_column:
        groups = groups and [example.group or group for example, group in zip(examples, groups, strict=True)]
    count = len(set(groups) - {None})
    if not count or (count == 1 and None not in groups and not settings.group_column):
        return [], ""
    return (
        groups,
        f"Images with the same {sheets[0].grouped_by} stay on one side of the split: {count:,} groups.",
    )


def _by_folder(examples: Sequence[Example], root: Path) -> tuple[Groups, str]:
    """Where the labels come from elsewhere, folders such as `patient12` and `clip_3`."""
    homes = [str(example.source).rpartition(os.sep)[0] for example in examples]
    named = {}
    for home in set(homes):
        parts = home.removeprefix(str(root)).split(os.sep)
        if depth := next((depth for depth, part in enumerate(parts, 1) if names_a_group(part)), 0):
            named[home] = "/".join(parts[:depth])
    if len(set(named.values())) < _ENOUGH:
        return [], ""
    return [named.get(home) for home in homes], _about_folders(set(named.values()))


def _about_folders(groups: set[str]) -> str:
    some = listed([name.partition("/")[2] for name in sorted(groups)], 2)
    return f"The images in each of the folders {some} stay on one side of the split."


def _by_subfolder(examples: Sequence[Example], places: "Mapping[str, Place]") -> tuple[Groups, str]:
    """A class's subfolders, at the first depth where it has enough of them."""
    if not any(place.others for place in places.values()):
        return [], ""
    owners = [places.get(str(example.source).rpartition(os.sep)[0]) for example in examples]
    paths: dict[str, set[tuple[str, ...]]] = {}
    for place in filter(None, set(owners)):
        paths.setdefault(place.label, set()).add(place.others)
    depths = {label: _depth(own, _ENOUGH) for label, own in paths.items()}
    if sum(map(bool, depths.values())) >= len(depths) / 2:  # a rare class may have only two patients
        depths = {label: depth or _depth(paths[label], 2) for label, depth in depths.items()}
    # One patient may have a folder in each class. In another split, though, the numbers may start anew.
    groups = [
        "/".join((place.split or "", *place.others[:depth]))
        if place and place.others and (depth := depths[place.label])
        else None
        for place in owners
    ]
    notes = [_about_folders(set(filter(None, groups)))] if any(groups) else []
    if few := sorted(label for label, depth in depths.items() if not depth and len(paths[label]) > 1):
        notes.append(f"The subfolders of {listed(few, 3)} are too few to keep apart, and are mixed.")
    return groups, " ".join(notes)


def _depth(paths: set[tuple[str, ...]], least: int) -> int:
    """The first depth with at `least` so many folders, or better, with folders such as `patient12`."""
    depths = range(1, max(map(len, paths)) + 1)
    depths = [depth for depth in depths if len({path[:depth] for path in paths if path}) >= least]
    named = [depth for depth in depths if all(names_a_group("".join(p[depth - 1 : depth])) for p in paths)]
    return min(named or depths, default=0)


def _by_photo(examples: Sequence[Example]) -> tuple[Groups, str]:
    """Roboflow names the augmented copies of a photo `NAME.rf.HASH.jpg`. Each class may have its own NAME."""
    groups: Groups = [
        f"{example.label if example.boxes is None else ''}/{found[1]}"
        if ".rf." in (name := example.source.name) and (found := _COPY.fullmatch(name))
        else None
        for example in examples
    ]
    counts = Counter(filter(None, groups))
    if not (copied := sum(count > 1 for count in counts.values())):
        return [], ""
    return groups, f"{copied:,} photos have copies named NAME.rf.HASH, which stay on one side of the split."


def _joined(kinds: Sequence[Groups]) -> Groups:
    """Groups that share an image are one, under the first of their names."""
    count = len(kinds[0])
    members = [
        (row, f"{kind}{name}") for kind, names in enumerate(kinds) for row, name in enumerate(names) if name
    ]
    names, nodes = np.unique([name for _, name in members], return_inverse=True)
    rows = [row for row, _ in members]
    links = coo_array((np.ones(len(rows)), (rows, count + nodes)), shape=(count + len(names),) * 2)
    family = connected_components(links, directed=False)[1].tolist()
    first = dict(zip(family[: count - 1 : -1], names[::-1].tolist(), strict=True))
    return [first.get(number) for number in family[:count]]


def _refuse_crossing(examples: Sequence[Example], root: Path) -> None:
    """Training images whose group is held out are left out, which must not be most of them."""
    held_out = {example.group for example in examples if example.split in ("val", "test")} - {None}
    training = [example for example in examples if example.split in (None, "train")]
    crossing = [example for example in training if example.group in held_out]
    if len(crossing) > len(training) / 2:
        raise UsageError(
            f"{len(crossing):,} of the {len(training):,} training images of {root}, such as "
            f"{crossing[0].source.name}, share a patient, clip or photo with a held-out image: give each "
            f"group one split, or keep these splits, whose scores may flatter, with {_OFF}"
        )
