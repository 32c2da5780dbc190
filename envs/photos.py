"""Large photos in the cache: one file of pyramids, which is mapped and never read whole."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..attention import Photos
from ..attention.pyramid import Pyramid, fill_record, record_bytes
from .scenes import TaskSpec
from .usage.errors import UsageError, writing

_FILE = "pyramids.bin"


def photo_bytes(spec: TaskSpec) -> int:
    """The room that one photo takes in the cache: about a third more than its pixels."""
    return record_bytes(spec.channels, spec.height, spec.width)


def write_photos(folder: Path, spec: TaskSpec, photos: Iterable[np.ndarray]) -> None:
    """`photos` are uint8 `(height, width, channels)`, of the spec's size."""
    record = np.empty(photo_bytes(spec), np.uint8)
    with writing(folder), (folder / _FILE).open("wb") as file:
        for photo in photos:
            if photo.shape != (spec.height, spec.width, spec.channels):
                raise ValueError(f"a photo of shape {photo.shape} does not have the task's size")
            fill_record(record, photo)
            file.write(record.data)


def read_photos(folder: Path, spec: TaskSpec, count: int) -> Photos:
    try:
        records = np.memmap(folder / _FILE, np.uint8, "r", shape=(count, photo_bytes(spec)))
    except (OSError, ValueError) as error:
        raise UsageError(f"the cache {folder} is damaged ({error}): delete it and try again") from None
    return Photos.stored(Pyramid(np.asarray(records), spec.channels, spec.height, spec.width), count)
