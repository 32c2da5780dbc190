"""Keeps the manual's tables of runs. Their figures are in measured.json, and their rows in tables.py.

With no command, it rewrites the pages from that file, names the rows that are missing or out of date, and
trains nothing."""

import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import measured
import typer
from chart import PICTURE, chart_part, draw_chart
from experiments import Key, Row, key_of, untyped
from filelock import FileLock, Timeout
from pages import ROOT, fill
from tables import TABLES, parameters, rows_of

from glimpsegym.envs import Task, UsageError
from glimpsegym.runners import load
from glimpsegym.runners.store.folder import CONFIG, METRICS, RunFolder

PARTS = {**TABLES, "chart": chart_part}
app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


def rewrite() -> None:
    with FileLock(measured.LOCK):
        entries = measured.read()
        fill({name: make(entries) for name, make in PARTS.items()})
        draw_chart(entries, ROOT / PICTURE)


def remarks(rows: Iterable[Row]) -> Iterator[str]:
    """A line for each row that is not measured, or whose agent would now get other settings."""
    entries, tasks = measured.read(), {}
    for row in rows:
        if not (then := {entry.settings for entry in entries if entry.key == row.key}):
            yield f"not measured: {row.key}"
            continue
        try:
            if then != {row.settings_today(tasks)}:
                yield f"its settings have changed since it was measured: {row.key}"
        except UsageError as error:
            yield f"not checked: {row.key}: {str(error).splitlines()[0]}"


def record_run(folder: RunFolder, key: Key, commit: str | None = None) -> None:
    scores = folder.record().test
    if key.scored_with:
        scores = load(folder.path, "cpu").evaluate(settings=untyped(key.scored_with))
    measured.add(measured.entry_of(folder, scores, key, commit))
    print(f"recorded: {key}", flush=True)


def _measure(row: Row, seed: int, out: Path, tasks: dict[str, Task]) -> None:
    settings = row.settings_today(tasks)
    folder = row.folder(out, seed, settings)
    with FileLock(f"{folder}.lock", timeout=0):
        if (row.key, seed, settings) not in [(one.key, one.seed, one.settings) for one in measured.read()]:
            row.train(folder, seed)
            record_run(RunFolder(folder), row.key)


def measure(rows: Sequence[Row], out: Path) -> list[Key]:
    """Trains and records, one by one, the rows that are missing or out of date. It passes over a run that
    another process has in hand. Returns the rows that failed."""
    failed, tasks = [], {}
    runs = [(row, seed) for row in rows for seed in range(row.experiment.seeds)]
    for row, seed in runs:
        try:
            _measure(row, seed, out, tasks)
        except Timeout:
            continue
        except Exception as error:  # one row's fault must not cost the rest their turn
            why = error if isinstance(error, UsageError) else traceback.format_exc()
            print(f"failed: {row.key}: {why}", flush=True)
            failed.append(row.key)
    return failed


@app.callback(invoke_without_command=True)
def main(context: typer.Context) -> None:
    if context.invoked_subcommand:
        return
    rewrite()
    fill({"parameters": parameters()})
    rows = rows_of(list(TABLES))
    for line in remarks(rows):
        print(line)
    for key in {entry.key for entry in measured.read()} - {row.key for row in rows}:
        print(f"in no table, so its line in {measured.FILE.name} can go: {key}")


@app.command()
def record(
    folders: Annotated[list[Path], typer.Argument(help="Runs, or folders that hold them at any depth.")],
    commit: Annotated[
        str | None, typer.Option(help="By default, the last change to the code before each run.")
    ] = None,
) -> None:
    """Takes the figures of finished runs into the rows that they match, and rewrites the pages."""
    shown = [row.key for row in rows_of(list(TABLES))]
    runs = {file.parent for folder in folders for file in folder.rglob(METRICS)}
    for run in map(
        RunFolder, sorted(runs, key=lambda run: (run / CONFIG).stat().st_mtime)
    ):  # the newest stays
        own = key_of(run.config())
        if not (keys := [key for key in shown if key.trained == own]):
            print(f"in no table: {own}")
        for key in keys:
            record_run(run, key, commit)
    rewrite()


@app.command()
def train(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(TABLES)}; by default all.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="Only this task's rows, such as captcha or words.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's rows.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the runs.")] = ROOT / "runs/manual",
) -> None:
    """Trains the rows that are missing or out of date on one core, the README's first, and records each as it
    ends. Start it once for each core: they share the rows. If it is stopped, it goes on where it was."""
    if strange := set(names or ()) - set(TABLES):
        raise typer.BadParameter(f"no table is called {min(strange)!r}; there are {', '.join(TABLES)}")
    rows = [
        row
        for row in rows_of(names or list(TABLES))
        if task in (None, Path(row.key.task).name) and agent in (None, row.key.agent)
    ]
    try:
        failed = measure(rows, out)
    finally:
        rewrite()
    raise typer.Exit(1 if failed else 0)


if __name__ == "__main__":
    app()
