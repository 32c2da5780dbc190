"""Decodes the user's images once, into a cache that is keyed by their content."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from ..scenes import TaskSpec
from ..storage import build_once, data_folder
from ..usage.console import progress
from ..usage.errors import UsageError
from .examples import MAX_SIDE, OwnSettings
from .images import READ_ERRORS, prepare, reason, upright

T = TypeVar("T")
_WORKING_PIXELS = 160 * 160
_SAMPLE, _CHUNK, _NAMED = 101, 32, 50


class Decoded(NamedTuple):
    folder: Path
    """Holds `images.bin`."""
    shape: tuple[int, int, int]
    """Width, height and channels."""
    sizes: np.ndarray
    """`(images, 2)`: each image's own width and height."""
    hashes: np.ndarray
    """`(images,)` uint64, of the full-size pixels: equal for one picture in two formats."""


def decode(sources: Sequence[Any], settings: OwnSettings) -> Decoded:
    """`sources` are paths, or functions that return an image. All that cannot be read are named together."""
    digest = hashlib.sha256(repr((settings.size, settings.channels)).encode())
    for content in _each(_content_hash, sources):
        digest.update(content if isinstance(content, bytes) else b"unreadable")
    folder = build_once(
        data_folder() / "cache" / f"own-v0-{digest.hexdigest()[:20]}", lambda f: _fill(f, sources, settings)
    )
    with np.load(folder / "facts.npz") as facts:
        return Decoded(folder, tuple(facts["shape"].tolist()), facts["sizes"], facts["hashes"])


def _open(source: Any) -> Image.Image:
    return upright(source() if callable(source) else source)


def _content_hash(source: Any) -> bytes:
    if callable(source):
        return _pixel_hash(_open(source))
    with open(source, "rb") as file:
        return hashlib.sha256(file.read()).digest()


def _pixel_hash(image: Image.Image) -> bytes:
    return hashlib.sha256(repr(image.size).encode() + image.convert("RGB").tobytes()).digest()


def _each(work: Callable[[Any], T], sources: Sequence[Any]) -> Iterator[T | Exception]:
    """`work` on each source, or its error, in order. Only a few chunks of results are held at once."""

    def attempt(source: Any) -> T | Exception:
        try:
            return work(source)
        except READ_ERRORS as error:
            return error

    # A Dataset may not be thread-safe.
    workers = min(8, os.cpu_count() or 1) if isinstance(sources[0], Path) else 1
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(sources), _CHUNK * workers):
            chunks = (sources[at : at + _CHUNK] for at in range(start, start + _CHUNK * workers, _CHUNK))
            yield from chain.from_iterable(pool.map(lambda chunk: list(map(attempt, chunk)), chunks))


def _usual_size(sources: Sequence[Any]) -> tuple[int, int]:
    some = sources[:: max(1, len(sources) // _SAMPLE)]
    sizes = [size for size in _each(lambda source: _open(source).size, some) if isinstance(size, tuple)]
    size = np.median(sizes or [(8, 8)], 0)
    width, height = (size * min(1, (_WORKING_PIXELS / size.prod()) ** 0.5)).round().clip(8, MAX_SIDE)
    return int(width), int(height)


def _fill(folder: Path, sources: Sequence[Any], settings: OwnSettings) -> None:
    width, height = settings.size or _usual_size(sources)
    spec = TaskSpec(width, height, settings.channels or 3, (), (1, 1))

    def work(source: Any) -> tuple[np.ndarray, tuple[int, int], bytes]:
        image = _open(source)
        return prepare(image, spec).transpose(2, 0, 1).copy(), image.size, _pixel_hash(image)[:8]

    sizes, hashes, failures, grey = [], bytearray(), [], settings.channels is None
    with (folder / "images.bin").open("wb") as file:
        for row, result in enumerate(
            progress(_each(work, sources), len(sources), f"Decoding {len(sources):,} images, once")
        ):
            if isinstance(result, Exception):
                name = sources[row] if isinstance(sources[row], Path) else f"item {row}"
                failures.append(f"  {name}: {reason(result)}")
            elif not failures:
                file.write(result[0].data)
                sizes.append(result[1])
                hashes += result[2]
                grey = grey and bool((result[0] == result[0][0]).all())
    if failures:
        more = [f"  and {len(failures) - _NAMED:,} more"] * (len(failures) > _NAMED)
        first = f"{len(failures):,} of the images cannot be read; mend or remove them:"
        raise UsageError("\n".join([first, *failures[:_NAMED], *more]))
    if grey:
        _keep_first_channel(folder / "images.bin", width * height)
    shape = (width, height, 1 if grey else spec.channels)
    np.savez(folder / "facts.npz", shape=shape, sizes=sizes, hashes=np.frombuffer(hashes, "<u8"))


def _keep_first_channel(file: Path, plane: int) -> None:
    with file.open("rb") as colour, file.with_suffix(".grey").open("wb") as grey:
        while image := colour.read(3 * plane):
            grey.write(image[:plane])
    file.with_suffix(".grey").replace(file)
