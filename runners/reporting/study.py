"""A folder of runs as one result, and the files that are written beside them."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from ...envs.usage.console import printable
from ...envs.usage.errors import UsageError
from ..scoring import pictures
from ..store.folder import CONFIG, LOCK, slug
from ..store.replay import Replay
from . import tables
from .figures import charts
from .findings import cautions, findings
from .outputs import PAGE, write_outputs
from .page import page, summary_html
from .playback import data_url, encoded
from .reading import Result, read_results, run_folders
from .results import Board, boards, in_order

_PICTURED_AGENTS, _PICTURED_SCENES = 10, 5


class Study:
    """Every finished run in a folder. It prints as its tables, and a notebook shows its pictures too."""

    def __init__(self, path: str | os.PathLike[str], failures: Mapping[str, str] | None = None) -> None:
        self.path = Path(path)
        self.page = self.path / PAGE
        """Where `report` writes the page: under another name, if a file of the user's has this one."""
        self.failures = dict(failures or {})
        """Why each failed run of the last `compare` failed."""
        if (self.path / CONFIG).exists():
            raise UsageError(f"{self.path} is a single run: give the folder that holds it")
        found, problems = read_results(self.path)
        self.problems = problems
        """What is wrong with each damaged run."""
        if not found:
            raise UsageError(
                f"there are no finished runs in {self.path}: make some with `glimpsegym compare --out`"
            )
        found = in_order(found)
        self._boards = boards(found)
        self.results = list(map(_flat, found))
        """The contents of `results.json`: one object per run."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        for board in self._boards:
            yield Text(f"{printable(board.title)}: {board.scenes:,} test scenes", "bold")
            for table in tables.terminal(board, options.max_width):
                yield from (table, "")
            yield from (Text(printable(line)) for line in [*findings(board), *cautions(board), ""])

    def __repr__(self) -> str:
        console = Console(width=120, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return captured.get()

    def _repr_html_(self) -> str:
        return summary_html(
            self._boards, [data_url(pictures.side_by_side(*_pictured(board))) for board in self._boards]
        )

    def _write(self) -> None:
        drawn = list(map(charts, self._boards))
        files: dict[str, str | bytes] = {
            "results.json": json.dumps(self.results, indent=1),
            "results.csv": tables.spreadsheet(self.results),
            "results.md": "\n".join(map(_markdown, self._boards)),
            "results.tex": "\n".join(tables.latex(board, cautions(board)) for board in self._boards),
            "replay.gif": pictures.animation(*_pictured(self._boards[0])),
            PAGE: page(self.path.resolve().name, self._boards, drawn, self.failures, self.problems),
        }
        for number, (board, made) in enumerate(zip(self._boards, drawn, strict=True)):
            suffix = f"-{number + 1}-{slug(board.title)}" if number else ""
            files |= {f"figures/{name}{suffix}.svg": chart.with_legend for name, chart in made.items()}
            files[f"glimpses{suffix}.png"] = encoded(pictures.side_by_side(*_pictured(board)), "png")
        self.page = write_outputs(self.path, files)[PAGE]


def _pictured(board: Board) -> tuple[dict[str, Replay], range]:
    replays = {row.label: replay for row, replay in board.replays[:_PICTURED_AGENTS]}
    return replays, range(min(_PICTURED_SCENES, board.replays[0][1].size))


def _markdown(board: Board) -> str:
    title, *notes = (
        tables.markdown_text(printable(text)) for text in (board.title, *findings(board), *cautions(board))
    )
    return f"## {title}\n\n{tables.markdown(board)}\n{' '.join(notes)}\n"


def _flat(result: Result) -> dict[str, Any]:
    folder, config, record = result
    return {
        **{"agent": config.agent, "task": config.task, "seed": config.seed, "run": folder.path.name},
        **record.test,
        **{"preset": config.preset, "settings": config.overrides, "budget": config.budget},
        **{"code": config.code, "training_fingerprint": config.fingerprint},
        **record.model_dump(
            mode="json",
            include={
                "steps",
                "seconds",
                "supervision",
                "rule",
                "test_fingerprint",
                "validation",
                "confusions",
            },
        ),
        "recalls": {name: right / total for name, (right, total) in record.classes.items()},
    }


def check_outputs(folder: Path) -> None:
    """A study may start in a new or empty folder, or go on in one that holds runs."""
    if folder.is_file() or (folder / CONFIG).exists():
        raise UsageError(f"{folder} is a file or a single run: choose another --out")
    if (
        folder.exists()
        and any(folder.iterdir())
        and not run_folders(folder)
        and not any(folder.glob(f"*/{LOCK}"))
    ):
        raise UsageError(f"{folder} is not a study and is not empty: choose another --out")


def report(folder: str | os.PathLike[str], failures: Mapping[str, str] | None = None) -> Study:
    """Writes `report.html`, the tables, figures and pictures for the finished runs in `folder`."""
    study = Study(folder, failures)
    study._write()
    return study
