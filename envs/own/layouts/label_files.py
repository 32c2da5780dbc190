"""Finds the label files in a folder, and tells them from the notes and licences that lie beside them."""

import fnmatch
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...usage.errors import UsageError
from ..examples import LabelSettings
from .folders import Tree
from .locating import Shelf, locate
from .records import read_json
from .sheets import IMAGE_ENDING, NoLabels, OnlyNames, Sheet, is_image
from .sidecars import pair_up, read_sidecars
from .split_names import split_along, split_in
from .tables import read_table

TABLES, JSON = (".csv", ".tsv", ".txt"), (".json", ".jsonl", ".ndjson")
_UNREAD = (".xlsx", ".xls", ".ods", ".parquet", ".mat", ".pkl", ".npy", ".xml")
_SINGLES = (".txt", ".xml", ".json", ".gt", ".box", ".lab")  # of which each image may have one
_ABOUT_LABELS = re.compile(r"(?i)label|metadata|annot|instances|ground.?truth|transcri|(?<![a-z])gt(?![a-z])")
_ABOUT_OTHERS = re.compile(
    r"(?i)submission|licen[cs]e|readme|credits|attribution|md5|sha\d|checksum|\b(sources|urls|log|notes)\b"
)
_CROWD = 200  # so many files of one kind in a folder belong to single images
_HEAD = 200_000  # bytes in which a label file names an image


def read_file(file: Path, shelf: Shelf, settings: LabelSettings) -> Sheet:
    sheet = (read_json if file.suffix.lower() in JSON else read_table)(file, settings)
    return locate(sheet, file, shelf, settings)


def find_sheets(tree: Tree, files: Sequence[str], settings: LabelSettings) -> tuple[list[Sheet], set[str]]:
    """What the label files among `files` say, and the files that were read. Empty if the paths must tell."""
    if not files:
        return [], set()
    images = [str(image) for image in tree.images]
    pairs = pair_up(images, files)
    paired = {file for found in pairs.values() for file in found.values()}
    others = [file for file in files if file not in paired]
    by_class, shelf = tree.sorted_by_class, Shelf(tree.root, tree.images)
    sheets, doubts = {}, []
    for file in _candidates(tree, others, settings):
        # A log or a program's JSON may mention images too.
        likely = (
            file.suffix.lower() in (".csv", ".tsv") or _about_labels(file) or settings.labels_from != "auto"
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
    if doubts and (not by_class or settings.labels_from != "auto"):
        raise doubts[0]
    if not by_class and settings.labels == "auto":
        _refuse_unread(tree, files)
    return [], set()


def _with_splits(sheets: dict[Path, Sheet], settings: LabelSettings) -> list[Sheet]:
    """Rows that name no split get that of their file's path, unless all would be in one."""
    splits = {file: split_in(file.stem) or split_along(file.parent) for file in sheets}
    named = []
    for file, sheet in sheets.items():
        if settings.path_splits and len(set(splits.values())) > 1:
            sheet = sheet._replace(rows=[row._replace(split=row.split or splits[file]) for row in sheet.rows])
        named.append(sheet._replace(name=file.as_posix()))
    return named


def _candidates(tree: Tree, files: Sequence[str], settings: LabelSettings) -> list[Path]:
    kinds = [(os.path.dirname(file), os.path.splitext(file)[1].lower()) for file in files]
    crowds = Counter(kinds)
    paths = [
        Path(f)
        for f, kind in zip(files, kinds, strict=True)
        if kind[1] in TABLES + JSON and crowds[kind] < _CROWD
    ]
    if settings.labels_from not in ("auto", "files"):
        pattern = "*/" + settings.labels_from.replace("\\", "/")
        return [path for path in paths if fnmatch.fnmatch(path.as_posix(), pattern)]
    # VOC's ImageSets say which images hold a class, and its XML says more.
    paths = [path for path in paths if not _ABOUT_OTHERS.search(path.stem) and "ImageSets" not in path.parts]
    if tree.sorted_by_class and settings.labels_from == "auto":
        paths = [path for path in paths if path.suffix.lower() != ".txt" or _about_labels(path)]
    stems = {_last_word(image.name.rpartition(".")[0]) for image in tree.images} if paths else set()
    return [path for path in paths if _names_images(path, stems, tree)]


def _about_labels(file: Path) -> bool:
    return bool(_ABOUT_LABELS.search(file.stem) or split_in(file.stem))


def _last_word(name: str) -> str:
    return re.split(r"[\s,;|]", unicodedata.normalize("NFC", name))[-1]


def _names_images(file: Path, stems: set[str], tree: Tree) -> bool:
    """Whether it names an image that is there. It may be in any encoding: reading it will tell."""
    try:
        with file.open("rb") as opened:
            head = opened.read(-1 if file.suffix.lower() == ".json" else _HEAD)
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    text = unicodedata.normalize("NFC", head.replace(b"\0", b"").decode(errors="ignore"))
    cut = re.compile(r"[\s,;|\"'/\\\ufeff]")
    for ending in re.finditer(IMAGE_ENDING, text):
        if cut.split(text[max(0, ending.start() - 255) : ending.start()])[-1] in stems:
            return True
    # Without extensions, `0 cat` and `1 dog` in a list of classes also seem to name 0.png and 1.png.
    lines = [line for line in text[:_HEAD].replace("},", "\n").splitlines() if line.strip()]
    words = [{*cut.split(line)} for line in lines[:200]]
    naming = [found & stems for found in words if not any(map(is_image, found))]
    if not lines or sum(map(bool, naming)) < len(words) / 2:
        return False
    enough = len(tree.images) / (2 if tree.sorted_by_class or file.suffix == ".txt" else 4)
    return len(head) >= _HEAD or len(lines) > enough or bool(split_along(file.relative_to(tree.root)))


def _refuse_unread(tree: Tree, files: Sequence[str]) -> None:
    """The names are about to become labels, which must not happen while the true ones may lie unread."""
    singles = [file for file in files if file.lower().endswith(_SINGLES)]
    suspects: list[str | Path] = [*singles[:1]] * (len(singles) > max(4, len(tree.images) / 2))
    for file in (Path(file) for file in files if file.lower().endswith((".csv", ".tsv", ".jsonl", *_UNREAD))):
        on_top = file.parent == tree.root and file.suffix.lower() in TABLES
        if (on_top or _about_labels(file)) and not _ABOUT_OTHERS.search(file.stem):
            suspects.append(file)
    if suspects:
        readable = Path(suspects[0]).suffix.lower() in (".csv", ".tsv", ".jsonl")
        raise UsageError(
            f"the labels of {tree.root} may be in {os.path.relpath(suspects[0], tree.root)} or in the files' "
            f"names: {'give its path' if readable else 'save them as a CSV of image and label'}"
        )
