"""Street View House Numbers (Netzer et al. 2011), format 1, cropped as in Baeenh (2020, section 5.1.2).

The box round the whole number is grown by 30% and resized to a square. Every tenth training
image validates. Digits keep their official order; the one number with six digits is left out.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import digits
from typing import Annotated, Any

import h5py
import numpy as np
from PIL import Image
from pydantic import Field
from torch import Tensor

from ..augment import augment
from ..downloads import download, unpack
from ..draws import Draws
from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import Item, build_once, cached_scenes, data_folder
from ..task import Task
from .tuning import evenly_set

ADDRESS = "http://ufldl.stanford.edu/housenumbers/"
CHECKSUMS = {
    "train": "a649f4cb15c35520e8a8c342d4c0005a",
    "test": "790d9c8d42f1fcbd219b59956c853a81",
    "extra": "606f41243d71ca4d5fe66dbaf1f02bee",
}
_LONGEST = 5


class Svhn(Task):
    class Settings(Task.Settings):
        size: Annotated[int, Field(ge=16, le=256)] = 64
        """The crop's side: 64 in the thesis, 32 in CRAM's paper."""
        extra: bool = False
        """Also train on the 202,353 images of the extra set."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        side = settings.size
        self.spec = TaskSpec(side, side, 3, tuple(digits), (side / 3, side * 0.7), _LONGEST, side / 3, True)
        # The crop is so tight that a lone digit is far wider than a typical one.
        self.tuned = evenly_set(self.spec) | {
            "soft cnn ctc": {"agent.strides": (2,) * max(1, round(math.log2(side / 12.6)))},
            "draw": {"agent.glimpses": 1, "agent.window": (1.9 * side / 3, side), "train.batch_size": 16},
        }
        self.tuned["ram cram dram"] |= {"agent.patch": 20}
        self.tuned["soft"] |= {"agent.span": (1.6, 1.35), "train.weight_decay": 0.12}

    def load(self, split: SplitName) -> Scenes:
        extra = split == "train" and self.settings.extra

        def make() -> tuple[int, Iterator[Item]]:
            chosen = []
            for name in ["test"] if split == "test" else ["train", "extra"] if extra else ["train"]:
                folder = _official_files(name)
                rows = range(count_entries(folder))
                if name == "train":
                    rows = [row for row in rows if (row % 10 == 9) == (split == "val")]
                chosen.append((folder, rows))
            items = (item for folder, rows in chosen for item in read_numbers(folder, rows, self.spec.width))
            return sum(len(rows) for _, rows in chosen), items

        return cached_scenes(
            f"svhn-v{self.version}-{self.spec.width}-{split}{'-extra' * extra}", self.spec, make
        )

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        scenes = items.take(rows)
        return augment(scenes, draws, shift=0.03, stretch=0.05, invert=True) if training else scenes


def _official_files(name: str) -> Path:
    home = data_folder() / "svhn"

    def fill(folder: Path) -> None:
        unpack(download(ADDRESS, {f"{name}.tar.gz": CHECKSUMS[name]}, home)[0], folder)

    return home / name if (home / name).exists() else build_once(home / f"unpacked-{name}", fill) / name


def count_entries(folder: Path) -> int:
    with h5py.File(folder / "digitStruct.mat") as file:
        return len(file["digitStruct/name"])  # type: ignore


def read_entries(folder: Path, rows: Sequence[int]) -> Iterator[tuple[str, list[int], np.ndarray]]:
    """Each row's file name, digits and boxes, through h5py's low-level calls, which are far faster here."""
    with h5py.File(folder / "digitStruct.mat") as file:
        names, entries = (np.asarray(file[f"digitStruct/{part}"])[:, 0] for part in ("name", "bbox"))

        def values(dataset: Any) -> list[float]:
            # One digit stores its numbers inline; several store a reference to each.
            linked = dataset.get_type().get_class() == h5py.h5t.REFERENCE
            data = np.empty(dataset.shape, h5py.ref_dtype if linked else np.float64)
            dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, data)
            items = data.ravel().tolist()
            return [values(h5py.h5r.dereference(item, file.id))[0] for item in items] if linked else items

        for row in rows:
            name = "".join(chr(int(code)) for code in values(h5py.h5r.dereference(names[row], file.id)))
            entry = h5py.h5r.dereference(entries[row], file.id)
            fields = (b"label", b"left", b"top", b"width", b"height")
            labels, *box = (values(h5py.h5d.open(entry, field)) for field in fields)
            yield name, [int(label) % 10 for label in labels], np.array(box).T  # label 10 is the digit 0


def read_numbers(folder: Path, rows: Sequence[int], side: int) -> Iterator[Item]:
    for name, symbols, boxes in read_entries(folder, rows):
        if len(symbols) <= _LONGEST:
            with Image.open(folder / name) as image:
                pixels, boxes = crop_number(image.convert("RGB"), boxes, side)
            yield pixels, symbols, boxes


def crop_number(image: Image.Image, boxes: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The grown crop, cut off at the image's edges, and the boxes within it."""
    low, high = boxes[:, :2].clip(0, image.size), (boxes[:, :2] + boxes[:, 2:]).clip(0, image.size)
    margin = 0.15 * (high.max(0) - low.min(0))
    start, stop = (low.min(0) - margin).clip(0), np.minimum(high.max(0) + margin, image.size)
    pixels = image.resize((side, side), Image.Resampling.BILINEAR, (start[0], start[1], stop[0], stop[1]))
    return np.asarray(pixels), np.hstack([low - start, high - low]) * np.tile(side / (stop - start), 2)
