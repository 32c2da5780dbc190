"""Road signs: which kind of sign does a photo of GTSDB (Houben et al. 2013) show?

Photos with signs of two kinds are left out. The boxes are those of the label's kind, largest first.
Neighbouring photos may be moments apart, so validation takes whole runs of ten: every seventh.
"""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor

from ..augment import augment
from ..downloads import download, unpack
from ..draws import Draws
from ..photos import read_photos, write_photos
from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import build_once, cached, data_folder
from ..task import Task
from ..usage.console import progress
from ..usage.errors import UsageError

ADDRESS = "https://sid.erda.dk/public/archives/ff17dc924eba88d5d01a807357d6614c/"
SIZES = {"FullIJCNN2013.zip": 1_661_866_983}
_FOLDER = "FullIJCNN2013"
_KINDS = ("prohibitory", "danger", "mandatory", "none")
_CLASSES = ((0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 15, 16), (11, *range(18, 32)), range(33, 41))
_PHOTOS, _FIRST_TEST = 900, 600
_OFFICIAL_SIZE = (1360, 800)
_SIGN, _MOST_SIGNS = (
    40,
    4,
)  # the training boxes' median side at that size, and the most of one kind in a photo


class Photo(NamedTuple):
    file: Path
    split: SplitName
    kind: int
    boxes: list[tuple[int, int, int, int]]


class RoadSigns(Task):
    class Settings(Task.Settings):
        scenes: PositiveInt | None = None
        """The most scenes in each split, for quick trials."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        width, height = _OFFICIAL_SIZE
        if (copy := data_folder() / "gtsdb" / _FOLDER).exists():
            height, width, _ = _decode(list_photos(copy)[0].file).shape
        symbol = round(_SIGN * width / _OFFICIAL_SIZE[0]), round(_SIGN * height / _OFFICIAL_SIZE[1])
        self.spec = TaskSpec(width, height, 3, _KINDS, symbol, boxes=True, objects=_MOST_SIGNS, native=True)

    def load(self, split: SplitName) -> Scenes:
        spec, listed = self.spec, list_photos(_official_files())
        photos = [photo for photo in listed if photo.split == split][: self.settings.scenes]
        name = f"gtsdb-v{self.version}-{spec.width}x{spec.height}-{split}-{len(photos)}"

        def fill(folder: Path) -> None:
            decoded = (_decode(photo.file) for photo in photos)
            write_photos(folder, spec, progress(decoded, len(photos), f"Preparing {name}, once"))

        images = read_photos(cached(name, fill), spec, len(photos))
        boxes = [(photo.boxes + [(0, 0, 0, 0)] * spec.objects)[: spec.objects] for photo in photos]
        return Scenes(images, torch.tensor([[photo.kind] for photo in photos]), torch.tensor(boxes).float())  # type: ignore

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        scenes = items.take(rows)
        return augment(scenes, draws, shift=0.02, flip=True, zoom=0.1) if training else scenes

    def describe(self) -> list[str]:
        size = self.spec.width, self.spec.height
        return [] if size == _OFFICIAL_SIZE else [f"These photos are a resized copy, at {size[0]}x{size[1]}."]


def _official_files() -> Path:
    home = data_folder() / "gtsdb"

    def fill(folder: Path) -> None:
        unpack(download(ADDRESS, SIZES, home)[0], folder)

    return (home if (home / _FOLDER).exists() else build_once(home / "unpacked", fill)) / _FOLDER


def list_photos(folder: Path) -> list[Photo]:
    """Every photo with signs of one kind or none, as the official PPM or as a JPEG."""
    kinds = {sign: kind for kind, signs in enumerate(_CLASSES) for sign in signs}
    signs: list[dict[int, list]] = [{} for _ in range(_PHOTOS)]
    try:
        with (folder / "gt.txt").open(newline="", encoding="utf-8") as file:
            for name, *numbers in filter(None, csv.reader(file, delimiter=";")):
                left, top, right, bottom, sign = map(int, numbers)  # the last column and row are inside
                if sign in kinds:
                    box = left, top, right - left + 1, bottom - top + 1
                    signs[int(Path(name).stem)].setdefault(kinds[sign], []).append(box)
    except (OSError, ValueError, IndexError) as error:
        raise _damaged(folder / "gt.txt", error) from None
    suffix = ".ppm" if (folder / "00000.ppm").exists() else ".jpg"
    photos = []
    for number, found in enumerate(signs):
        if len(found) <= 1:
            kind, boxes = next(iter(found.items()), (_KINDS.index("none"), []))
            boxes.sort(key=lambda box: -box[2] * box[3])
            photos.append(Photo(folder / f"{number:05}{suffix}", _split(number), kind, boxes))
    return photos


def _split(number: int) -> SplitName:
    if number >= _FIRST_TEST:
        return "test"
    return "val" if number // 10 % 7 == 5 else "train"


def _decode(file: Path) -> np.ndarray:
    try:
        with Image.open(file) as image:
            return np.asarray(image.convert("RGB"))
    except (OSError, ValueError) as error:
        raise _damaged(file, error) from None


def _damaged(file: Path, error: Exception) -> UsageError:
    return UsageError(
        f"{file} cannot be read ({type(error).__name__}): delete {file.parents[1]} and try again"
    )
