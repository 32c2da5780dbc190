"""Progress and notices, which go to stderr so that stdout holds results alone."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)


def notice(text: str) -> None:
    stderr.print(text, soft_wrap=True)


def progress(items: Iterable[T], total: int, doing: str) -> Iterator[T]:
    """`items`, with a bar on a terminal and one line elsewhere."""
    if not stderr.is_terminal:
        notice(f"{doing}...")
        return iter(items)
    return iter(track(items, doing, total=total, console=stderr, transient=True))
