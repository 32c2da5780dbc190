"""Finds out how the user's images are laid out, and reads them with that layout's reader."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from ...usage.errors import UsageError
from ..examples import Example, LabelSettings, Listing, listed
from ..images import EXTENSIONS, find_images, passed_over
from .conventions import as_declared, check_boxes
from .folders import Place, Tree, instead, paths_hold_labels, read_tree
from .gathering import NONE, gather, map_classes
from .groups import with_groups
from .kinds import is_text
from .label_files import JSON, TABLES, find_sheets, read_file
from .lexicon import looked_up
from .locating import Shelf
from .masks import without_masks
from .other_files import agreement, read_others, with_listed_splits
from .sheets import Row, Sheet, is_image
from .split_names import settle_eval
from .yolo import read_config

if TYPE_CHECKING:
    from ...scenes import TaskSpec

__all__ = ["check_boxes", "format_1", "format_2", "listing_of", "read_path"]

_BESIDE_IMAGES = re.compile(r"(?i)(annotations?|labels?|meta(data)?|lists?|csvs?|jsons?|splits?)")


def read_path(path: Path, settings: LabelSettings) -> Listing:
    """The labelled images of a folder, or of a label file."""
    path = Path(os.path.abspath(path))
    if path.is_dir():
        listing = _read_folder(path, settings)
    elif path.suffix.lower() in (".yaml", ".yml"):
        inside = path.parent / str(read_config(path, settings).get("path", ""))
        listing = _read_folder(inside.resolve() if inside.is_dir() else path.parent, settings, path)
    elif path.suffix.lower() in TABLES + JSON:
        listing = _read_label_file(path, settings)
    else:
        raise UsageError(
            f"{path} is neither a folder nor a CSV, TSV, JSON or YAML file: save a spreadsheet as CSV UTF-8"
        )
    if not listing.text:
        listing.notes.extend(_check_classes(listing.examples, settings))
    return listing


def listing_of(examples: Sequence[Example], settings: LabelSettings) -> Listing:
    """Examples that already have their labels, as text or as classes."""
    if not examples:
        raise UsageError("there are no images")
    examples = as_declared(examples, settings)
    return _mapped(Listing(examples, is_text(examples, _for_map(settings)), []), settings)


def format_1(settings: dict[str, Any], spec: "TaskSpec") -> dict[str, Any]:
    """The settings under which the images of a format 1 run keep their labels, boxes and splits."""
    kept = format_2(settings, spec)
    labels = kept["labels"] if kept["labels"] != "auto" else "classes"
    return kept | {
        "labels": labels,
        "labels_from": "names" if labels == "text" else "folders",
        "box_format": "xywh" if spec.boxes else "ignore",
        "path_splits": False,
    }


def format_2(settings: dict[str, Any], spec: "TaskSpec") -> dict[str, Any]:
    """The settings under which the images of a format 2 run keep their labels, boxes, splits and groups."""
    labels = settings.get("labels", "auto")
    if labels == "auto" and spec.sequence:
        labels = "text"
    elif labels == "auto" and any(len(name) > 1 for name in spec.alphabet):  # one character may be either
        labels = "classes"
    return {
        "labels": labels,
        "other_files": "ignore",
        "class_level": 1,
        "masks": "keep",
        "groups": "none",
        "group_column": settings.get("group_column", "group"),
        "eval_split": "val",
    }


def _read_label_file(file: Path, settings: LabelSettings) -> Listing:
    root = file.parent.parent if _BESIDE_IMAGES.fullmatch(file.parent.name) else file.parent
    shelf = Shelf(root)
    sheet = read_file(file, shelf, settings)
    named = {row.image for row in sheet.rows} | {str(file)}
    homes = [os.path.join(home, "") for home in {path.rpartition(os.sep)[0] for path in named}]
    rest = {home + name for home in homes for name in shelf.names(home) if name[0] != "."} - named
    beside = set(filter(is_image, rest))
    passed = _passed_over(filter(os.path.isfile, sorted(rest - beside)))
    if settings.unlisted == NONE:
        beside.update(map(str, find_images(root).images))
    sheets = looked_up([sheet], root, sorted(map(str, file.parent.glob("*.txt"))), settings)
    listing = gather(sheets, root, without_masks(list(beside), root, settings)[0], settings)
    return _settled(listing._replace(notes=listing.notes + passed), root, {}, sheets, settings)


def _read_folder(root: Path, settings: LabelSettings, config: Path | None = None) -> Listing:
    found = find_images(root)
    if not found.images:
        others = " ".join(_passed_over(found.rest))
        raise UsageError(
            f"there are no images in {root} (looked for {' '.join(sorted(EXTENSIONS))}). {others}"
        )
    images, notes = without_masks(found.images, root, settings)
    tree, shelf, files = Tree(root, images, settings), Shelf(root, images), found.rest
    if config:
        rivals = (".yaml", ".yml", ".csv", ".tsv", *JSON)
        files = [file for file in files if not file.lower().endswith(rivals)] + [str(config)]
    sheets, read = _find_sheets(tree, files, shelf, settings)
    by_files = bool(sheets) and not _folders_say_it(tree, sheets, settings)
    if by_files:
        sheets = looked_up(sheets, root, [file for file in files if file not in read], settings)
    others = read_others(
        tree, [f for f in files if f not in read], sheets if by_files else [], shelf, settings
    )
    if by_files:
        listing = gather(sheets, root, [str(image) for image in images], settings)
    else:
        listing = read_tree(tree, _for_map(settings))
        if left := len(images) - len(listing.examples):
            notes.append(f"{left:,} images outside the split folders have no label, and are left out.")
        if sheets:
            notes.append(
                f"{sheets[0].name} gives the same classes. To read it, --set task.labels_from=files."
            )
        listing = _mapped(listing, settings)
        others += sheets if settings.other_files == "check" else []
    read |= {str(root / sheet.name) for sheet in others}
    listing = with_listed_splits(listing, others, settings)
    places = tree.places if _folders_are_classes(tree, listing) else {}
    listing = _settled(listing, root, places, [*sheets, *others] if by_files else others, settings)
    return listing._replace(
        notes=listing.notes + notes + _passed_over(f for f in found.rest if f not in read)
    )


def _settled(
    listing: Listing, root: Path, places: dict[str, Place], sheets: Sequence[Sheet], settings: LabelSettings
) -> Listing:
    listing = listing._replace(examples=settle_eval(listing.examples, settings))
    return with_groups(listing, root, places, sheets, settings)


def _folders_are_classes(tree: Tree, listing: Listing) -> bool:
    """Whether each class folder holds one label, wherever the labels came from."""
    if not tree.sorted_by_class or not any(place.others for place in tree.places.values()):
        return False
    homes = {(str(example.source).rpartition(os.sep)[0], example.label) for example in listing.examples}
    labels = {(tree.places[home].label, label) for home, label in homes if home in tree.places}
    return len(labels) == len(dict(labels))


def _find_sheets(
    tree: Tree, files: list[str], shelf: Shelf, settings: LabelSettings
) -> tuple[list[Sheet], set[str]]:
    if settings.labels_from in ("folders", "names"):
        return [], set()
    try:
        sheets, read = find_sheets(tree, files, shelf, settings)
    except UsageError as error:
        if settings.labels_from != "auto":
            raise
        raise UsageError(f"{error}{instead(tree)}") from None
    if not sheets and settings.labels_from != "auto":
        raise UsageError(
            f"task.labels_from={settings.labels_from} finds no labels in {tree.root}: give folders, names, "
            "files, or the name of a label file there"
        )
    return sheets, read


def _folders_say_it(tree: Tree, sheets: Sequence[Sheet], settings: LabelSettings) -> bool:
    """Whether the label files only number the class folders, or repeat a part of them."""
    if not tree.sorted_by_class or settings.labels_from != "auto":
        return False
    rows = [row for sheet in sheets for row in sheet.rows]
    usual = agreement(tree, ((row.image, row.label) for row in rows))
    named = {row.image for row in rows}
    if all(str(image) in named for image in tree.images) or settings.unlisted != "auto":
        renamed = any(label != folder for folder, label in (usual or {}).items())
        asked_for = settings.class_map or settings.lexicon or "metadata" in sheets[0].name
        return renamed and not asked_for and paths_hold_labels(tree)
    if usual is None:
        raise UsageError(
            f"the labels of {tree.root} may be its folders' names, or in {sheets[0].name}, which leaves some "
            "images out: say which, with --set task.labels_from=folders or --set task.labels_from=files"
        )
    return True


def _for_map(settings: LabelSettings) -> LabelSettings:
    """Labels that are mapped are classes."""
    mapped = settings.class_map and settings.labels == "auto"
    return settings.model_copy(update={"labels": "classes"}) if mapped else settings


def _mapped(listing: Listing, settings: LabelSettings) -> Listing:
    if not settings.class_map:
        return listing
    [sheet], notes = map_classes([Sheet("", [Row("", e.label) for e in listing.examples])], settings)
    pairs = zip(listing.examples, sheet.rows, strict=True)
    return Listing(
        [e._replace(label=row.label) for e, row in pairs if row.label], listing.text, listing.notes + notes
    )


def _passed_over(files: Iterable[str]) -> list[str]:
    counts = Counter(os.path.splitext(file)[1].lower() for file in files)
    return [passed_over(counts)] if counts else []


def _check_classes(examples: Sequence[Example], settings: LabelSettings) -> list[str]:
    """Refuses classes that cannot be the user's, and notes those that cannot be learned."""
    counts: Counter[tuple[str | None, str]] = Counter()
    for (split, label), count in Counter(map(attrgetter("split", "label"), examples)).items():
        counts[split, normalize("NFC", label)] += count
    labels = {label for _, label in counts}
    if len(labels) == 1 < len(examples) and examples[0].boxes is not None and settings.labels == "auto":
        raise UsageError(
            f"every image has the label {labels.pop()!r}, which leaves nothing to tell apart: add images "
            f"without the object, and if they are not listed, --set task.unlisted={NONE}"
        )
    spellings = Counter(label.casefold() for label in labels if len(label) > 2)
    twins = sorted(label for label in labels if spellings[label.casefold()] > 1)
    if twins and settings.labels == "auto":
        raise UsageError(
            f"the classes {listed(twins)} differ only in letter case: spell each one way, or keep them apart "
            "with --set task.labels=classes"
        )
    trained = {label for split, label in counts if split in (None, "train")}
    if not trained or labels <= trained or settings.labels_from != "auto":
        return []

    for held_out in ("val", "test"):
        seen = Counter({label: count for (split, label), count in counts.items() if split == held_out})
        unseen = sorted(seen.keys() - trained)
        if sum(seen[label] for label in unseen) > seen.total() / 2:
            raise UsageError(
                f"no training image has the label {listed([repr(label) for label in unseen], 3)} of the "
                f"{held_out} split: give those images the training classes, or remove them"
            )
    return [f"No training image has the label {listed(sorted(labels - trained))}."]
