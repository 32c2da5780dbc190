"""Files that name the images, but did not give their labels.

Some only list splits or groups. Any other may hold the true labels, so nothing stands in for it unasked.
"""

import mimetypes
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...usage.errors import UsageError
from ..examples import LabelSettings, Listing, listed
from .folders import Tree, instead
from .label_files import JSON, NEVER_LABELS, NOTES, TABLES, about_labels, read_file, uncrowded
from .locating import Shelf, locate
from .mentions import WORKBOOKS, in_most_lines, named_in, stems_of, text_in
from .sheets import NoLabels, OnlyNames, Sheet
from .split_names import HELD_OUT, NAMED, split_in, words

_OPAQUE = (".xls", ".parquet", ".feather", ".mat", ".pkl", ".pickle", ".npy", ".npz", ".h5", *WORKBOOKS)
_UNREAD = (".xml", ".yaml", ".yml", *_OPAQUE)
_SINGLES = (*TABLES, ".xml", ".json", ".yaml", ".gt", ".box", ".lab", ".cls")  # each image may have one
_CONVERT = "save its labels as a CSV of image and label"
_AGREEMENT = 0.9


def read_others(
    tree: Tree, files: Sequence[str], sheets: Sequence[Sheet], shelf: Shelf, settings: LabelSettings
) -> list[Sheet]:
    """The splits and groups in the unread `files`. `sheets` give the labels, or else the paths do."""
    if settings.other_files == "ignore" or not files:
        return []
    asking = settings.labels_from == "auto"
    singles = _singles(tree, files)
    if asking and not sheets and len(singles) >= max(2, len(tree.images) / 2):
        readable = singles[0].endswith(".txt") and tree.sorted_by_class
        cure = "read such files with --set task.labels_from=files" if readable else _CONVERT
        raise _doubt(tree, Path(singles[0]), cure)
    paths = [path for path in uncrowded(sorted({*files} - {*singles})) if _may_name_images(path)]
    stems = stems_of(tree.images) if paths else set()
    labelled = {row.image for sheet in sheets for row in sheet.rows} if paths else set()
    # Only a file that names images with no label can have been missed.
    wanting = stems - stems_of(i for i in tree.images if str(i) in labelled) if labelled else stems
    found = []
    for file in paths:
        text = text_in(file)
        missed = asking and _names(file, text, wanting, tree)
        if missed or (file.suffix.lower() in TABLES and _names(file, text, stems, tree)):
            sheet, doubt = _read(file, tree, sheets, shelf, settings)
            if missed and doubt:
                raise doubt
            found += [sheet] if sheet else []
        elif asking and not sheets and _looks_like_labels(file, tree):
            raise _doubt(tree, file, _CONVERT if file.suffix.lower() in _UNREAD else "give its path")
    return found


def _singles(tree: Tree, files: Sequence[str]) -> list[str]:
    """The files that are named after an image."""
    files = [file for file in files if file.lower().endswith(_SINGLES) and not file.endswith(".aux.xml")]
    stems = {image.name.partition(".")[0] for image in tree.images} if files else set()
    names = ((file, os.path.basename(file).partition(".")[0]) for file in files)
    singles = [f for f, name in names if {name, name.partition("_")[2], name.rpartition("_")[0]} & stems]
    return singles if len(singles) >= len(tree.images) / 2 else []


def _may_name_images(file: Path) -> bool:
    suffix = file.suffix.lower()
    if NEVER_LABELS.search(file.name) or (NOTES.search(file.name) and suffix not in (".csv", ".tsv")):
        return False
    if "ImageSets" in file.parts:  # VOC has lists for each class and each contest, too
        return file.stem in NAMED and file.parent.name in ("Main", "ImageSets")
    media = (mimetypes.guess_type(file.name)[0] or "").startswith(("image", "video", "audio"))
    if media or suffix in TABLES + JSON + _UNREAD:
        return not media
    return "".join(text_in(file, 1000).split()).removeprefix("\ufeff").isprintable()


def _names(file: Path, text: str, stems: set[str], tree: Tree) -> bool:
    """A script or a page may mention a few images as examples."""
    suffix, least = file.suffix.lower(), min(100, len(stems) / 4)
    if suffix in TABLES + JSON + _UNREAD:
        least = 1 if suffix in (".csv", ".tsv") or about_labels(file) else min(3, len(stems) / 2)
    return bool(stems) and (len(named_in(text, stems)) >= least or in_most_lines(file, text, stems, tree))


