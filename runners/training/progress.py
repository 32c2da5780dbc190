"""A live row per run, on stderr. Where that is not a terminal, a line now and then."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from rich.progress import BarColumn, Progress, TextColumn

from ...envs.usage.console import notice, stderr


class Status(NamedTuple):
    """What a progress bar shows."""

    share: float
    step: int
    doing: str
    """The time that is left of training, or what comes after it."""
    labels: float | None = None
    """The share of whole labels right at the last validation."""
    characters: float | None = None
    """The share of characters, where labels have several."""


Watcher = Callable[[Status], None]


class Rows:
    def __init__(self, names: Sequence[str]) -> None:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.fields[text]}", markup=False),
        )
        self._live = stderr.is_terminal or stderr.is_jupyter
        self._progress = Progress(
            *columns, console=stderr, disable=not self._live, refresh_per_second=2, redirect_stdout=False
        )
        self._names, self._quarters = names, [0] * len(names)
        self._crowded = len(names) > stderr.height - 3  # then only the running ones are shown
        self._rows = [
            self._progress.add_task(name, total=1, text="waiting", visible=not self._crowded)
            for name in names
        ]

    def __enter__(self) -> Self:
        if self._live:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._progress.stop()

    def update(self, row: int, status: Status) -> None:
        parts = [f"step {status.step:,}"]
        if status.characters is not None:
            parts += [
                f"validation {status.characters:.1%} of characters",
                f"{status.labels:.1%} of whole labels",
            ]
        elif status.labels is not None:
            parts.append(f"validation {status.labels:.1%} of labels")
        parts.append(status.doing)
        self._progress.update(self._rows[row], completed=status.share, text=", ".join(parts), visible=True)
        if not self._live and int(4 * status.share) > self._quarters[row]:
            self._quarters[row] = int(4 * status.share)
            notice(f"{self._names[row]}: {', '.join(parts)}")

    def end(self, row: int, text: str) -> None:
        self._progress.update(self._rows[row], completed=1, text=text, visible=not self._crowded)
        if not self._live or self._crowded:
            notice(f"{self._names[row]}: {text}")
