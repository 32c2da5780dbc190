"""A folder of runs as one result, and the files that are written beside them."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from ...envs.usage.console import notice, printable
from ...envs.usage.errors import UsageError
from ..scoring import pictures
from ..store.folder import CONFIG, LOCK, STRESS, RunFolder, slug
from ..store.replay import Replay
from ..store.stress import read_stress
from . import tables
from .figures import charts
from .findings import cautions, findings
from .latex import latex
from .outputs import PAGE, write_outputs, written_before
from .page import page, summary_html
from .playback import data_url, encoded
from .reading import Result, read_results, run_folders
from .results import Board, boards, in_order

_PICTURED_AGENTS, _PICTURED_SCENES = 10, 5


class Study:
    """Every finished run in a folder. It prints as its tables, and a notebook shows its pictures too."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        failures: Mapping[str, str] | None = None,
        *,
        columns: str | Sequence[str] | None = None,
    ) -> None:
        chosen = tables.chosen_columns(columns or ())
        self.path = Path(path)
        self.page = self.path / PAGE
        """Where `report` writes the page: under another name, if a file of the user's has this one."""
        self.failures = dict(failures or {})
        """Why each failed run of the last `compare` failed."""
        if (self.path / CONFIG).exists():
            raise UsageError(f"{self.path} is a single run: give the folder that holds it")
        found, problems = read_results(self.path)
        self.problems = [*problems, *_damaged_trials(found)]
        """What is wrong with each damaged run."""
        if not found:
            raise UsageError(
                f"there are no finished runs in {self.path}: make some with `glimpsegym compare --out`"
            )
        found = in_order(found)
        self._boards = boards(found, chosen)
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

    def _write(self, pdf: bool) -> None:
        pdf = pdf or any(name.endswith(".pdf") for name in written_before(self.path))  # a paper may use them
        drawn = [charts(board, pdf) for board in self._boards]
        labels = [f"{board.title}-{n + 1}" if n else board.title for n, board in enumerate(self._boards)]
        files: dict[str, str | bytes] = {
            "results.json": json.dumps(self.results, indent=1),
            "results.csv": tables.spreadsheet(self.results),
            "results.md": "\n".join(map(_markdown, self._boards)),
            "results.tex": "\n".join(map(latex, self._boards, map(cautions, self._boards), labels)),
            "replay.gif": pictures.animation(*_pictured(self._boards[0])),
            PAGE: page(self.path.resolve().name, self._boards, drawn, self.failures, self.problems),
        }
        for number, (board, made) in enumerate(zip(self._boards, drawn, strict=True)):
            suffix = f"-{number + 1}-{slug(board.title)}" if number else ""
            files |= {f"figures/{name}{suffix}.svg": chart.with_legend for name, chart in made.items()}
            files |= {f"figures/{name}{suffix}.pdf": chart.pdf for name, chart in made.items() if pdf}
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


def _damaged_trials(results: list[Result]) -> Iterator[str]:
    for folder, *_ in results:
        try:
            read_stress(folder)
        except UsageError:
            notice(problem := f"{folder.path / STRESS} is damaged: run `glimpsegym stress` again")
            yield problem


def _trials(folder: RunFolder) -> list[dict[str, Any]]:
    with suppress(UsageError):  # reading the study has named it as damaged
        if record := read_stress(folder):
            return [trial.model_dump() | {"scenes": record.scenes} for trial in record.trials]
    return []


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
        "stress": _trials(folder),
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


def report(
    folder: str | os.PathLike[str],
    failures: Mapping[str, str] | None = None,
    *,
    columns: str | Sequence[str] | None = None,
    pdf: bool = False,
) -> Study:
    """Writes `report.html`, the tables, figures and pictures for the finished runs in `folder`.

    `columns` chooses those of the tables, and `pdf` adds the figures as PDF."""
    study = Study(folder, failures, columns=columns)
    study._write(pdf)
    return study
