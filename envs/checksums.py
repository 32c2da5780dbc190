"""Tells whether a cache's files are still as they were written, at a cost that does not grow with them."""

import json
import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LIST = "checksums.json"
_BLOCK, _SAMPLED = 1 << 20, 32


def seal(folder: Path) -> None:
    """Notes the size of each file in `folder`, and a checksum of each of its blocks."""
    files = [file for file in folder.rglob("*") if file.is_file() and file.name != _LIST]
    noted = {file.relative_to(folder).as_posix(): [file.stat().st_size, list(_sums(file))] for file in files}
    (folder / _LIST).write_text(json.dumps(noted))


def intact(folder: Path) -> bool:
    """Reads all of a small file, or of one that has changed since it was last checked, and blocks spread
    over any other."""
    try:
        checked, changed = (folder / _LIST).stat().st_mtime_ns, False
        for name, (size, sums) in json.loads((folder / _LIST).read_text()).items():
            status = (folder / name).stat()
            step = math.ceil(len(sums) / _SAMPLED) or 1
            if max(status.st_mtime_ns, status.st_ctime_ns) >= checked:
                step, changed = 1, True
            if status.st_size != size or list(_sums(folder / name, step)) != sums[::step]:
                return False
    except (OSError, ValueError):
        return False
    if changed:
        with suppress(OSError):  # a read-only cache is of use too
            (folder / _LIST).touch()
    return True


def _sums(path: Path, step: int = 1) -> Iterator[int]:
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            yield zlib.crc32(block)
            file.seek((step - 1) * _BLOCK, 1)
