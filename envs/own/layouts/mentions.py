"""Tells whether a file names the images, before its form or its encoding is known."""

import re
import unicodedata
import zipfile
from collections.abc import Iterable
from pathlib import Path

from ...usage.errors import UsageError
from .folders import Tree
from .sheets import IMAGE_ENDING, is_image
from .split_names import split_along

WORKBOOKS = (".xlsx", ".xlsm", ".ods")
_HEAD, _MOST = 200_000, 8_000_000  # bytes: in which a label file names an image, and in which any file does
_CUT = re.compile(r"[\s,;|\"'/\\\ufeff]")
_WORD = re.compile(r"[\w.+-]+")


def stems_of(images: Iterable[Path]) -> set[str]:
    """The last word of each name, less its extension."""
    names = (unicodedata.normalize("NFC", image.name.rpartition(".")[0]) for image in images)
    return {re.split(r"[\s,;|]", name)[-1] for name in names}


def text_in(file: Path, size: int = _MOST) -> str:
    """What is legible in the first `size` bytes of a file, or of each part of a workbook."""
    try:
        if file.suffix.lower() in WORKBOOKS and zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as book:
                parts = [
                    name for name in book.namelist() if re.search("Strings|sheet1.xml$|content.xml", name)
                ]
                head = b"".join(book.open(name).read(size) for name in parts[:4])
            head = re.sub(rb"<[^<>]*>", b" ", head)
        else:
            with file.open("rb") as opened:
                head = opened.read(size)
    except (OSError, zipfile.BadZipFile) as error:
        raise UsageError(f"{file} cannot be read: {getattr(error, 'strerror', error)}") from None
    return unicodedata.normalize("NFC", head.replace(b"\0", b"").decode(errors="ignore"))


def lists_images(file: Path, stems: set[str], tree: Tree) -> bool:
    """Whether it names an image with its extension, or one in line after line without."""
    text = text_in(file, -1 if file.suffix.lower() == ".json" else _HEAD)
    return any(stem in stems for stem in _with_extensions(text)) or in_most_lines(file, text, stems, tree)


def in_most_lines(file: Path, text: str, stems: set[str], tree: Tree) -> bool:
    # `0 cat` and `1 dog` in a list of classes also seem to name 0.png and 1.png.
    lines = [line for line in text[:_HEAD].replace("},", "\n").splitlines() if line.strip()]
    words = [{*_CUT.split(line)} for line in lines[:200]]
    naming = [found & stems for found in words if not any(map(is_image, found))]
    if not lines or sum(map(bool, naming)) < len(words) / 2:
        return False
    enough = len(tree.images) / (2 if tree.sorted_by_class or file.suffix == ".txt" else 4)
    long = file.stat().st_size >= _HEAD
    return long or len(lines) > enough or bool(split_along(file.relative_to(tree.root)))


def named_in(text: str, stems: set[str]) -> set[str]:
    """The stems that stand before an image's extension, or alone if they are no mere word or number."""
    words = {re.sub(f"{IMAGE_ENDING}.*", "", word): is_image(word) for word in sorted({*_WORD.findall(text)})}
    sure = {word for word in words.keys() & stems if words[word] or not _is_common(word)}
    return sure | stems.intersection(_with_extensions(text[:_HEAD]))


def _is_common(word: str) -> bool:
    return word.isalpha() or bool(re.fullmatch(r"\d|[1-9]\d{1,4}|\d\d|\d+\.\d+", word))


def _with_extensions(text: str) -> Iterable[str]:
    for ending in re.finditer(IMAGE_ENDING, text):
        yield _CUT.split(text[max(0, ending.start() - 255) : ending.start()])[-1]
