"""Keeps the manual's tables of runs. Their figures are in measured.json, and their rows in tables.py.

With no command, it rewrites the pages from that file, and trains nothing."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import measured
import typer
from experiments import Key, key_of
from pages import ROOT, fill
from scaling import draw_scaling
from tables import PARTS, TABLES, parameters

from glimpsegym.runners import load
from glimpsegym.runners.reporting.reading import Result
from glimpsegym.runners.store.folder import CONFIG, METRICS, RunFolder

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


def declared() -> dict[Key, dict]:
    """Every row of every table, with the settings under which it is scored."""
    return {
        key: one.scored_with
        for table in TABLES.values()
        for one in table.experiments
        for key, _ in one.rows()
    }


def rewrite() -> None:
    entries = measured.read()
    fill({name: make(entries) for name, make in PARTS.items()})
    draw_scaling(
        [*TABLES["headline"].rows(entries), *TABLES["scaling"].rows(entries)],
        ROOT / "docs/images/scaling.svg",
    )


def _finished(folders: Iterable[Path]) -> list[Result]:
    """Oldest first, so that a row's newest run is the one that stays."""
    files = {file for folder in folders for file in folder.rglob(METRICS)}
    runs = sorted(
        (RunFolder(file.parent) for file in files), key=lambda run: (run.path / CONFIG).stat().st_mtime
    )
    return [Result(run, run.config(), run.record()) for run in runs]


def recorded(
    entries: list[measured.Entry], results: list[Result], rows: dict[Key, dict], commit: str | None = None
) -> list[measured.Entry]:
    """`entries`, with those of the `results` that one of the `rows` shows."""
    for result in results:
        own = key_of(result.config)
        keys = [key for key in rows if key._replace(scored_with="") == own]
        for key in keys:
            scores = (
                load(result.folder.path).evaluate(settings=rows[key])
                if key.scored_with
                else result.record.test
            )
            entries = measured.with_entry(entries, measured.entry_of(result, scores, key, commit))
        print(f"{result.folder.path}: {'recorded' if keys else f'no table shows {tuple(filter(None, own))}'}")
    return entries


@app.callback(invoke_without_command=True)
def main(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        rewrite()
        fill({"parameters": parameters()})


@app.command()
def record(
    folders: Annotated[list[Path], typer.Argument(help="Runs, or folders that hold them at any depth.")],
    commit: Annotated[
        str | None, typer.Option(help="By default, the last from before each run started.")
    ] = None,
    evaluate: Annotated[
        bool, typer.Option(help="Also score them again, for the tables that ask that.")
    ] = False,
) -> None:
    """Takes the figures of finished runs into the rows that they match, and rewrites the pages."""
    rows = {key: settings for key, settings in declared().items() if evaluate or not key.scored_with}
    measured.write(recorded(measured.read(), _finished(folders), rows, commit))
    rewrite()


@app.command()
def train(
    names: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(TABLES)}.")] = None,
    task: Annotated[str | None, typer.Option(help="Only this task's rows.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's rows.")] = None,
) -> None:
    """Trains the rows of the named tables under runs/manual, records them, and rewrites the pages."""
    if strange := set(names or ()) - set(TABLES):
        raise typer.BadParameter(f"no table is called {min(strange)!r}; there are {', '.join(TABLES)}")
    out = Path("runs/manual")
    for experiment in (experiment for name in names or () for experiment in TABLES[name].experiments):
        rows, chosen = {}, defaultdict(list)
        for key, variant in experiment.rows():
            if task in (None, key.task) and agent in (None, key.agent):
                rows[key] = experiment.scored_with
                chosen[key.task].append(variant)
        for name, variants in chosen.items():
            experiment.train(name, variants, out)
        wanted = {key._replace(scored_with="") for key in rows}
        results = [result for result in _finished([out]) if key_of(result.config) in wanted]
        measured.write(recorded(measured.read(), results, rows))
    rewrite()


@app.command()
def status(
    prune: Annotated[bool, typer.Option(help="Drop the figures that no table shows.")] = False,
) -> None:
    """Lists each table's rows, with their seeds and commit, or as not measured."""
    entries, shown = measured.read(), declared()
    for name, table in TABLES.items():
        rows = {row.key: f"{row.seeds} at {row.commit}" for row in table.rows(entries)}
        for key, _ in (row for experiment in table.experiments for row in experiment.rows()):
            print(f"{name}: {' '.join(filter(None, key))}: {rows.get(key, 'not measured')}")
    if prune:
        measured.write([entry for entry in entries if entry.key in shown])


if __name__ == "__main__":
    app()
