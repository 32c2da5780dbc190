"""One way from any image to a scene's pixels, for training and for `predict` alike."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..scenes import TaskSpec
from ..usage.errors import UsageError

EXTENSIONS = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
)
MAX_PIXELS = 150_000_000
READ_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def find_images(folder: Path) -> list[Path]:
    """Every image below `folder`, in order. Hidden files and folders are passed over."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            f for f in folders if _shown(f) and os.path.realpath(Path(parent, f)) not in visited
        )
        base = Path(parent)
        found += [
            base / f for f in sorted(files) if _shown(f) and os.path.splitext(f)[1].lower() in EXTENSIONS
        ]
    return found


def _shown(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def upright(source: Any) -> Image.Image:
    """A path, PIL image, array or tensor as an 8-bit grey or RGB image, turned as its EXIF tag says.

    Arrays are `(height, width)`, or have 1, 3 or 4 channels first or last. Floats run from 0 to 1.
    Transparent parts become white.
    """
    if isinstance(source, str | os.PathLike):
        with warnings.catch_warnings(action="ignore"), Image.open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UsageError(f"{image.width}x{image.height} is past the limit of {MAX_PIXELS:,} pixels")
            return upright(image)
    image = ImageOps.exif_transpose(source) if isinstance(source, Image.Image) else _from_array(source)
    assert image
    if image.mode.startswith("I") or image.mode == "F":
        return _from_array(
            np.asarray(image) if image.mode == "F" else np.asarray(image).clip(0, 65535).astype(np.uint16)
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")


def _from_array(source: Any) -> Image.Image:
    array = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise UsageError(f"an array of shape {np.shape(source)} is not a grey, RGB or RGBA image")
    if array.dtype != np.uint8:
        top = 65535 if array.dtype == np.uint16 else 1 if array.dtype.kind in "fb" else 255
        if not 0 <= array.min() <= array.max() <= top:
            raise UsageError(
                f"{array.dtype} pixels must run from 0 to {top}, not {array.min()} to {array.max()}"
            )
        array = (array * (255 / top)).round().astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def prepare(image: Image.Image, spec: TaskSpec) -> np.ndarray:
    """An `upright` image as the task's pixels `(height, width, channels)`, stretched to fit."""
    image = image.convert("L" if spec.channels == 1 else "RGB")
    return np.atleast_3d(np.asarray(image.resize((spec.width, spec.height), Image.Resampling.BILINEAR)))


def reason(error: Exception) -> str:
    """Why an image could not be read, in a few words."""
    if isinstance(error, FileNotFoundError):
        return "missing"
    if isinstance(error, Image.DecompressionBombError):
        return f"past the limit of {MAX_PIXELS:,} pixels"
    return "not an image" if isinstance(error, Image.UnidentifiedImageError) else str(error)
