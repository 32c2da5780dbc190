"""Finds image files, and opens any image the right way up, with all of its bits."""

import os
import struct
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from ..usage.errors import UsageError

pillow_heif.register_heif_opener()

FORMAT_1_EXTENSIONS = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
)
EXTENSIONS = FORMAT_1_EXTENSIONS | {".avif", ".heic", ".heif", ".hif", ".jpe", ".jp2", ".pbm", ".pnm", ".tga"}
MAX_PIXELS = 150_000_000
READ_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    MemoryError,
    struct.error,
    Image.DecompressionBombError,
)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PAGES = "Only page 1 is read of images with several pages or frames"
_BANDS = "Bands past the colours, such as infrared, are not read"

Picture = Image.Image | np.ndarray
"""An image of 8 bits, or a deep one as an array `(height, width, channels)` of any other type."""


class Found(NamedTuple):
    images: list[Path]
    others: Counter[str]
    """How many other files there are of each extension."""
    rest: list[str]
    """The paths of those files."""


class Header(NamedTuple):
    size: tuple[int, int]
    """Width and height, once upright."""
    grey: bool
    deep: bool


def find_images(folder: Path) -> Found:
    """Every file below `folder`, in order. Hidden files and folders are not looked at."""
    found, visited = Found([], Counter(), []), set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            f for f in folders if _shown(f) and os.path.realpath(Path(parent, f)) not in visited
        )
        base = Path(parent)
        for name in sorted(filter(_shown, files)):
            if (extension := os.path.splitext(name)[1].lower()) in EXTENSIONS:
                found.images.append(base / name)
            else:
                found.others[extension] += 1
                found.rest.append(os.path.join(parent, name))
    return found


def _shown(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def passed_over(others: Counter[str]) -> str:
    """A line about the files that are not read as images."""
    kinds = ", ".join(f"{count:,} {kind or 'with no extension'}" for kind, count in others.most_common())
    return f"Passed over, as they are not images that can be read: {kinds}."


def upright(source: Any, all_bits: bool = True, notes: list[str] | None = None) -> Picture:
    """A path, PIL image, array or tensor, turned as its EXIF tag says. `notes` is told what is left unread.

    Arrays are `(height, width)`, or have 1, 3 or 4 channels first or last. Without `all_bits`, a file's
    16-bit colour keeps only its high bytes, and its integers are clipped to 16 bits.
    """
    if isinstance(source, str | os.PathLike):
        with _open(source) as image:
            if notes is not None:
                notes += _unread(image)
            if all_bits and _deep_colour(image):
                return _all_colour_bits(image, Path(source))
            return upright(image, all_bits)
    if not isinstance(source, Image.Image):
        return _from_array(source)
    image = _turned(source)
    if image.mode == "F" or (image.mode == "I" and all_bits):
        return _from_array(image)
    return _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16)) if image.mode[0] == "I" else image


def header(source: Any) -> Header:
    """What an image is like, without decoding it if it is a file."""
    if not isinstance(source, str | os.PathLike):
        picture = upright(source)
        if isinstance(picture, np.ndarray):
            return Header((picture.shape[1], picture.shape[0]), picture.shape[2] == 1, True)
        return Header(picture.size, picture.mode in ("1", "L", "LA"), False)
    with _open(source) as image:
        sideways = image.format != "TIFF" and _orientation(image) > 4  # a TIFF's size is turned already
        deep_grey = image.mode[0] in "IF"
        size = (image.height, image.width) if sideways else image.size
        return Header(size, deep_grey or image.mode in ("1", "L", "LA"), deep_grey or _deep_colour(image))


def _open(file: str | os.PathLike[str]) -> ImageFile.ImageFile:
    image = Image.open(file)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise UsageError(f"{image.width}x{image.height} is past the limit of {MAX_PIXELS:,} pixels")
    return image


def _orientation(image: Image.Image) -> int:
    """Reads this one tag, since `ImageOps.exif_transpose` writes all of them again and fails on any that
    is mistyped. The base class's `getexif` decodes no pixels."""
    try:
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except (*READ_ERRORS, TypeError):
        return 1


def _turned(image: Image.Image) -> Image.Image:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        # Given a name, Pillow maps an uncompressed file into memory, and scrambles one that lies sideways.
        name, image.filename = image.filename, ""
        try:
            image.load()
        finally:
            image.filename = name
    image.load()
    turn = _TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _unread(image: ImageFile.ImageFile) -> list[str]:
    # The further frames of a phone's JPEG are previews of the first.
    pages = image.format != "MPO" and getattr(image, "is_animated", False)
    bands = getattr(image, "tag_v2", {}).get(ExifTags.Base.SamplesPerPixel, 1)
    return [note for note, applies in ((_PAGES, pages), (_BANDS, bands > len(image.getbands()))) if applies]


def _deep_colour(image: ImageFile.ImageFile) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.mode in ("RGB", "RGBA") and 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    return image.format == "PNG" and any(tile.args in ("RGB;16B", "RGBA;16B") for tile in image.tile)


def _all_colour_bits(image: ImageFile.ImageFile, file: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        pixels = imagecodecs.tiff_decode(file.read_bytes())
        in_planes = image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
        bands = pixels if in_planes else np.moveaxis(pixels, 2, 0)
    else:
        image.load()  # a PNG's EXIF may follow its pixels
        bands = np.moveaxis(imagecodecs.png_decode(file.read_bytes()), 2, 0)
    bands = list(bands[: len(image.getbands())])
    if (turn := _TURNS.get(_orientation(image))) is not None:
        bands = [np.asarray(Image.fromarray(band).transpose(turn)) for band in bands]
    return np.stack(bands, 2)


def _from_array(source: Any) -> Picture:
    array = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise UsageError(f"an array of shape {np.shape(source)} is not a grey, RGB or RGBA image")
    if array.dtype.kind not in "buif":
        raise UsageError(f"pixels must be real numbers, not {array.dtype}")
    if array.dtype == bool:
        array = array * np.uint8(255)
    return as_image(array) if array.dtype == np.uint8 else np.atleast_3d(array)


def as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def tallied(notes: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a note and an image's name, a line for each note with its count and first image."""
    names: dict[str, list[str]] = {}
    for note, name in notes:
        names.setdefault(note, []).append(name)
    return [
        f"{note}: {first}{f' and {len(rest):,} more' if rest else ''}."
        for note, (first, *rest) in names.items()
    ]


def reason(error: Exception) -> str:
    """Why an image could not be read, in a few words."""
    if isinstance(error, FileNotFoundError):
        return "missing"
    if isinstance(error, MemoryError):
        return "this machine has too little memory to decode it"
    if isinstance(error, Image.DecompressionBombError):
        return f"past the limit of {MAX_PIXELS:,} pixels"
    return "not an image" if isinstance(error, Image.UnidentifiedImageError) else str(error).strip()
