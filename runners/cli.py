"""The command line. Each command parses, calls one library function and prints. Torch is imported only
by the commands that need it."""

import atexit
import gc
import io
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from .. import runners
from ..envs.usage.collecting import seldom_collecting
from ..envs.usage.console import notice, printable
from ..envs.usage.errors import UsageError, out_of_memory
from .printing import (
    print_metrics,
    print_mistakes,
    print_names,
    print_plan,
    print_predictions,
    print_study,
    print_trials,
    stdout,
)
from .studies import DEFAULT_AGENTS
from .studies.processes import head_start

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Steps = Annotated[int | None, typer.Option(help="Training steps per run. Only this budget repeats exactly.")]
Minutes = Annotated[float | None, typer.Option(help="Minutes of training per run.  [default: 3]")]
_PRESETS = "small; paper, for the published sizes and rule; or pretrained, for a reader from timm."
Preset = Annotated[str, typer.Option(help=_PRESETS)]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="K=V", help="agent.NAME=V, task.NAME=V or train.NAME=V; repeats."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Recall = Annotated[
    str | None,
    typer.Option(
        metavar="CLASS=SHARE", help="Find this share of a class, by a threshold from validation scenes."
    ),
]
Looking = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="K=V", help="agent.glimpses=N, or agent.thresholds=T,... from the curve."),
]


def _settings(pairs: list[str] | None) -> dict[str, str]:
    if wrong := [pair for pair in pairs or () if "=" not in pair]:
        raise UsageError(f"--set takes NAME=VALUE, as in agent.glimpses=4; got {wrong[0]!r}")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs or ())}


def _recall(pair: str | None) -> dict[str, float] | None:
    if pair is None:
        return None
    name, _, share = pair.rpartition("=")
    try:
        return {name: float(share)}
    except ValueError:
        raise UsageError(f"--recall takes CLASS=SHARE, as in crack=0.95; got {pair!r}") from None


def _load(run: Path, device: str) -> "runners.Run":
    from .machine import announce

    loaded = runners.load(run, device)
    announce([loaded.device], "Running")
    return loaded


def _end_study(study: "runners.Study") -> None:
    print_study(study)
    if study.failures or study.problems:
        raise typer.Exit(1)


@app.callback()
def options(
    plugin: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Run this Python file, for its agents, tasks or rules; repeats."),
    ] = None,
) -> None:
    """Train soft and hard visual-attention agents, and compare them on equal terms."""
    for file in plugin or ():
        runners.load_plugin(file)


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the runs and report go.")] = Path(
        "runs/demo"
    ),
) -> None:
    """Report on four trained agents that ship with glimpsegym. It trains and downloads nothing."""
    _end_study(runners.demo(out))
    notice("To try them on an image of your own: glimpsegym serve")


@app.command()
def serve(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[RUN]...", help="Runs of one task, or a folder of them.  [default: the demo's]"
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    device: Device = "auto",
) -> None:
    """Open a local page: give an image and watch the agents read it, or be the agent yourself."""
    with runners.serve(runs or (), port=port, browser=browser, device=device) as page:
        print(page.url, flush=True)
        notice("The page is open to this computer alone. Press Ctrl+C to stop.")
        page.wait()


@app.command()
def compare(
    tasks: Annotated[
        list[str] | None, typer.Argument(metavar="[TASK]...", help="Names or paths.  [default: captcha]")
    ] = None,
    agents: Annotated[
        str, typer.Option(help="With settings and sweeps: soft,ram:glimpses=2/4.")
    ] = DEFAULT_AGENTS,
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
        with head_start():
            return _end_study(runners.compare(*study, **shared, ray=ray))
    print_plan(*runners.dry_run(*study, **shared))


@app.command()
def train(
    agent: Annotated[str, typer.Argument(help="A name from `list`.")],
    task: Annotated[str, typer.Argument(help="A name from `list`, or the path of your images or table.")],
    steps: Steps = None,
    minutes: Minutes = None,
    seed: int = 0,
    out: Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/AGENT-TASK]")] = None,
    preset: Annotated[str | None, typer.Option(help=f"{_PRESETS}  [default: small]")] = None,
    sets: Sets = None,
    device: Device = "auto",
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Start from this run's weights and settings.")
    ] = None,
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
        start_from=start_from,
    )
    print_metrics(run.metrics)


@app.command()
def resume(
    run: RunPath,
    task: Annotated[Path | None, typer.Option(help="Where your images are now, if they have moved.")] = None,
    device: Device = "auto",
) -> None:
    """Go on from a run's last checkpoint."""
    print_metrics(runners.resume(run, task=task, device=device).metrics)