def _looks_like_labels(file: Path, tree: Tree) -> bool:
    """Whether it may give the labels in the images' order, or in a form that hides their names."""
    suffix = file.suffix.lower()
    if suffix in _OPAQUE or tree.sorted_by_class:
        return suffix in _OPAQUE and about_labels(file)
    on_top = file.parent == tree.root and suffix in (".csv", ".tsv")
    return on_top or (suffix in (".csv", ".tsv", ".jsonl", ".xml") and about_labels(file))


def _read(
    file: Path, tree: Tree, sheets: Sequence[Sheet], shelf: Shelf, settings: LabelSettings
) -> tuple[Sheet | None, UsageError | None]:
    """The file's rows, if they can be read, and its refusal, if it may hold other labels than we have."""
    if file.suffix.lower() in _UNREAD:
        return None, _doubt(tree, file, _CONVERT, sheets)
    name = file.relative_to(tree.root).as_posix()
    try:
        try:
            sheet = read_file(file, shelf, settings)
        except NoLabels as error:
            sheet = error.sheet and locate(error.sheet, file, shelf, settings)._replace(name=name)
            # Kaggle's test table has the columns of its training table, less the labels.
            known = {header for each in sheets for header in each.header}
            if isinstance(error, OnlyNames) or (error.columns and error.columns.keys() <= known):
                return sheet, None
            images = [row.image for row in sheet.rows] if sheet else []
            if any(_repeats_folders(tree, zip(images, c, strict=True)) for c in error.columns.values()):
                return sheet, None
            return sheet, UsageError(f"{error}{_otherwise(tree, sheets)}")
    except UsageError as error:
        return None, UsageError(f"{error}{_otherwise(tree, sheets)}")
    if _repeats_folders(tree, ((row.image, row.label) for row in sheet.rows)):
        return sheet, None
    return sheet, _doubt(
        tree, file, f"read it with --set task.labels_from={name}, in which * stands for anything", sheets
    )


def _doubt(tree: Tree, file: Path, cure: str, sheets: Sequence[Sheet] = ()) -> UsageError:
    name = file.relative_to(tree.root).as_posix()
    return UsageError(f"the labels of {tree.root} may be in {name}: {cure}{_otherwise(tree, sheets)}")


def _otherwise(tree: Tree, sheets: Sequence[Sheet]) -> str:
    return "\nTo pass it over, --set task.other_files=ignore" if sheets else instead(tree)


def _repeats_folders(tree: Tree, labels: Iterable[tuple[str, str]]) -> bool:
    """One row for each folder would agree with anything."""
    labels = list(labels)
    usual = tree.sorted_by_class and agreement(tree, labels)
    return bool(usual) and len(labels) > len(usual)


def agreement(tree: Tree, labels: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    """Each class folder's label, if the images' `labels` go with their folders one to one."""
    counts: dict[str, Counter[str]] = {}
    for image, label in labels:
        if label and (place := tree.places.get(image.rpartition(os.sep)[0])) and place.label:
            counts.setdefault(place.label, Counter())[label] += 1
    usual = {folder: found.most_common(1)[0][0] for folder, found in counts.items()}
    pure = all(found[usual[folder]] >= _AGREEMENT * found.total() for folder, found in counts.items())
    return usual if pure and len(set(usual.values())) == len(usual) else None


def with_listed_splits(listing: Listing, others: Sequence[Sheet], settings: LabelSettings) -> Listing:
    """Images with no split get the one that `others` list, such as `trainval.txt` and `test.txt`."""
    free = {str(example.source) for example in listing.examples if not example.split} if others else set()
    splits, names, trained = {}, {}, set()
    for sheet in others:
        stem = Path(sheet.name).stem
        by_name = split_in(stem) if settings.path_splits else None
        only_training = not {"trainval", "val"} & {*words(stem)}
        for row in sheet.rows:
            if row.image in free and (split := row.split or by_name):
                splits[row.image] = max(splits.get(row.image), split, key=HELD_OUT.index)
                names[sheet.name] = None
                if split == "train" and only_training:
                    trained.add(row.image)
    all_alike = len(splits) == len(listing.examples) and len(set(splits.values())) == 1 and not trained
    if all_alike or set(splits.values()) <= {"train"}:
        return listing
    if sum(splits[image] != "train" for image in trained) > len(trained) / 2:
        raise UsageError(
            f"{listed([*names], 4)} put the same images in several splits: keep the lists of one, or draw "
            "the splits anew with --set task.other_files=ignore"
        )
    examples = [e if e.split else e._replace(split=splits.get(str(e.source))) for e in listing.examples]
    return Listing(examples, listing.text, [*listing.notes, f"Splits are from {listed([*names], 4)}."])
