"""The command line. Each command parses, calls one library function and prints. Torch is imported only
by the commands that need it."""

import dataclasses
import io
import json
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from .. import runners
from ..agents.registry import AGENTS
from ..envs.registry import TASKS
from ..envs.usage.console import notice, printable
from ..envs.usage.errors import UsageError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Steps = Annotated[int | None, typer.Option(help="Training steps per run. Only this budget repeats exactly.")]
Minutes = Annotated[float | None, typer.Option(help="Minutes of training per run.  [default: 3]")]
Preset = Annotated[str, typer.Option(help="small, or paper for the published sizes and rule.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="K=V", help="agent.NAME=V, task.NAME=V or train.NAME=V; repeats."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _stdout() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 250  # a pipe has no edge to wrap at
    return console


def _settings(pairs: list[str] | None) -> dict[str, str]:
    if wrong := [pair for pair in pairs or () if "=" not in pair]:
        raise UsageError(f"--set takes NAME=VALUE, as in agent.glimpses=4; got {wrong[0]!r}")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs or ())}


def _print_metrics(metrics: dict) -> None:
    for name, value in metrics.items():
        if value is not None:
            print(f"{name:20} {value:,.0f}" if value >= 100 else f"{name:20} {value:.4g}")


def _print_study(study: "runners.Study") -> None:
    _stdout().print(study)
    notice(f"Open {study.path / 'report.html'} for the curves and the replay.")
    if study.failures:
        raise typer.Exit(1)


@app.callback()
def options(
    plugin: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A Python file with your agents or tasks; repeats."),
    ] = None,
) -> None:
    """Train soft and hard visual-attention agents, and compare them on equal terms."""
    for file in plugin or ():
        runners.load_plugin(file)


@app.command()
def compare(
    tasks: Annotated[
        list[str] | None, typer.Argument(metavar="[TASK]...", help="Names or paths.  [default: captcha]")
    ] = None,
    agents: Annotated[
        str, typer.Option(help="With settings and sweeps: soft,ram:glimpses=2/4.")
    ] = "soft,ram,cram",
    seeds: Annotated[int, typer.Option(help="Runs of each, for intervals.")] = 1,
    steps: Steps = None,
    minutes: Minutes = None,
    out: Annotated[
        Path | None, typer.Option(help="The study's folder.  [default: runs/compare-TASK]")
    ] = None,
    preset: Preset = "small",
    sets: Sets = None,
    device: Device = "auto",
    devices: Annotated[str | None, typer.Option(help="The GPUs to use, as in 0,2.")] = None,
    jobs: Annotated[
        int | None, typer.Option(help="The most runs at once.  [default: one per core or GPU]")
    ] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs and their time; train nothing.")
    ] = False,
) -> None:
    """Train several agents on the same scenes, and report. Run it again to resume or add to a study."""
    study = tasks or ["captcha"], agents
    shared = {
        "seeds": seeds,
        "steps": steps,
        "minutes": minutes,
        "out": out,
        "preset": preset,
        "settings": _settings(sets),
    }
    shared |= {"device": device, "devices": devices.split(",") if devices else None, "jobs": jobs}
    if not dry_run:
        return _print_study(runners.compare(*study, **shared, ray=ray))
    runs, seconds = runners.dry_run(*study, **shared)
    for title, length in runs:
        print(f"{title}: {f'{length / 60:.1f} min' if length else 'finished'}")
    print(f"{len(runs)} runs; about {seconds / 60:.1f} min of training on this machine, and scoring on top.")


@app.command()
def train(
    agent: Annotated[str, typer.Argument(help="A name from `list`.")],
    task: Annotated[str, typer.Argument(help="A name from `list`, or the path of your images or table.")],
    steps: Steps = None,
    minutes: Minutes = None,
    seed: int = 0,
    out: Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/AGENT-TASK]")] = None,
    preset: Preset = "small",
    sets: Sets = None,
    device: Device = "auto",
) -> None:
    """Train one agent, and score it on the test scenes."""
    run = runners.train(
        agent,
        task,
        steps=steps,
        minutes=minutes,
        seed=seed,
        out=out,
        preset=preset,
        settings=_settings(sets),
        device=device,
    )
    _print_metrics(run.metrics)


@app.command()
def resume(
    run: RunPath,
    task: Annotated[Path | None, typer.Option(help="Where your images are now, if they have moved.")] = None,
    device: Device = "auto",
) -> None:
    """Go on from a run's last checkpoint."""
    _print_metrics(runners.resume(run, task=task, device=device).metrics)


@app.command()
def evaluate(
    run: RunPath,
    task: Annotated[str | None, typer.Option(help="Another task with the same symbols.")] = None,
    sets: Annotated[
        list[str] | None, typer.Option("--set", metavar="task.K=V", help="A task setting; repeats.")
    ] = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Score a run on the frozen test scenes."""
    metrics = runners.load(run, device).evaluate(task, _settings(sets))
    print(json.dumps(metrics, indent=1)) if as_json else _print_metrics(metrics)


@app.command()
def predict(
    run: RunPath,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Files or folders.")],
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Read images with a trained run."""
    predictions = runners.load(run, device).predict(images)
    if as_json:
        return print(json.dumps([dataclasses.asdict(prediction) for prediction in predictions], indent=1))
    for prediction in predictions:
        print(
            f"{printable(prediction.image or '')}\t{printable(prediction.label)}\t{prediction.confidence:.3f}"
        )


@app.command()
def show(
    run: RunPath,
    images: Annotated[
        list[Path] | None, typer.Argument(metavar="[IMAGE]...", help="By default, test scenes.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The picture; a .gif is animated.")] = Path("glimpses.png"),
    device: Device = "auto",
) -> None:
    """Draw where a run looks."""
    runners.load(run, device).show(images or None, out)
    print(out)


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of runs.")]) -> None:
    """Write the report, tables and figures for the finished runs in a folder."""
    _print_study(runners.report(folder))


@app.command("list")
def list_names() -> None:
    """List the agents and tasks."""
    table = Table.grid(padding=(0, 2))
    for title, registry in (("Agents", AGENTS), ("\nTasks", TASKS)):
        table.add_row(title, style="bold")
        for name, entry in registry.items():
            table.add_row(f"  {name}", entry.summary)
    table.add_row("  PATH", "your own folder of images, or CSV or TSV table")
    _stdout().print(table)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a label need not fit the console's code page
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (UsageError, OSError) as error:
        notice(f"error: {error}")
        sys.exit(1)
