"""The pictures that `show` writes. Scenes of several lengths come as several replays, and share a picture."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

from PIL import ExifTags, Image, ImageSequence

from ...envs.own.images import READ_ERRORS
from ...envs.usage.errors import UsageError
from ..store.replay import Replay
from . import pictures

_MARK = "glimpsegym"


def sheet_of(replays: Sequence[Replay], most: int) -> Image.Image:
    parts = [pictures.contact_sheet(replay, most) for replay in replays]
    sheet, top = Image.new("RGB", (max(p.width for p in parts), sum(p.height for p in parts)), "white"), 0
    for part in parts:
        sheet.paste(part, (0, top))
        top += part.height
    return sheet


def animation_of(replays: Sequence[Replay], most: int, title: str) -> bytes:
    parts = [pictures.animation({title: replay}, range(min(replay.size, most))) for replay in replays]
    if len(parts) == 1:
        return parts[0]
    opened = [Image.open(io.BytesIO(part)) for part in parts]
    size, frames, durations = (max(gif.width for gif in opened), max(gif.height for gif in opened)), [], []
    for frame in (frame for gif in opened for frame in ImageSequence.Iterator(gif)):
        frames.append(Image.new("RGB", size, "white"))
        frames[-1].paste(frame.convert("RGB"))
        durations.append(frame.info["duration"])
    content, options = io.BytesIO(), {"comment": _MARK.encode(), "duration": durations, "loop": 0}
    frames[0].save(content, "GIF", save_all=True, append_images=frames[1:], **options)
    return content.getvalue()


def marked(picture: Image.Image, suffix: str) -> bytes:
    content, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Software] = _MARK
    picture.save(content, Image.registered_extensions()[suffix], exif=exif)
    return content.getvalue()


def check_target(file: Path) -> None:
    """A picture may replace only one that we drew."""
    pictures.check_picture_name(file)
    if not file.exists():
        return
    with contextlib.suppress(*READ_ERRORS), Image.open(file) as old:
        if old.info.get("comment") == _MARK.encode() or old.getexif().get(ExifTags.Base.Software) == _MARK:
            return
    raise UsageError(f"{file} exists, and `show` did not draw it: choose another --out")
