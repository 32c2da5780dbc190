"""The one exception that stands for a user's mistake, and for a machine that is too small."""

import difflib
import errno
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class UsageError(ValueError):
    """Something the user can put right. The message names the cause and the cure."""


def out_of_memory(error: BaseException) -> bool:
    """Whether Python, NumPy or torch, on any device, could not get memory. torch says so in words alone."""
    words = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc", "size calculation")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(word in str(error) for word in words)
    )


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Names `path` if the disk fills, which the system's own error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UsageError(f"could not write {path}: {error.strerror}. Make room, and try again.") from None


def blamed_line(error: BaseException) -> str:
    """Where `error` left the user's code or, failing that, ours: never a line of a library."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename
    ]
    ours = [str(Path(__file__).parents[2] / name) for name in ("agents", "attention", "envs", "runners")]
    users = [frame for frame in frames if not frame.filename.startswith(tuple(ours))]
    frame = (users or frames or traceback.extract_tb(error.__traceback__))[-1]
    return f"`{frame.name}` ({Path(frame.filename).name}, line {frame.lineno})"


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with the nearest ones."""
    known = list(known)
    if near := difflib.get_close_matches(name.lower(), known, n=3, cutoff=0.6):
        return UsageError(f"unknown {kind} {name!r}: did you mean {' or '.join(map(repr, near))}?")
    choices = f"choose from {', '.join(known)}" if known else "there are none to choose from"
    return UsageError(f"unknown {kind} {name!r}: {choices}")