@app.command()
def evaluate(
    run: RunPath,
    task: Annotated[str | None, typer.Option(help="Another task or path with the same symbols.")] = None,
    sets: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="K=V", help="task.NAME=V, agent.glimpses=N or train.test_scenes=all; repeats."
        ),
    ] = None,
    recall: Recall = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Score a run on the frozen test scenes."""
    print_metrics(_load(run, device).evaluate(task, _settings(sets), recall=_recall(recall)), as_json)


@app.command()
def predict(
    run: RunPath,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Files or folders.")],
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a table for spreadsheets.")] = False,
    sets: Looking = None,
    recall: Recall = None,
    device: Device = "auto",
) -> None:
    """Read images with a trained run."""
    if as_json and as_csv:
        raise UsageError("give --json or --csv, not both")
    predictions = _load(run, device).predict(images, _settings(sets), recall=_recall(recall))
    print_predictions(predictions, as_json, as_csv)
    if predictions.failures:
        raise typer.Exit(1)


@app.command()
def show(
    run: RunPath,
    images: Annotated[
        list[Path] | None, typer.Argument(metavar="[IMAGE]...", help="By default, test scenes.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The picture; a .gif is animated.")] = Path("glimpses.png"),
    wrong: Annotated[
        bool, typer.Option("--wrong", help="Draw mistakes: on the test scenes, or on a labelled folder.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Draw where a run looks."""
    picture = _load(run, device).show(images or None, out, wrong=wrong)
    if wrong:
        print_mistakes(picture.info["mistakes"])
    print(printable(str(out)))


@app.command()
def export(
    run: RunPath,
    out: Annotated[Path | None, typer.Option(metavar="FILE.onnx", help="[default: RUN/model.onnx]")] = None,
    longest: Annotated[
        Path | None,
        typer.Option(metavar="IMAGE", help="Make room for this line, or the longest in this folder."),
    ] = None,
    sets: Looking = None,
    recall: Recall = None,
) -> None:
    """Write a run as one ONNX file, which needs neither Python nor torch."""
    file = _load(run, "cpu").export(out, _settings(sets), longest=longest, recall=_recall(recall))
    print(printable(str(file)))


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of runs.")],
    columns: Annotated[
        str | None, typer.Option(help="The tables' columns, in order: accuracy,flops,onnx_ms.")
    ] = None,
    pdf: Annotated[bool, typer.Option("--pdf", help="Write the figures as PDF too, for pdflatex.")] = False,
) -> None:
    """Write the report, tables and figures for the finished runs in a folder."""
    _end_study(runners.report(folder, columns=columns, pdf=pdf))


@app.command()
def stress(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of runs, or one run.")],
    scenes: Annotated[
        int | None, typer.Option(help="Test scenes at each strength.  [default: 1000, or 100 large photos]")
    ] = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Score finished runs on test scenes with noise, blur, occlusion, a shift or more clutter."""
    trials = runners.stress(folder, scenes=scenes, device=device)
    print_trials(trials, as_json)
    if trials.problems:
        raise typer.Exit(1)


@app.command("list")
def list_names() -> None:
    """List the agents, rules and tasks."""
    print_names()


@app.command()
def describe(
    name: Annotated[str, typer.Argument(help="A name from `list`, or the path of your images or table.")],
    task: Annotated[
        str | None, typer.Argument(help="The task that an agent's values are for.  [default: captcha]")
    ] = None,
    preset: Preset = "small",
    sets: Sets = None,
) -> None:
    """Print settings with their meanings and values, and what is understood of a path."""
    stdout().print(runners.describe(name, task, preset=preset, settings=_settings(sets)))


@app.command()
def new(
    name: Annotated[str, typer.Argument(help="Your agent's name.")],
    like: Annotated[str, typer.Option(metavar="AGENT", help="The built-in agent to copy.")],
) -> None:
    """Write NAME.py: a copy of a built-in agent, to change and use with --plugin."""
    file = runners.new_agent(name, like)
    print(file)
    notice(f"Try it: glimpsegym --plugin {file} compare --agents {like},{file.stem}")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a label need not fit the console's code page
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    atexit.register(gc.freeze)  # or Python takes a second to walk torch's objects once more
    try:
        with seldom_collecting():
            app()
    except (UsageError, OSError) as error:
        notice(f"error: {error}")
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        notice("error: this machine ran out of memory.\nLower task.size, or train.batch_size.")
        sys.exit(1)
