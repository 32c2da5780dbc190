"""Finds the label files in a folder, and tells them from the notes and licences that lie beside them."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..examples import LabelSettings
from .folders import Tree
from .locating import Shelf, locate
from .mentions import lists_images, stems_of
from .records import read_json
from .sheets import NoLabels, OnlyNames, Sheet
from .sidecars import pair_up, read_sidecars
from .split_names import split_along, split_in
from .tables import read_table

TABLES, JSON = (".csv", ".tsv", ".txt"), (".json", ".jsonl", ".ndjson")
_ABOUT_LABELS = re.compile(r"(?i)label|metadata|annot|instances|ground.?truth|transcri|(?<![a-z])gt(?![a-z])")
NEVER_LABELS = re.compile(r"(?i)submission|licen[cs]e|readme|credits|attribution|md5|sha\d|checksum")
NOTES = re.compile(r"(?i)\b(sources|urls|log|notes)\b")
_CROWD = 200  # so many files of one kind in a folder belong to single images


def read_file(file: Path, shelf: Shelf, settings: LabelSettings) -> Sheet:
    sheet = (read_json if file.suffix.lower() in JSON else read_table)(file, settings)
    return locate(sheet, file, shelf, settings)._replace(name=file.relative_to(shelf.root).as_posix())


def find_sheets(
    tree: Tree, files: Sequence[str], shelf: Shelf, settings: LabelSettings
) -> tuple[list[Sheet], set[str]]:
    """What the label files among `files` say, and the files that were read. Empty if the paths must tell."""
    if not files:
        return [], set()
    images = [str(image) for image in tree.images]
    pairs = pair_up(images, files)
    paired = {file for found in pairs.values() for file in found.values()}
    others = [file for file in files if file not in paired]
    by_class = tree.sorted_by_class
    sheets, doubts = {}, []
    for file in _candidates(tree, others, settings):
        # A log or a program's JSON may mention images too.
        likely = (
            file.suffix.lower() in (".csv", ".tsv") or about_labels(file) or settings.labels_from != "auto"
        )
        try:
            sheet = read_file(file, shelf, settings)
        except NoLabels as error:
            if likely and not isinstance(error, OnlyNames):
                doubts.append(error)
            continue
        if likely or not {row.image for row in sheet.rows}.isdisjoint(images):
            sheets[file.relative_to(tree.root)] = sheet
    if sheets:
        return _with_splits(sheets, settings), {str(tree.root / file) for file in sheets}
    if singles := read_sidecars(images, pairs, others, by_class and settings.labels_from == "auto", settings):
        return [singles[0]], set(singles[1])
    if doubts and settings.labels_from != "auto":
        raise doubts[0]
    return [], set()


def _with_splits(sheets: dict[Path, Sheet], settings: LabelSettings) -> list[Sheet]:
    """Rows that name no split get that of their file's path, unless all would be in one."""
    splits = {file: split_in(file.stem) or split_along(file.parent) for file in sheets}
    named = []
    for file, sheet in sheets.items():
        if settings.path_splits and len(set(splits.values())) > 1:
            sheet = sheet._replace(rows=[row._replace(split=row.split or splits[file]) for row in sheet.rows])
        named.append(sheet)
    return named


def uncrowded(files: Sequence[str]) -> list[Path]:
    """Without those of which each image has one."""
    kinds = [(os.path.dirname(file), os.path.splitext(file)[1].lower()) for file in files]
    crowds = Counter(kinds)
    return [Path(file) for file, kind in zip(files, kinds, strict=True) if crowds[kind] < _CROWD]


def _candidates(tree: Tree, files: Sequence[str], settings: LabelSettings) -> list[Path]:
    """The files that are read without asking."""
    paths = [path for path in uncrowded(files) if path.suffix.lower() in TABLES + JSON]
    if settings.labels_from not in ("auto", "files"):
        pattern = "*/" + settings.labels_from.replace("\\", "/")
        usual = [path for path in paths if fnmatch.fnmatch(path.as_posix(), pattern)]
        return usual or [path for path in uncrowded(files) if fnmatch.fnmatch(path.as_posix(), pattern)]
    # VOC's ImageSets say which images hold a class, and its XML says more.
    paths = [path for path in paths if "ImageSets" not in path.parts]
    paths = [path for path in paths if not NEVER_LABELS.search(path.stem) and not NOTES.search(path.stem)]
    if tree.sorted_by_class and settings.labels_from == "auto":
        paths = [path for path in paths if path.suffix.lower() != ".txt" or about_labels(path)]
    stems = stems_of(tree.images) if paths else set()
    return [path for path in paths if lists_images(path, stems, tree)]


def about_labels(file: Path) -> bool:
    return bool(_ABOUT_LABELS.search(file.stem) or split_in(file.stem))
