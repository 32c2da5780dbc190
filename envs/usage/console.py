"""Progress and notices, which go to stderr so that stdout holds results alone."""

import os
import re
import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn, track

T = TypeVar("T")

_PATIENCE = 10  # seconds

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """A user's text with its control characters spelt out, so that it cannot steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def command_line(words: Iterable[str], windows: bool = os.name == "nt") -> str:
    """A command to paste into this system's shell. cmd.exe knows only double quotes."""
    if not windows:
        return shlex.join(words)
    return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in words)


def notice(text: str) -> None:
    stderr.print("\n".join(map(printable, text.split("\n"))), soft_wrap=True)


def progress(items: Iterable[T], total: int, doing: str) -> Iterator[T]:
    """`items`, with a bar on a terminal and one line elsewhere."""
    if not stderr.is_terminal:
        notice(f"{doing}...")
        return iter(items)
    return iter(track(items, doing, total=total, console=stderr, transient=True))


def counted(items: Iterable[T], doing: str) -> Iterator[T]:
    """`items` of an unknown number, with a line now and then that says how many there have been."""
    said = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - said > _PATIENCE and count > 1:
            notice(f"{doing}: {count:,} so far...")
            said = time.monotonic()


@contextmanager
def waiting(doing: str) -> Iterator[None]:
    """For work that cannot be counted: a running clock on a terminal, and one line elsewhere."""
    if not stderr.is_terminal:
        notice(f"{doing}...")
        yield
        return
    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=stderr, transient=True, redirect_stdout=False) as clock:
        clock.add_task(doing, total=None)
        yield
