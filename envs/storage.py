"""Where data lives: checked downloads, and caches that appear whole or not at all."""

import os
import shutil
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pooch
import torch
from filelock import FileLock

from .scenes import Scenes, TaskSpec
from .usage.console import notice, progress
from .usage.errors import UsageError

Item = tuple[np.ndarray, list[int], np.ndarray | None]
"""One scene on its way into the cache: pixels `(height, width, channels)`, symbols, and boxes."""


def data_folder() -> Path:
    return Path(os.environ.get("GLIMPSEGYM_DATA") or pooch.os_cache("glimpsegym")).expanduser()


def download(address: str, checksums: Mapping[str, str], folder: Path) -> list[Path]:
    """The files in `folder`, fetched from `address` unless they are there with the right md5."""
    pooch.get_logger().setLevel("ERROR")
    for name, md5 in checksums.items():
        if not (folder / name).exists():
            notice(f"Downloading {address}{name}...")
        try:
            pooch.retrieve(address + name, f"md5:{md5}", fname=name, path=folder)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
            raise UsageError(
                f"could not download {name} ({cause}).\n"
                f"Put {', '.join(checksums)} from {address} in {folder}, and try again."
            ) from None
    return [folder / name for name in checksums]


def build_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder`, filled first if it is missing. Of several processes, one fills it and the rest wait."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                partial = Path(f"{folder}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    return folder


def unpack(archive: Path, into: Path) -> None:
    """Extracts a zip or tar archive. No member can land outside `into`."""
    notice(f"Unpacking {archive.name}...")
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as files:
            files.extractall(into)
        return
    try:
        with tarfile.open(archive) as files:
            files.extractall(into, filter="data")
    except tarfile.TarError as error:
        raise UsageError(f"{archive} cannot be unpacked ({error}): delete it and try again") from None


def cached_scenes(name: str, spec: TaskSpec, make: Callable[[], tuple[int, Iterable[Item]]]) -> Scenes:
    """Memory-mapped scenes. `make` gives their count and the scenes, and is called on first use only."""

    def fill(folder: Path) -> None:
        count, items = make()
        write_scenes(folder, spec, progress(items, count, f"Preparing {name}, once"))

    return read_scenes(build_once(data_folder() / "cache" / name, fill), spec)


def write_scenes(folder: Path, spec: TaskSpec, items: Iterable[Item]) -> None:
    labels, all_boxes = [], []
    with (folder / "images.bin").open("wb") as file, ThreadPoolExecutor(1) as writer:
        items, written = iter(items), writer.submit(file.write, b"")
        while chunk := list(islice(items, 128)):  # one chunk is written while the next is made
            written.result()
            written = writer.submit(
                file.write, b"".join(item[0].transpose(2, 0, 1).tobytes() for item in chunk)
            )
            for _, symbols, boxes in chunk:
                labels.append(symbols + [spec.end] * (spec.slots - len(symbols)))
                if boxes is not None:
                    all_boxes.append(np.zeros((spec.slots, 4), np.float32))
                    all_boxes[-1][: len(boxes)] = boxes
        written.result()
    np.save(folder / "labels.npy", np.array(labels, np.int64))
    if spec.boxes:
        np.save(folder / "boxes.npy", np.stack(all_boxes))


def read_scenes(folder: Path, spec: TaskSpec) -> Scenes:
    try:
        labels = torch.from_numpy(np.load(folder / "labels.npy"))
        boxes = torch.from_numpy(np.load(folder / "boxes.npy")) if spec.boxes else None
        return Scenes(map_images(folder / "images.bin", len(labels), spec), labels, boxes)
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(f"the cache {folder} is damaged ({error}): delete it and try again") from None


def map_images(file: Path, count: int, spec: TaskSpec) -> torch.Tensor:
    pixels = np.memmap(file, np.uint8, "r", shape=(count, spec.channels, spec.height, spec.width))
    # Read-only, since the system refuses a writable map that is larger than its memory.
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(pixels)
