"""Gathers the rows of label files into one example for each image."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePath
from unicodedata import normalize

import numpy as np

from ...usage.errors import UsageError
from ..class_map import EXAMPLE, parse_class_map
from ..examples import Example, LabelSettings, Listing, listed
from .faults import Faults
from .kinds import is_text, refuse_tags
from .sheets import Row, Sheet
from .split_names import HELD_OUT, split_along

NONE = "none"
_EMPTY_FOLDER = re.compile(r"(?i)none|empty|backgrounds?|negatives?")


def gather(sheets: Sequence[Sheet], root: Path, beside: Sequence[str], settings: LabelSettings) -> Listing:
    """`sheets` have whole paths. `beside` are the images that were found, whether they are listed or not."""
    faults = Faults(root, settings)
    sheets, blanks = faults.sift(sheets)
    sheets, notes = map_classes(sheets, settings)
    notes.insert(0, f"Labels are from {listed(list(dict.fromkeys(sheet.name for sheet in sheets)), 4)}.")
    boxed = any(sheet.boxed for sheet in sheets) and settings.box_format != "ignore"
    images, mixed = _merge(sheets, boxed)
    if mixed and settings.mixed == "refuse":
        raise _several_labels(mixed, sheets, root)
    if mixed:
        notes.append(f"{len(mixed):,} images with several classes are left out.")
    unlisted = [i for i in beside if i not in images and i not in mixed and i not in faults.reasons]
    if unlisted and settings.unlisted == "none":
        # Other sub-folders hold crops or samples.
        homes = {os.path.dirname(image) for image in images} | {str(root)}
        homes |= {
            h for h in set(map(os.path.dirname, unlisted)) if _EMPTY_FOLDER.fullmatch(os.path.basename(h))
        }
        empty = sorted(image for image in unlisted if os.path.dirname(image) in homes)
        images |= {i: Example(Path(i), NONE, np.zeros((0, 4), np.float32) if boxed else None) for i in empty}
        unlisted = [image for image in unlisted if image not in images]
        notes.append(f"{len(empty):,} images that are not listed have the label `{NONE}`.")
    if unlisted:
        some = listed([os.path.relpath(image, root) for image in sorted(unlisted)[:2]] + unlisted[2:], 2)
        cure = f" If they hold no object, --set task.unlisted={NONE}." * (
            boxed and settings.unlisted == "auto"
        )
        notes.append(f"{len(unlisted):,} images have no label, and are left out: {some}.{cure}")
    if any(sheet.objects for sheet in sheets):  # so that every format gives one task
        images = dict(sorted(images.items(), key=lambda item: item[0]))
    if settings.path_splits:
        images = _with_folder_splits(images, root)
    labelled = [example for example in images.values() if example.label]
    if not labelled:
        faults.refuse(blanks)
        raise UsageError(f"no image of {root} is left with a label: {' '.join(notes[1:] + faults.notes())}")
    text = _are_texts(labelled, sheets, settings)
    if text and boxed and max(len(e.boxes) for e in labelled) == 1 < max(len(e.label) for e in labelled):  # type: ignore
        notes.append("The boxes are not used: each holds a whole text, and not one character.")
        images = {image: example._replace(boxes=None) for image, example in images.items()}
    examples = faults.usable(images, blanks, sheets, text)
    if empty := sum(not example.label for example in examples):
        notes.append(f"{empty:,} images have an empty text.")
    return Listing(examples, text, notes + faults.notes())


def _are_texts(examples: Sequence[Example], sheets: Sequence[Sheet], settings: LabelSettings) -> bool:
    if settings.labels == "auto":
        if all(sheet.ids is not None for sheet in sheets):
            return False
        if sheets[0].hint != "text" and not settings.class_map and not sheets[0].objects:
            refuse_tags(Counter(example.label for example in examples), sheets[0].name)
    return is_text(examples, settings, "classes" if settings.class_map else sheets[0].hint)


def _merge(sheets: Sequence[Sheet], boxed: bool) -> tuple[dict[str, Example], dict[str, list[str]]]:
    """Each image's example, and the labels of those that have several."""
    images: dict[str, Example] = {}
    mixed: dict[str, list[str]] = {}
    folder = cache(Path)  # parsing each whole path would take longer than all the rest
    for number, sheet in enumerate(sheets):
        by_image: dict[str, list[Row]] = {}
        for row in sheet.rows:
            by_image.setdefault(row.image, []).append(row)
        detected = sheet.boxed or sheet.objects
        for image, rows in by_image.items():
            row = _joined(rows, detected) if len(rows) > 1 else rows[0]
            if isinstance(row, list):
                mixed[image] = row
                continue
            label = row.label or NONE * detected
            boxes = np.array(row.boxes, np.float32).reshape(-1, 4) if boxed else None
            home, _, name = image.rpartition(os.sep)
            example = Example(
                folder(home + os.sep) / name, label, boxes, row.split, row.group, sheet.shares, row.size
            )
            if earlier := images.get(image):
                if earlier.label != label:
                    other = next(s.name for s in sheets[:number] if any(r.image == image for r in s.rows))
                    raise UsageError(
                        f"{other} and {sheet.name} give {image} different labels: choose one, as in "
                        f"--set task.labels_from={other}"
                    )
                fuller = example if sheet.boxed and not len(earlier.boxes if boxed else ()) else earlier  # type: ignore
                example = fuller._replace(split=max(earlier.split, row.split, key=HELD_OUT.index))
            images[image] = example
    return images, mixed


