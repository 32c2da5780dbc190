"""A table of the manual: its experiments, and what each of its columns shows of a measured row."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from experiments import DATA, Experiment
from measured import Entry, Measured
from pages import table

from glimpsegym.runners.reporting.published import CHARACTERS, ERRORS, IOUS, RAM_ERRORS
from glimpsegym.runners.reporting.tables import Form, compact, milliseconds, number, percent
from glimpsegym.runners.store.config import with_settings

Maker = Callable[[Measured], str]
NAMES = ("task", "agent", "preset")


def mean(name: str, form: Form) -> Maker:
    return lambda row: number(row.mean(name), form).text


def share(name: str) -> Maker:
    """With its interval over seeds."""
    return lambda row: number(row.mean(name), percent, row.margin(name)).text


def _error(row: Measured) -> str:
    right = row.mean("sequence_accuracy")
    return number(None if right is None else 1 - right, percent, row.margin("sequence_accuracy")).text


def _published(figures: dict[str, dict[str, float]], form: str) -> Maker:
    def cell(row: Measured) -> str:
        figure = figures.get(row.key.task, {}).get(row.key.agent)
        return "-" if figure is None or "agent." in row.key.settings else form.format(figure)

    return cell


COLUMNS: dict[str, Maker] = {
    "task": lambda row: f"`{row.key.task.removeprefix(f'{DATA}/')}`",
    "agent": lambda row: f"`{row.label}`",
    "preset": lambda row: f"`{row.key.preset}`",
    "budget": lambda row: row.key.budget,
    "seeds": lambda row: str(row.seeds),
    "side": mean("side", "{:.0f}".format),
    "accuracy": share("character_accuracy"),
    "whole label": lambda row: share("sequence_accuracy")(row) if row.entries[0].sequence else "-",
    "right": share("sequence_accuracy"),
    "error": _error,
    "majority": mean("majority_accuracy", "{:.1%}".format),
    "balanced": mean("balanced_accuracy", "{:.1%}".format),
    "validation": mean("validation", "{:.1%}".format),
    "early": mean("early", "{:.1%}".format),
    "IoU": mean("iou", "{:.2f}".format),
    "on target": mean("on_target", "{:.1%}".format),
    "found": mean("found", "{:.1%}".format),
    "r": mean("size_correlation", "{:.2f}".format),
    "glimpses": mean("glimpses", "{:.1f}".format),
    "values read": mean("values_read", compact),
    "FLOPs": mean("flops", compact),
    "parameters": mean("parameters", compact),
    "ONNX ms": mean("onnx_ms", milliseconds),
    "torch ms": mean("latency_ms", milliseconds),
    "steps": mean("steps", "{:,.0f}".format),
    "published error": _published(ERRORS | RAM_ERRORS, "{:.2f}%"),
    "published accuracy": _published(CHARACTERS, "{:.1f}%"),
    "published IoU": _published(IOUS, "{:.2f}"),
    "commit": lambda row: row.commit,
}


def provenance(rows: Sequence[Measured]) -> str:
    commits = defaultdict(dict)
    for entry in (entry for row in rows for entry in row.entries):
        commits[entry.hardware][entry.commit] = None
    places = (
        f"at commit{'s' * (len(made) > 1)} {', '.join(made)} on {where}" for where, made in commits.items()
    )
    return f"\nMeasured {'; '.join(places)}.\n"


@dataclass
class Table:
    experiments: Sequence[Experiment]
    columns: str
    """Names from `COLUMNS` or `own`, with commas between. One that has nothing to show is left out, and
    `seeds` and `commit` are added where the rows differ in them."""
    commands: bool = True
    digest: bool = False
    """Whether other tables have its rows, and so give their commands, commits and hardware."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Other words for a cell or a header, such as ``{"`own/captchas`": "real CAPTCHAs"}``."""
    own: Mapping[str, Maker] = field(default_factory=dict)

    def rows(self, entries: Sequence[Entry]) -> list[Measured]:
        """Those that have been measured."""
        rows = (
            Measured(key, with_settings(*variant), [entry for entry in entries if entry.key == key])
            for experiment in self.experiments
            for key, variant in experiment.rows()
        )
        return [row for row in rows if row.entries]

    def _commands(self, rows: list[Measured]) -> str:
        lines, measured = [], {row.key for row in rows}
        for experiment in self.experiments:
            for task in experiment.tasks.split():
                if chosen := [one for key, one in experiment.rows() if key.task == task and key in measured]:
                    lines += experiment.commands(task, chosen)
        return "```sh\n" + "".join(f"{line}\n" for line in dict.fromkeys(lines)) + "```\n\n"

    def __call__(self, entries: Sequence[Entry]) -> str:
        if not (rows := self.rows(entries)):
            return ""
        asked, makers = [name.strip() for name in self.columns.split(",")], {**COLUMNS, **self.own}
        added = ("seeds",) if self.digest else ("seeds", "commit")
        asked += [name for name in added if len(set(map(makers[name], rows))) > 1]
        cells = {name: list(map(makers[name], rows)) for name in asked}
        cells = {name: column for name, column in cells.items() if set(column) != {"-"}}
        if tasks := cells.get("task"):  # each is named on its first row
            cells["task"] = [
                "" if task == above else task for task, above in zip(tasks, ["", *tasks], strict=False)
            ]
        header, *lines = (
            [self.names.get(text, text) for text in line]
            for line in (cells, *zip(*cells.values(), strict=True))
        )
        shown = table(header, lines, sum(name in NAMES for name in cells))
        if self.digest:
            return shown
        return (self._commands(rows) if self.commands else "") + shown + provenance(rows)
