"""Reads the labels off a folder: class sub-folders, or files named by their text."""

from collections import Counter
from pathlib import Path

from ..scenes import SplitName
from ..usage.errors import UsageError
from .examples import SPLITS, Example, LabelSettings, listed, looks_like_text, text_in_name
from .images import EXTENSIONS, find_images


def read_folder(folder: Path, settings: LabelSettings) -> tuple[list[Example], bool]:
    """The examples, and whether their labels are text."""
    files = find_images(folder).images
    if not files:
        raise UsageError(f"there are no images in {folder} (looked for {' '.join(sorted(EXTENSIONS))})")
    below = [file.parts[len(folder.parts) :] for file in files]
    tops = {parts[0].casefold() for parts in below if len(parts) > 1}
    # `test` or `dev` beside `cat` is a class, but `train` beside `test` is a split, whatever else is there.
    named = {SPLITS[top] for top in tops if top in SPLITS}
    has_splits = "train" in named and (len(named) > 1 or len(tops) == 1)
    if has_splits and (strays := [Path(*parts) for parts in below if parts[0].casefold() not in SPLITS]):
        raise UsageError(
            f"{folder} has split folders, and images outside them: move or remove {listed(strays)}"
        )
    splits: list[SplitName | None] = [SPLITS[parts[0].casefold()] if has_splits else None for parts in below]
    below = [parts[has_splits:] for parts in below]

    classes = Counter(parts[0] for parts in below if len(parts) > 1)
    text = len(classes) < 2 if settings.labels == "auto" else settings.labels == "text"
    loose = [file for file, parts in zip(files, below, strict=True) if len(parts) == 1]
    if not text and classes and loose:
        raise UsageError(
            f"{folder} has class folders, and images in none of them: move {listed(loose)}, or read every "
            "name as text with --set task.labels=text"
        )
    tables = sorted(
        file for file in folder.iterdir() if file.suffix.lower() in (".csv", ".tsv") and file.name[0] != "."
    )
    if text and tables and settings.labels == "auto":
        raise UsageError(
            f"the labels of {folder} may be in {tables[0].name} or in the files' names: give the "
            "table's path, or --set task.labels=text"
        )
    by_name = text or not classes
    labels = [
        text_in_name(file.stem) if by_name else parts[0] for file, parts in zip(files, below, strict=True)
    ]
    if by_name and settings.labels == "auto":
        if len(set(labels)) == 1:
            raise UsageError(
                f"every image in {folder} has the label {labels[0]!r}: sort them into class folders, "
                "or name each by its text"
            )
        # cat_01.png, cat_02.png and dog_01.png name classes.
        text = looks_like_text([Example(None, label) for label in labels])
    return [
        Example(file, label, split=split) for file, label, split in zip(files, labels, splits, strict=True)
    ], text
