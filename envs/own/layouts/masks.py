"""Leaves out the segmentation masks that many sets keep beside their photos."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from ..examples import LabelSettings
from ..images import READ_ERRORS

File = TypeVar("File", str, Path)
_WORD = r"(masks?|seg|segs|segmentations?|gt|ground.?truths?|labels?|anno|annotations?|trimaps?|mattes?)"
_IN_NAME = re.compile(rf"(?i)[-_. ]{_WORD}([-_ ]?\d+)?$|^{_WORD}[-_ ]|mask$")
_IN_FOLDER = re.compile(rf"(?i)(?<![a-z]){_WORD}(?![a-z])|segmentation|masks$")
_PHOTO = re.compile(r"(?i)[-_. ](image|img|sat|rgb)$|^(image|img|rgb)[-_ ]")
_SAMPLE = 9
_JPEG_NOISE = 8  # grey levels


def without_masks(images: list[File], root: Path, settings: LabelSettings) -> tuple[list[File], list[str]]:
    """The other images, and a note. A mask is named after another image, and is mostly of flat colours."""
    if settings.masks == "keep":
        return images, []
    kinds = _suspects([str(image) for image in images], root)
    masks = {mask for pairs in kinds if _are_masks(pairs) for mask, _ in pairs}
    if not masks:
        return images, []
    such = os.path.relpath(min(masks), root)
    note = f"{len(masks):,} masks, such as {such}, are left out. To read them, --set task.masks=keep."
    return [image for image in images if str(image) not in masks], [note]


def _suspects(images: Sequence[str], root: Path) -> list[list[tuple[str, str]]]:
    """Images that may be masks, each with its photo, in a list for each folder and way of naming them."""
    parts = [(image, *image.rpartition(os.sep)[::2]) for image in images]
    parts = [(image, home, name.rpartition(".")[0]) for image, home, name in parts]
    sizes = Counter(home for _, home, _ in parts)
    apart = {home for home in sizes if _IN_FOLDER.search(os.path.relpath(home, root))}
    marked = {image for image, _, stem in parts if _IN_NAME.search(stem)}
    if not apart and not marked and len({part[1:] for part in parts}) == len(parts):
        return []
    beside: dict[tuple[str, str], str] = {}
    anywhere: dict[str, str] = {}
    kinds: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for image, home, stem in parts:
        if image in marked:
            continue
        photo = _PHOTO.sub("", stem)
        if home not in apart:
            anywhere.setdefault(photo, image)
        if (twin := beside.setdefault((home, photo), image)) != image:  # 1.jpg and 1.png
            for pair in ((image, twin), (twin, image)):
                kinds.setdefault((home, os.path.splitext(pair[0])[1]), []).append(pair)
    for image, home, stem in parts:
        name = _PHOTO.sub("", _IN_NAME.sub("", stem))
        photo = beside.get((home, name)) if image in marked else None
        if photo := photo or ((home in apart or image in marked) and anywhere.get(name)):
            kinds.setdefault((home, ""), []).append((image, photo))
    return list(kinds.values())


def _are_masks(pairs: Sequence[tuple[str, str]]) -> bool:
    some = pairs[:: len(pairs) // _SAMPLE + 1]
    return sum(_is_mask(*pair) for pair in some) > len(some) / 2


def _is_mask(file: str, photo_file: str) -> bool:
    try:
        mask, photo = _grey(file), _grey(photo_file)
    except READ_ERRORS:
        return False
    if Path(file).stem != Path(photo_file).stem:
        return _is_flat(mask)
    # A class of drawings may be called `mask`, and a drawing may come as both PNG and JPEG.
    return _is_flat(mask) and not _is_flat(photo) and abs(mask - photo).mean() > _JPEG_NOISE


def _grey(file: str) -> np.ndarray:
    with Image.open(file) as image:
        return np.asarray(image.resize((64, 64), Image.Resampling.NEAREST).convert("L"), int)


def _is_flat(grey: np.ndarray) -> bool:
    """Whether nearly all of it has one of a few values, or, as in a JPEG, is nearly black or white."""
    commonest = np.sort(np.bincount(grey.ravel()))[-12:].sum() / grey.size
    return bool(commonest > 0.97 or (abs(grey - 127.5) > 112).mean() > 0.95)
