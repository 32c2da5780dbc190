"""Where data lives, and caches that appear whole or not at all."""

import os
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pooch
import torch
from filelock import BaseFileLock, FileLock, Timeout

from .checksums import intact, seal
from .quiet import quietly
from .scenes import Scenes, TaskSpec
from .usage.console import notice, progress
from .usage.errors import UsageError, writing

Item = tuple[np.ndarray, list[int], np.ndarray | None]
"""One scene on its way into the cache: pixels `(height, width, channels)`, symbols, and boxes."""


def data_folder() -> Path:
    return Path(os.environ.get("GLIMPSEGYM_DATA") or pooch.os_cache("glimpsegym")).expanduser()


def cache_folder() -> Path:
    return data_folder() / "cache"


def build_once(
    folder: Path, fill: Callable[[Path], None], ready: Callable[[Path], bool] = Path.exists
) -> Path:
    """`folder`, filled first unless it is `ready`. Of several processes, one fills it and the rest wait."""
    if ready(folder):
        return folder
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not ready(folder):
                if folder.exists():
                    notice(f"The cache {folder} is damaged or out of date, and is made again.")
                    shutil.rmtree(folder)
                partial = Path(f"{folder}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    return folder


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """That folder of the cache. It is filled on first use, and again if a file is lost, cut or changed."""

    def fill_and_seal(folder: Path) -> None:
        fill(folder)
        seal(folder)

    return build_once(cache_folder() / name, fill_and_seal, intact)


class Lease:
    """Keeps a folder of the cache from `remove_superseded` while this object and its process live."""

    def __init__(self, name: str) -> None:
        self.name, folder = name, cache_folder() / name
        with suppress(OSError), _tidying():  # nothing is removed from a read-only cache
            folder.mkdir(exist_ok=True)
            lock = FileLock(folder / f"{uuid.uuid4().hex}.lease", thread_local=False)
            lock.acquire()
            weakref.finalize(self, _end_lease, lock, os.getpid())

    def __reduce__(self) -> tuple[type["Lease"], tuple[str]]:
        return Lease, (self.name,)


def _end_lease(lock: BaseFileLock, holder: int) -> None:
    if os.getpid() == holder:  # and not a fork of it
        with suppress(OSError):
            lock.release()
            os.unlink(lock.lock_file)


def remove_superseded(prefix: str) -> None:
    """Removes the cache's folders that start with `prefix`, but for those that someone has a `Lease` on."""
    with suppress(OSError), _tidying():
        for folder in cache_folder().glob(f"{prefix}*"):
            with suppress(Timeout):
                for lease in folder.glob("*.lease"):
                    with FileLock(lease, timeout=0):
                        pass
                shutil.rmtree(folder, ignore_errors=True)


def _tidying() -> BaseFileLock:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return FileLock(cache_folder() / "tidying.lock")


def cached_scenes(name: str, spec: TaskSpec, make: Callable[[], tuple[int, Iterable[Item]]]) -> Scenes:
    """Memory-mapped scenes. `make` gives their count and the scenes, and is called on first use only."""

    def fill(folder: Path) -> None:
        count, items = make()
        write_scenes(folder, spec, progress(items, count, f"Preparing {name}, once"))

    return read_scenes(cached(name, fill), spec)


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
    labels = torch.from_numpy(np.load(folder / "labels.npy"))
    boxes = torch.from_numpy(np.load(folder / "boxes.npy")) if spec.boxes else None
    return Scenes(map_images(folder / "images.bin", len(labels), spec), labels, boxes)


def map_images(file: Path, count: int, spec: TaskSpec) -> torch.Tensor:
    try:
        # Read-only, since the system refuses a writable map that is larger than its memory.
        pixels = np.memmap(file, np.uint8, "r", shape=(count, spec.channels, spec.height, spec.width))
    except (FileNotFoundError, ValueError):
        raise UsageError(f"{file} was cut or removed while in use: try again, and it is made anew") from None
    with quietly():
        return torch.from_numpy(pixels)