def _joined(rows: list[Row], detected: bool) -> Row | list[str]:
    """One image's rows as one, or their labels if these differ."""
    labels = list(dict.fromkeys(normalize("NFC", row.label) for row in rows if row.label))
    if detected and len(labels) > 1 and not any(row.boxes for row in rows if row.label == NONE):
        labels = [label for label in labels if label != NONE]
    if len(labels) > 1:
        return labels
    return rows[0]._replace(
        label=labels[0] if labels else "",
        boxes=tuple(dict.fromkeys(box for row in rows for box in row.boxes)),
        split=max((row.split for row in rows), key=HELD_OUT.index),
    )


def _several_labels(mixed: dict[str, list[str]], sheets: Sequence[Sheet], root: Path) -> UsageError:
    image, labels = next(iter(mixed.items()))
    such = f"such as {os.path.relpath(image, root)} ({listed(labels, 4)})"
    if any(sheet.boxed or sheet.objects for sheet in sheets):
        return UsageError(
            f"{len(mixed):,} images hold objects of several classes, {such}: leave them out with "
            f"--set task.mixed=skip, or join classes, as in --set task.class_map={EXAMPLE}"
        )
    return UsageError(
        f"{len(mixed):,} images are on several rows with different labels, {such}: give each one row with "
        "its whole label, or leave them out with --set task.mixed=skip"
    )


def _with_folder_splits(images: dict[str, Example], root: Path) -> dict[str, Example]:
    """Gives images with no split that of their folder, if the folders are a training split and others."""
    homes: dict[str, set] = {}
    for home, split in {(image.rpartition(os.sep)[0], example.split) for image, example in images.items()}:
        homes.setdefault(home, set()).add(split)
    splits = {home: split_along(PurePath(os.path.relpath(home, root))) for home in homes}
    if None in splits.values() or not {"train"} < set(splits.values()):
        # Unlisted images join their neighbours.
        splits = {home: (given - {None}).pop() for home, given in homes.items() if len(given - {None}) == 1}
        blank = [image for image, example in images.items() if not example.split and example.label == NONE]
    else:
        blank = [image for image, example in images.items() if not example.split]
    return images | {i: images[i]._replace(split=splits.get(i.rpartition(os.sep)[0])) for i in blank}


def map_classes(sheets: Sequence[Sheet], settings: LabelSettings) -> tuple[list[Sheet], list[str]]:
    """The sheets with the labels of `task.class_map`, and notes. Rows of other classes lose their label."""
    if not settings.class_map:
        return list(sheets), []
    wanted, labels = parse_class_map(normalize("NFC", settings.class_map)), {}
    used = set()
    for sheet in sheets:
        present = {row.label for row in sheet.rows} - {""}
        # Numbers mean ids, unless the names are numbers themselves.
        ids = sheet.ids if sheet.ids and not any(map(str.isdecimal, sheet.ids)) else {}
        for name in present:
            spellings = (normalize("NFC", name), re.sub(r"^0+(?=\d+$)", "", name), ids.get(name))
            key = next((spelling for spelling in spellings if spelling in wanted), None)
            labels[name] = "" if key is None else name if wanted[key] == key else wanted[key]
            used.add(key)
    ignored = sorted(
        (name for name, label in labels.items() if not label), key=lambda name: (len(name), name)
    )
    if labels and len(ignored) == len(labels):
        raise UsageError(
            f"task.class_map names none of the classes {listed(ignored)}: write classes, a colon and their "
            f"label, as in {EXAMPLE}"
        )
    known = used | {name for sheet in sheets for name in sheet.ids or ()}
    for name in wanted:
        if (
            name not in known
            and not re.search(r"\d", name)
            and (near := difflib.get_close_matches(name, ignored))
        ):
            raise UsageError(f"task.class_map names the class {name!r}: did you mean {near[0]!r}?")
    mapped = []
    for sheet in sheets:
        rows = [row._replace(label=labels.get(row.label, "")) for row in sheet.rows]
        mapped.append(
            sheet._replace(rows=[r._replace(boxes=()) if r.label in ("", NONE) else r for r in rows])
        )
    return mapped, [f"task.class_map ignores the classes {listed(ignored, 20)}."] * bool(ignored)
