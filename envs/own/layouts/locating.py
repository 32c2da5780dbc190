"""Finds the files that a label file means, where it leaves out their folder or their extension."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePath

from ...usage.errors import UsageError
from ..examples import LabelSettings, listed
from ..images import find_images
from .sheets import Row, Sheet, is_image
from .split_names import split_along, split_in


class Shelf:
    """The images below `root`, which is walked only if some are not where their rows say."""

    def __init__(self, root: Path, images: Sequence[Path] | None = None) -> None:
        self.root, self._images, self.names = root, images, cache(_names)

    @cached_property
    def index(self) -> dict[str, list[str]]:
        return _index(map(str, find_images(self.root).images if self._images is None else self._images))

    def images_in(self, folder: str) -> list[str]:
        """`folder` ends with a separator."""
        return [folder + name for name in self.names(folder) if is_image(name) and name[0] != "."]


def _names(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()


def _spelling(name: str) -> str:
    """macOS and Windows spell accents differently, and cameras the extension."""
    stem, dot, extension = unicodedata.normalize("NFC", name).rpartition(".")
    return stem + dot + (extension.lower() if is_image(name) else extension)


def _index(images: Iterable[str]) -> dict[str, list[str]]:
    """Images by their names, with and without the extension."""
    index: dict[str, list[str]] = {}
    for image in images:
        name = _spelling(image.rpartition(os.sep)[2])
        index.setdefault(name, []).append(image)
        index.setdefault(name.rpartition(".")[0], []).append(image)
    return index


def locate(sheet: Sheet, file: Path, shelf: Shelf, settings: LabelSettings) -> Sheet:
    """`sheet` with whole paths. Those that are not found stay as they are, to be reported as missing."""
    base = next(filter(Path.is_dir, (top / settings.image_folder for top in (file.parent, shelf.root))), None)
    if not base:
        raise UsageError(
            f"there is no folder {file.parent / settings.image_folder}, which task.image_folder names"
        )
    if settings.image_folder:
        shelf = Shelf(base)
    named = split_in(file.stem)
    # Rows that name one folder are sought together, so that a missing file is not replaced by a namesake.
    groups: dict[tuple[str, str | None], dict[str, str]] = {}
    for image, split in dict.fromkeys((row.image, row.split) for row in sheet.rows):
        head, slash, name = image.replace("\\", "/").rpartition("/")
        groups.setdefault((head + slash, split), {})[image] = name
    paths: dict[str | None, dict[str, str]] = {}
    for (head, split), names in groups.items():
        folder = os.path.join(os.path.normpath(os.path.join(base, head)), "")
        there = shelf.names(folder)
        found = paths.setdefault(split, {})
        found.update({image: folder + name for image, name in names.items()})
        if lost := {image: name for image, name in names.items() if name not in there}:
            near = _index(shelf.images_in(folder))
            index = near if any(_spelling(name) in near for name in names.values()) else shelf.index
            lost = {image: name for image, name in lost.items() if not os.path.exists(found[image])}
            found.update(_search(lost, index, PurePath(head), file, split or named, shelf.root))
    return sheet._replace(rows=[Row(paths[row.split][row.image], *row[1:]) for row in sheet.rows])


def _search(
    lost: dict[str, str],
    index: dict[str, list[str]],
    head: PurePath,
    file: Path,
    split: str | None,
    root: Path,
) -> dict[str, str]:
    """The namesakes whose folders best fit the row's own path, the label file's place and the split."""
    wanted = [_spelling(part) for part in reversed(head.parts)]

    @cache
    def fit(folder: str) -> tuple[int, bool, bool]:
        path = PurePath(folder)
        same = [_spelling(part) == name for part, name in zip(reversed(path.parts), wanted, strict=False)]
        in_split = bool(split) and split_along(PurePath(os.path.relpath(path, root))) == split
        return [*same, False].index(False), path.is_relative_to(file.parent), in_split

    options = {image: index.get(_spelling(name), []) for image, name in lost.items()}
    best = max(
        (fit(path.rpartition(os.sep)[0]) for paths in options.values() for path in paths), default=None
    )
    found = {}
    for image, paths in options.items():
        fitting = [path for path in paths if fit(path.rpartition(os.sep)[0]) == best]
        if len(fitting) > 1:
            raise UsageError(
                f"{image!r} in {file} may be {listed([os.path.relpath(p, root) for p in fitting], 3)}: "
                "write whole paths, or name the folder with --set task.image_folder=FOLDER"
            )
        if fitting:
            found[image] = fitting[0]
    return found
