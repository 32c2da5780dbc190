"""Cluttered GTSRB (Edel and Lausch 2016): a 15×15 traffic sign (Stallkamp et al. 2011) in clutter.

Each physical sign was photographed about 30 times, so validation takes whole signs: every tenth.
"""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..downloads import download, unpack
from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import build_once, cached_scenes, data_folder
from ..usage.errors import UsageError
from .clutter import ClutteredTask

ADDRESS = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
CHECKSUMS = {
    "GTSRB_Final_Training_Images.zip": "f33fd80ac59bff73c82d25ab499e03a3",
    "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
    "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
}
_SIDE = 15
_CLASSES = tuple(map(str, range(43)))
_SIGN = TaskSpec(_SIDE, _SIDE, 3, _CLASSES, (_SIDE, _SIDE))


def _tuned(size: int) -> dict[str, dict[str, Any]]:
    """A sign has so few pixels that each counts, and many signs are very dark. A random window seldom holds
    one, so a prior for places that are not black starts the looking."""
    muon = {"train.optimiser": "muon", "train.rate": 5e-3, "train.batch_size": 16}
    finer = {"agent.reader": (24, 48, 96), "agent.pools": (2, 2)}
    one_look = {"agent.glimpses": 1, "agent.window": 12, "agent.patch": 12, "agent.cell": 3}
    filters = min(48, round(3.6 * size / _SIDE))  # any fewer, and clutter misleads `draw`
    return {
        "soft ram cram dram draw cnn ctc crop scout": {"agent.tone": "local"},
        "ram cram dram scout": {"agent.salience": 25, "agent.policy_after": 0.15},
        "cram dram scout": one_look
        | {"agent.reader": (32, 64, 96), "agent.pools": (1, 2, 2), "train.weight_decay": 0.15},
        "cram": {"agent.size_after": 0.5, "agent.size_spread": 0.15, "agent.size_cue": False},
        "ram": finer | {"agent.window": 0.93 * _SIDE},
        "draw": muon
        | {
            "agent.glimpses": 2,
            "agent.window": 12,
            "agent.patch": filters,
            "agent.salience": 100,
            "agent.reader": (24, 48, 96),
        },
        "cnn": muon | {"agent.widths": (24, 48, 96), "agent.pools": (2, 2)},
    }


class ClutteredGtsrb(ClutteredTask):
    def __init__(self, settings: ClutteredTask.Settings) -> None:
        super().__init__(settings)
        self.spec = TaskSpec(
            settings.size, settings.size, 3, _CLASSES, _SIGN.symbol, boxes=True, blank=True, recipe="object"
        )
        self.tuned = _tuned(settings.size)

    def load(self, split: SplitName) -> Scenes:
        def make() -> tuple:
            signs = list_signs(_official_files(), split)
            return len(signs), ((read_sign(file), [label], None) for file, label in signs)

        return cached_scenes(f"gtsrb-v{self.version}-{split}", _SIGN, make)


def _official_files() -> Path:
    home = data_folder() / "gtsrb"

    def fill(folder: Path) -> None:
        for archive in download(ADDRESS, CHECKSUMS, home):
            unpack(archive, folder)

    return home if (home / "GTSRB").exists() else build_once(home / "unpacked", fill)


def list_signs(root: Path, split: SplitName) -> list[tuple[Path, int]]:
    """The image and class of every sign in a split."""
    if split == "test":
        table = next(root.rglob("GT-final_test.csv"), None)
        if table is None:
            raise UsageError(f"GT-final_test.csv is missing: unpack GTSRB_Final_Test_GT.zip into {root}")
        return read_table(table, root / "GTSRB/Final_Test/Images")
    tables = sorted(root.glob("GTSRB/Final_Training/Images/*/GT-*.csv"))
    if not tables:
        raise UsageError(f"no training signs in {root}: unpack GTSRB_Final_Training_Images.zip there")
    signs = [sign for table in tables for sign in read_table(table, table.parent)]
    tracks = [(label, file.name.partition("_")[0]) for file, label in signs]
    held_out = set(sorted(set(tracks))[9::10])
    return [
        sign for sign, track in zip(signs, tracks, strict=True) if (track in held_out) == (split == "val")
    ]


def read_table(table: Path, images: Path) -> list[tuple[Path, int]]:
    with table.open(newline="", encoding="utf-8") as file:
        return [
            (images / row["Filename"], int(row["ClassId"])) for row in csv.DictReader(file, delimiter=";")
        ]


def read_sign(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        return np.asarray(image.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
