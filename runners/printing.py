"""Results as the command line prints them. This needs no torch."""

import dataclasses
import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..agents.registry import AGENTS, RULES
from ..envs.registry import TASKS
from ..envs.usage.console import notice, printable

if TYPE_CHECKING:
    from .predicting import Predictions
    from .reporting.study import Study
    from .scoring.mistakes import Mistake
    from .stressing import Trials

_MOST_CLASSES = 12


def stdout() -> Console:
    return _console(stderr=False)


def _console(stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 250  # a pipe has no edge to wrap at
    return console


def _figure(value: Any) -> str:
    if not isinstance(value, int | float):
        return "-" if value is None else printable(value)
    return f"{value:{',.0f' if value >= 100 else '.4g'}}"


def _print_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], console: Console | None = None
) -> None:
    table = Table(box=None, pad_edge=False)
    for place, name in enumerate(header):
        table.add_column(Text(printable(name)), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_figure(value)) for value in row))
    (console or stdout()).print("", table)


def print_metrics(metrics: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        return print(json.dumps(metrics, indent=1))
    for name, value in metrics.items():
        if isinstance(value, int | float):
            print(f"{printable(name):20} {_figure(value)}")
    if classes := list((metrics.get("per_class") or {}).items()):
        title = "class" if len(classes) <= _MOST_CLASSES else f"worst {_MOST_CLASSES} classes"
        rows = ([name, *row.values()] for name, row in classes[:_MOST_CLASSES])
        _print_table([title, *classes[0][1]], rows)
    if shares := (metrics.get("coverage") or [])[::-1][:6]:
        rows = ([f"{p['answered']:.0%}", p["confidence"], p["sequence_accuracy"]] for p in shares)
        _print_table(["surest answers", "from confidence", "sequence_accuracy"], rows)
    if len(points := metrics.get("curve") or []) > 1:
        names = ["glimpses", "flops", "sequence_accuracy"]
        rows = ([*(f"{k}={v}" for k, v in p["settings"].items()), *map(p.get, names)] for p in points)
        _print_table(["curve, with --set", *names], rows)


def print_predictions(predictions: "Predictions", as_json: bool, as_csv: bool) -> None:
    if as_json:
        print(json.dumps(list(map(dataclasses.asdict, predictions)), indent=1))
    elif as_csv:
        print(predictions.csv(), end="")
    else:
        for one in predictions:
            print(f"{printable(one.image or '')}\t{printable(one.label)}\t{one.confidence:.3f}")


def print_mistakes(mistakes: "Sequence[Mistake]") -> None:
    """On stderr, as the result of `show` is the picture's path."""

    def boxes(*some: list[float] | None) -> str | None:
        return "; ".join(" ".join(map("{:.0f}".format, box)) for box in some if box) or None

    rows = (
        [m.image, m.label, m.answer, round(m.confidence, 3), boxes(*m.true_boxes), boxes(m.window), m.cause]
        for m in mistakes
    )
    _print_table(
        ["image", "label", "answer", "confidence", "true boxes", "deciding window", "cause"],
        rows,
        _console(stderr=True),
    )


def print_trials(trials: "Trials", as_json: bool) -> None:
    """For each task, a table of whole labels right. A second has what that share hides: a text's CER, or the
    balanced accuracy of classes. Each figure is the mean over a row's seeds."""
    if as_json:
        return print(json.dumps(trials, indent=1))
    tables: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for trial in trials:
        title, level = f"{trial['task']}, {trial['scenes']:,} scenes", "{disturbance} {strength:g}"
        finer = ("balanced_accuracy", "balanced accuracy") if trial["cer"] is None else ("cer", "CER")
        for metric, name in (("sequence_accuracy", "whole labels right"), finer):
            tables[f"{title}: {name}"][level.format(**trial)][trial["row"]].append(trial[metric])
    for title, levels in tables.items():
        means = (
            [level, *(f"{statistics.fmean(seeds):.1%}" for seeds in rows.values())]
            for level, rows in levels.items()
        )
        _print_table([title, *next(iter(levels.values()))], means)
    if trials.page:
        notice(f"Open {trials.page} for the charts.")


def print_plan(runs: list[tuple[str, float]], seconds: float) -> None:
    for title, length in runs:
        print(f"{printable(title)}: {f'{length / 60:.1f} min' if length else 'finished'}")
    print(f"{len(runs)} runs; about {seconds / 60:.1f} min of training on this machine, and scoring on top.")


def print_study(study: "Study") -> None:
    stdout().print(study)
    notice(f"Open {study.page} for the curves and the replay.")


def print_names() -> None:
    table = Table.grid(padding=(0, 2))
    for title, registry in (("Agents", AGENTS), ("\nRules", RULES), ("\nTasks", TASKS)):
        table.add_row(title, style="bold")
        for name, entry in registry.items():
            table.add_row(f"  {name}", Text(printable(entry.summary)))
    table.add_row("  PATH", "your own folder of images, or table of labels")
    stdout().print(table)
