"""MNIST (LeCun, Cortes and Burges) and the tasks made from it.

The last 5,000 training digits are the validation split. A digit's box is its whole square.
"""

import gzip
import string
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ..downloads import download
from ..draws import Draws
from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import cached, data_folder
from ..task import Task
from .clutter import ClutteredTask, Side

ADDRESS = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
_VALIDATION = 5000
_SMALLEST, _LARGEST = 14, 84


def load_digits(split: SplitName) -> Scenes:
    digits = _read(data_folder() / "mnist", test=split == "test")
    parts = {"train": slice(-_VALIDATION), "val": slice(-_VALIDATION, None), "test": slice(None)}
    return digits.take(parts[split])


@cache
def _read(folder: Path, test: bool) -> Scenes:
    def fill(into: Path) -> None:
        files = download(ADDRESS, CHECKSUMS, folder)
        for name, file in zip(("images", "labels"), files[2:] if test else files[:2], strict=True):
            (into / name).write_bytes(gzip.decompress(file.read_bytes()))

    unpacked = cached(f"mnist-{'test' if test else 'train'}-digits", fill)
    return Scenes(
        torch.from_numpy(np.fromfile(unpacked / "images", np.uint8, offset=16)).view(-1, 1, 28, 28),
        torch.from_numpy(np.fromfile(unpacked / "labels", np.uint8, offset=8)).long()[:, None],
    )


def _spec(size: int, symbol: float = 28) -> TaskSpec:
    return TaskSpec(
        size, size, 1, tuple(string.digits), (symbol, symbol), boxes=True, blank=True, recipe="object"
    )


def _tuned(spec: TaskSpec) -> dict[str, dict[str, Any]]:
    """A digit on black is soon found, so the time goes to reading it. On a canvas over five digits wide, a
    prior for places that are not black must start the search."""
    window = min(0.93 * spec.symbol[0], 0.7 * spec.width)
    tuned: dict[str, dict[str, Any]] = {
        "ram cram scout": {"agent.window": window, "train.batch_size": 64, "train.weight_decay": 0.15},
        "ram cram": {"agent.patch": 20, "agent.reader": (16, 32, 96), "agent.pools": (2, 2, 2)},
        "ram": {"agent.hidden": 64},
    }
    sparse = {
        "ram cram dram scout draw": {"agent.salience": 25},
        "ram cram dram scout": {"agent.policy_after": 0.15},
        "cram": {"agent.size_after": 0.5, "agent.size_spread": 0.15, "agent.size_cue": False},
    }
    return tuned | sparse if spec.width > 5 * spec.symbol[0] else tuned


class Mnist(Task):
    spec = _spec(28)
    tuned = _tuned(spec) | {"cnn": {"agent.strides": (1,), "agent.pools": (2, 2, 2)}}

    def load(self, split: SplitName) -> Scenes:
        images, labels, _ = load_digits(split)
        return Scenes(images, labels, torch.tensor([0.0, 0, 28, 28]).repeat(len(labels), 1, 1))


class ClutteredMnist(ClutteredTask):
    def __init__(self, settings: ClutteredTask.Settings) -> None:
        super().__init__(settings)
        self.spec = _spec(settings.size)
        self.tuned = _tuned(self.spec)

    def load(self, split: SplitName) -> Scenes:
        return load_digits(split)


class ClutteredMnist60(ClutteredMnist):
    class Settings(ClutteredTask.Settings):
        size: Side = 60
        """The image's side in pixels. Any clutter grows with the area."""

    pieces_per_pixel = 4 / 60**2


class TranslatedMnist(ClutteredMnist60):
    pieces_per_pixel = 0.0


class ScaledMnist(ClutteredMnist):
    """The digit's side is log-uniform from 14 to 84 pixels; the clutter keeps its size."""

    class Settings(ClutteredTask.Settings):
        size: Side = Field(100, ge=_LARGEST)
        """The image's side in pixels. The clutter grows with the area."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.spec = _spec(settings.size, round((_SMALLEST * _LARGEST) ** 0.5))
        self.tuned = _tuned(self.spec)

    def objects(self, sprites: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        sides, resizers = _resizers(sprites.device)
        side = sides[draws.integers(len(sides))]
        resize = resizers[side - _SMALLEST]  # (batch, 1, 84, 28)
        return ((resize @ sprites.float() @ resize.mT) / 2**14).clamp_(max=255).byte(), side


@cache
def _resizers(device: torch.device) -> tuple[Tensor, Tensor]:
    """1,024 log-uniform sides, and a triangle filter for each side. Its weights are whole 128ths, so
    float32 products are exact, and the same on every machine."""
    sides = np.geomspace(_SMALLEST, _LARGEST, 1024).round().astype(np.int64)
    resizers = np.zeros((_LARGEST - _SMALLEST + 1, _LARGEST, 28), np.float32)
    for side in range(_SMALLEST, _LARGEST + 1):
        distance = (np.arange(side)[:, None] + 0.5) * 28 / side - (np.arange(28) + 0.5)
        weights = (1 - np.abs(distance) / max(1, 28 / side)).clip(0)
        resizers[side - _SMALLEST, :side] = (128 * weights / weights.sum(1, keepdims=True)).round()
    return torch.from_numpy(sides).to(device), torch.from_numpy(resizers).to(device)
