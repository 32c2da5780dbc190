"""Finds the files that a label file means, where it leaves out their folder or their extension."""

import math
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path, PurePath
from typing import NamedTuple

from ...usage.errors import UsageError
from ..examples import LabelSettings, listed
from ..images import find_images
from .sheets import BLANK, Row, Sheet, is_image
from .split_names import split_along, split_in

Ending = tuple[str, ...]
"""The last folders of a path."""


class Shelf:
    """The images below `root`, which is walked only if some are not where their rows say."""

    def __init__(self, root: Path, images: Sequence[Path] | None = None) -> None:
        self.root, self._images, self.names = root, images, cache(_names)
        self.index = cache(self._index)

    @cached_property
    def _endings(self) -> dict[Ending, list[list[str]]]:
        """The images of each folder, under every ending of that folder's path."""
        folders: dict[str, list[str]] = {}
        for image in map(str, find_images(self.root).images if self._images is None else self._images):
            folders.setdefault(image.rpartition(os.sep)[0], []).append(image)
        endings: dict[Ending, list[list[str]]] = {(): []}
        for folder, images in folders.items():
            for ending in _endings(folder):
                endings.setdefault(ending, []).append(images)
        return endings

    def _index(self, ending: Ending) -> dict[str, list[str]]:
        return _index(image for images in self._endings.get(ending, ()) for image in images)

    def images_in(self, folder: str) -> list[str]:
        """`folder` ends with a separator."""
        return [folder + name for name in self.names(folder) if is_image(name) and name[0] != "."]


def _names(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()


def _endings(folder: str) -> list[Ending]:
    """From the whole path down to none of it."""
    parts = tuple(map(_spelling, PurePath(folder).parts))
    return [parts[start:] for start in range(len(parts) + 1)]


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
    """`sheet` with whole paths. Rows whose image is not found get that as their fault."""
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
    missing: set[tuple[str | None, str]] = set()
    searches = []
    for (head, split), names in groups.items():
        folder = os.path.join(os.path.normpath(os.path.join(base, head)), "")
        there = shelf.names(folder)
        found = paths.setdefault(split, {})
        found.update({image: folder + name for image, name in names.items()})
        lost = {i: _spelling(n) for i, n in names.items() if n not in there and not os.path.isfile(found[i])}
        if not lost:
            continue
        missing.update((split, image) for image in lost)
        index, depth = _index(shelf.images_in(folder)), math.inf
        if not any(_spelling(name) in index for name in names.values()):
            for ending in _endings(head):
                index, depth = shelf.index(ending), len(ending)
                if any(name in index for name in lost.values()):
                    break
        searches.append(_Search(lost, index, depth, head, split))
    taken = {path for split, found in paths.items() for i, path in found.items() if (split, i) not in missing}
    for search, found in _search(searches, taken, file, named, shelf.root):
        paths[search.split].update(found)
        missing.difference_update((search.split, image) for image in found)
    rows = []
    for row in sheet.rows:
        whole = Row(paths[row.split][row.image], *row[1:])
        if (row.split, row.image) in missing and row.fault in ("", BLANK):
            whole = whole._replace(fault=f"the image {row.image} is missing")
        rows.append(whole)
    return sheet._replace(rows=rows)


class _Search(NamedTuple):
    lost: dict[str, str]
    """The name of each image that is not where its row says."""
    namesakes: dict[str, list[str]]
    """The images of the folders that end most as the rows' folder does."""
    depth: float
    """In how many folders they agree."""
    head: str
    split: str | None


def _search(
    searches: list[_Search], taken: set[str], file: Path, named: str | None, root: Path
) -> Iterator[tuple[_Search, dict[str, str]]]:
    """The namesakes that best fit the label file's place and the split.

    Rows whose folder is absent never get an image that is `taken` by a row whose folder fits better.
    """

    @cache
    def fit(folder: str, split: str | None) -> tuple[bool, bool]:
        in_split = bool(split) and split_along(PurePath(os.path.relpath(folder, root))) == split
        return PurePath(folder).is_relative_to(file.parent), in_split

    for _, equals in groupby(sorted(searches, key=lambda search: -search.depth), lambda search: search.depth):
        claimed: set[str] = set()
        free: dict[tuple[int, str], list[str]] = {}  # rows of many absent folders ask for the same names
        for search in equals:
            split, options = search.split or named, {}
            for image, name in search.lost.items():
                paths, key = search.namesakes.get(name, []), (id(search.namesakes), name)
                if search.head and key not in free:
                    free[key] = [path for path in paths if path not in taken]
                options[image] = [
                    (fit(os.path.dirname(p), split), p) for p in (free[key] if search.head else paths)
                ]
            best = max((score for scored in options.values() for score, _ in scored), default=None)
            found = {}
            for image, scored in options.items():
                fitting = [path for score, path in scored if score == best]
                if len(fitting) > 1:
                    some = listed([os.path.relpath(path, root) for path in fitting], 3)
                    raise UsageError(
                        f"{image!r} in {file} may be {some}: write whole paths, or name the folder with "
                        "--set task.image_folder=FOLDER"
                    )
                if fitting:
                    found[image] = fitting[0]
            claimed.update(found.values())
            yield search, found
        taken |= claimed
