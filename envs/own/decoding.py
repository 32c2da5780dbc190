"""Decodes the user's images once, into a cache that is keyed by their content."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from ..photos import write_photos
from ..quiet import quietly
from ..scenes import TaskSpec
from ..storage import Lease, cache_folder, cached, remove_superseded
from ..usage.console import progress
from ..usage.errors import UsageError
from . import depth
from .copies import Signatures, thumbnail
from .images import READ_ERRORS, Header, Picture, header, reason, tallied, upright
from .preparing import Preparation

T = TypeVar("T")
_CHUNK, _CHUNK_PIXELS, _NAMED = 32, 4_000_000, 50
_TINY_FILE = 4096  # bytes
_NO_EXTREMES = (np.nan,) * 4
_DECODER = "2"  # raise it when a file's pixels come out differently, so that no cache outlives that


class Decoded(NamedTuple):
    name: str
    """Of the cache that holds the pixels."""
    channels: int
    sizes: np.ndarray
    """`(images, 2)`: each image's own width and height."""
    hashes: np.ndarray
    """`(images,)` uint64, of the full-size pixels: equal for one picture in two formats."""
    extremes: np.ndarray
    """`(images, 4)`: the `depth.extremes` of deep images, and NaN for the others."""
    notes: list[str]
    """Lines for the user on what the files hold and the scenes do not, such as further pages."""

    def signatures(self, label_hashes: np.ndarray) -> Signatures:
        thumbnails = np.fromfile(cache_folder() / self.name / "thumbnails.bin", np.uint8)
        rows = thumbnails.reshape(len(self.hashes), -1)
        return Signatures(self.hashes.view(np.int64), label_hashes, self.sizes.astype(np.int64), rows)


class Files:
    """Images, as paths or as functions that return them, and the part of the cache that is theirs.

    That part stays while `lease` lives. Those of what `name` held before go.
    """

    def __init__(self, name: str, sources: Sequence[Any], preparation: Preparation) -> None:
        def content_hash(source: Any) -> bytes:
            if callable(source):
                return _identify(preparation.open(source()), preparation).hash
            with open(source, "rb", buffering=0) as file:
                return hashlib.sha256(file.read()).digest()

        with quietly():
            hashes = _each(content_hash, sources)
            self.contents = b"".join(h if isinstance(h, bytes) else b"unreadable" for h in hashes)
        prefix = f"own-{short_hash(name)}-"
        self.sources, self.home = sources, prefix + short_hash(_DECODER, self.contents)
        self.lease = Lease(self.home)
        remove_superseded(prefix)

    def decode(self, frame: TaskSpec, preparation: Preparation, channels: int | None) -> Decoded:
        """Without `channels`, grey if every image is. All that cannot be read are named together."""
        shape = (frame.width, frame.height, channels, frame.direction, frame.native)
        name = f"{self.home}/pixels-{short_hash(repr(shape), preparation.model_dump_json())}"
        with quietly():
            folder = cached(name, lambda folder: _fill(folder, self.sources, frame, preparation, channels))
        noted = json.loads((folder / "notes.json").read_bytes())
        notes = tallied((note, _name(self.sources, row)) for note, row in noted)
        with np.load(folder / "facts.npz") as facts:
            arrays = facts["sizes"], facts["hashes"], facts["extremes"]
            return Decoded(name, int(facts["channels"]), *arrays, notes)


def short_hash(*parts: str | bytes) -> str:
    content = b"".join(part.encode(errors="replace") if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(content).hexdigest()[:16]


def headers(sources: Sequence[Any]) -> list[Header | None]:
    """None for an image that cannot be read."""
    with quietly():
        found = (_attempt(lambda source: header(_given(source)), source) for source in sources)
        return [each if isinstance(each, Header) else None for each in found]


def extremes_of_deep(sources: Sequence[Any]) -> np.ndarray:
    """`(images, 4)`, for those that are deep and can be read."""
    deep = [source for source, found in zip(sources, headers(sources), strict=True) if found and found.deep]
    with quietly():
        pictures = (_attempt(lambda source: upright(_given(source)), source) for source in deep)
        found = [depth.extremes(each) for each in pictures if isinstance(each, np.ndarray)]
    return np.reshape(found, (-1, 4))


def _name(sources: Sequence[Any], row: int) -> str:
    return str(sources[row]) if isinstance(sources[row], Path) else f"item {row}"


def _given(source: Any) -> Any:
    return source() if callable(source) else source


def _attempt(work: Callable[[Any], T], source: Any) -> T | Exception:
    try:
        return work(source)
    except READ_ERRORS as error:
        return error


def _each(work: Callable[[Any], T], sources: Sequence[Any], size: int = _CHUNK) -> Iterator[T | Exception]:
    """`work` on each source, or its error, in order. Only a few chunks of `size` results are held at once."""
    workers = min(8, os.cpu_count() or 1) if _worth_threads(sources) else 1
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(sources), size * workers):
            chunks = (sources[at : at + size] for at in range(start, start + size * workers, size))
            yield from chain.from_iterable(pool.map(lambda chunk: [_attempt(work, s) for s in chunk], chunks))


