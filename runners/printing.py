"""Results as the command line prints them. This needs no torch."""

import dataclasses
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..agents.registry import AGENTS, RULES
from ..envs.registry import TASKS
from ..envs.usage.console import notice, printable

if TYPE_CHECKING:
    from .predicting import Predictions
    from .reporting.study import Study


def stdout() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 250  # a pipe has no edge to wrap at
    return console


def print_metrics(metrics: Mapping[str, float | int | None], as_json: bool = False) -> None:
    if as_json:
        return print(json.dumps(metrics, indent=1))
    for name, value in metrics.items():
        if value is not None:
            print(f"{printable(name):20} {value:{',.0f' if value >= 100 else '.4g'}}")


def print_predictions(predictions: "Predictions", as_json: bool, as_csv: bool) -> None:
    if as_json:
        print(json.dumps(list(map(dataclasses.asdict, predictions)), indent=1))
    elif as_csv:
        print(predictions.csv(), end="")
    else:
        for one in predictions:
            print(f"{printable(one.image or '')}\t{printable(one.label)}\t{one.confidence:.3f}")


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
