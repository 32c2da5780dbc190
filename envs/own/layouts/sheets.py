"""What every reader of label files gives: rows, each about an image or one object in it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...usage.errors import UsageError
from ..examples import LabelSettings
from ..images import EXTENSIONS
from .kinds import Kind

if TYPE_CHECKING:
    from ...scenes import SplitName

Box = tuple[float, float, float, float]
"""Left, top, width and height."""
IMAGE_ENDING = rf"\.(?i:{'|'.join(sorted(extension[1:] for extension in EXTENSIONS))})\b"
BLANK = "the label is empty"
"""The fault of a row, unless the labels turn out to be text."""
_ENDINGS = tuple(EXTENSIONS)


class Row(NamedTuple):
    image: str
    label: str
    """Empty where there is no object."""
    boxes: tuple[Box, ...] = ()
    split: "SplitName | None" = None
    group: str | None = None
    size: tuple[int, int] | None = None
    line: int = 0
    fault: str = ""
    """Why the row cannot be used."""


class Sheet(NamedTuple):
    name: str
    """Where the rows came from, for the user."""
    rows: list[Row]
    hint: Kind | None = None
    boxed: bool = False
    objects: bool = False
    """Whether a row is an object."""
    shares: bool = False
    ids: dict[str, str] | None = None
    """Each class's number, if it has one beside its name."""
    header: Sequence[str] = ()
    grouped_by: str = ""
    """The header over the rows' groups."""
    files: Mapping[str, str] | None = None
    """Each image's own label file, if it has one."""


class NoLabels(UsageError):
    """The file holds no labels that can be told as such. Another beside it may."""

    def __init__(
        self, message: str, sheet: Sheet | None = None, columns: Mapping[str, list[str]] | None = None
    ) -> None:
        """`sheet` has the images that the file names, and `columns` the cells that were not understood."""
        super().__init__(message)
        self.sheet, self.columns = sheet, columns or {}


class OnlyNames(NoLabels):
    """The file names images, and says nothing about them."""


def read_text(file: str | Path, settings: LabelSettings) -> str:
    try:
        with open(file, "rb") as opened:
            text = opened.read().decode(settings.encoding).removeprefix("\ufeff")
    except UnicodeError:
        text = "\0"
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    if "\0" in text:
        raise UsageError(
            f"{file} is not {settings.encoding.upper()} text: save it as UTF-8, or name its "
            "encoding with --set task.encoding=cp1252 (or utf-16, ...)"
        )
    return text


def is_image(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)