def _worth_threads(sources: Sequence[Any]) -> bool:
    """A Dataset may not be thread-safe, and tiny files take mostly Python's time, which threads share."""
    if not isinstance(sources[0], Path):
        return False
    sizes = [_attempt(os.path.getsize, source) for source in sources[:: len(sources) // 16 + 1]]
    return any(isinstance(size, int) and size > _TINY_FILE for size in sizes)


class _Identity(NamedTuple):
    """None of it depends on the training range, which depends on the split, as the split does on this."""

    image: Image.Image
    """In 8 bits."""
    pixels: np.ndarray
    hash: bytes
    extremes: tuple[float, ...]


def _identify(picture: Picture, preparation: Preparation, notes: list[str] | None = None) -> _Identity:
    extremes, salt = _NO_EXTREMES, ""
    if isinstance(picture, np.ndarray) and preparation.levels != "type":
        extremes = depth.extremes(picture)
        low, high = extremes[2:] if extremes[2] < extremes[3] else extremes[:2]
        levels = depth.levels_of_depth(low, high)
        if 0 < high - low < (levels[1] - levels[0]) / 16:
            levels = low, high
        salt = "" if levels in ((0, 1), (0, 255), (0, 65535)) else repr(extremes)
        picture = depth.eight_bits(picture, levels)
    image = preparation.visible(picture, notes)
    digest = hashlib.sha256(f"{image.size!r}{salt}".encode())
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
    digest.update(pixels.data if image.mode == "RGB" else pixels.repeat(3).data)
    return _Identity(image, pixels, digest.digest(), extremes)


def _fill(
    folder: Path, sources: Sequence[Any], frame: TaskSpec, preparation: Preparation, channels: int | None
) -> None:
    if frame.native and not channels:
        channels = 1 if all(found and found.grey for found in headers(sources)) else 3
    mode = {1: "L", 3: "RGB", None: None}[channels]
    sizes, hashes, all_extremes, failures, noted = [], bytearray(), [], [], []

    def work(source: Any) -> tuple[Any, ...]:
        notes: list[str] = []
        picture = preparation.open(_given(source), notes)
        image, pixels, digest, extremes = _identify(picture, preparation, notes)
        small, deep = thumbnail(image), extremes is not _NO_EXTREMES
        if deep or image.size != (frame.width, frame.height) or mode not in (None, image.mode):
            image = preparation.visible(picture) if deep else image
            pixels = preparation.fitted(image, frame, mode or image.mode).pixels
        return pixels, image.size, digest[:8], extremes, small, notes

    def all_pixels() -> Iterator[np.ndarray]:
        chunk = min(_CHUNK, _CHUNK_PIXELS // (frame.width * frame.height) + 1)
        results = progress(
            _each(work, sources, chunk), len(sources), f"Decoding {len(sources):,} images, once"
        )
        with (folder / "thumbnails.bin").open("wb") as thumbnails:
            for row, result in enumerate(results):
                if isinstance(result, Exception):
                    failures.append(f"  {_name(sources, row)}: {reason(result)}")
                elif not failures:
                    pixels, size, digest, extremes, small, notes = result
                    noted.extend((note, row) for note in notes)
                    sizes.append(size)
                    hashes.extend(digest)
                    all_extremes.append(extremes)
                    thumbnails.write(small)
                    yield pixels

    if frame.native:
        write_photos(folder, replace(frame, channels=channels), all_pixels())
    else:
        channels = _write_images(folder / "images.bin", all_pixels(), channels)
    if failures:
        more = [f"  and {len(failures) - _NAMED:,} more"] * (len(failures) > _NAMED)
        first = f"{len(failures):,} of the images cannot be read; mend or remove them:"
        raise UsageError("\n".join([first, *failures[:_NAMED], *more]))
    facts = {"channels": channels, "sizes": sizes, "extremes": all_extremes}
    np.savez(folder / "facts.npz", hashes=np.frombuffer(hashes, "<u8"), **facts)
    (folder / "notes.json").write_text(json.dumps(noted))


def _write_images(path: Path, images: Iterable[np.ndarray], channels: int | None) -> int:
    """Returns the channels written. Unless they are given, that is one until an image has colour."""
    written = channels or 1
    with path.open("w+b") as file:
        for count, pixels in enumerate(images):
            if pixels.shape[2] > written and (pixels != pixels[..., :1]).any():
                written, plane = 3, pixels[..., 0].size
                for row in reversed(range(count)):
                    file.seek(row * plane)
                    grey = file.read(plane)
                    file.seek(3 * row * plane)
                    file.write(3 * grey)
                file.seek(0, os.SEEK_END)
            planes = np.ascontiguousarray(pixels.transpose(2, 0, 1)[:written])
            file.writelines([planes.data] * (written // len(planes)))
    return written
