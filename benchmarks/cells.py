"""A table of the manual: its experiments, and what each of its columns shows of a measured row."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from experiments import DATA, Experiment, untyped
from measured import Entry, Measured
from pages import table

from glimpsegym.runners.reporting.published import CHARACTERS, ERRORS, IOUS, RAM_ERRORS
from glimpsegym.runners.reporting.tables import Form, compact, milliseconds, number, percent

Maker = Callable[[Measured], str]
WORDS = ("task", "agent", "preset", "learns from", "rule")
rough: Form = "{:.1%}".format


def mean(name: str, form: Form) -> Maker:
    return lambda row: number(row.mean(name), form).text


def share(name: str, form: Form = rough) -> Maker:
    """With its interval over seeds."""
    return lambda row: number(row.mean(name), form, row.margin(name)).text


def _error(name: str) -> Maker:
    def cell(row: Measured) -> str:
        right = row.mean(name)
        return number(None if right is None else 1 - right, percent, row.margin(name)).text

    return cell


def _published(figures: dict[str, dict[str, float]], form: str) -> Maker:
    def cell(row: Measured) -> str:
        figure = figures.get(row.key.task, {}).get(row.key.agent)
        return "-" if figure is None or "agent." in row.key.settings else form.format(figure)

    return cell


COLUMNS: dict[str, Maker] = {
    "task": lambda row: f"`{row.key.task.removeprefix(f'{DATA}/')}`",
    "agent": lambda row: f"`{row.label}`",
    "preset": lambda row: f"`{row.key.preset}`",
    "learns from": lambda row: row.entries[0].supervision,
    "rule": lambda row: row.entries[0].rule,
    "budget": lambda row: row.key.budget,
    "seeds": lambda row: str(len(row.entries)),
    "pieces": lambda row: untyped(row.key.scored_with).get("task.clutter", "as trained"),
    "right": share("sequence_accuracy"),
    "characters": share("character_accuracy"),
    "commonest answer": mean("majority_accuracy", rough),
    "error": _error("sequence_accuracy"),
    "commonest answer's error": _error("majority_accuracy"),
    "CER": share("cer"),
    "AUC": mean("auc", "{:.3f}".format),
    "balanced": mean("balanced_accuracy", rough),
    "validation": mean("validation", rough),
    "early": mean("early", rough),
    "IoU": mean("iou", "{:.2f}".format),
    "on target": mean("on_target", rough),
    "found": mean("found", rough),
    "r": mean("size_correlation", "{:.2f}".format),
    "glimpses": mean("glimpses", "{:.1f}".format),
    "values read": mean("values_read", compact),
    "FLOPs": mean("flops", compact),
    "parameters": mean("parameters", compact),
    "ONNX ms": mean("onnx_ms", milliseconds),
    "steps": mean("steps", "{:,.0f}".format),
    "published error": _published(ERRORS | RAM_ERRORS, "{:.2f}%"),
    "published characters": _published(CHARACTERS, "{:.1f}%"),
    "published IoU": _published(IOUS, "{:.2f}"),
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
    """Names from `COLUMNS`, with commas between. One that has nothing to show is left out, and `seeds` is
    added where a row has several."""
    digest: bool = False
    """Whether other tables have its rows, and so give their commands, commits and hardware."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Other words for a cell or a header, such as ``{"`own/captchas`": "real CAPTCHAs"}``."""

    def rows(self, entries: Sequence[Entry]) -> list[Measured]:
        """Those that have been measured."""
        rows = (
            Measured(row.key, row.label, [entry for entry in entries if entry.key == row.key])
            for experiment in self.experiments
            for row in experiment.rows()
        )
        return [row for row in rows if row.entries]

    def _commands(self, rows: list[Measured]) -> str:
        lines, measured = [], {row.key for row in rows}
        for experiment in self.experiments:
            shown = [row for row in experiment.rows() if row.key in measured]
            for task in dict.fromkeys(row.key.task for row in shown):
                lines += experiment.commands(task, [row.label for row in shown if row.key.task == task])
        return "```sh\n" + "".join(f"{line}\n" for line in dict.fromkeys(lines)) + "```\n\n"

    def __call__(self, entries: Sequence[Entry]) -> str:
        if not (rows := self.rows(entries)):
            return ""
        asked = [name.strip() for name in self.columns.split(",")]
        if any(len(row.entries) > 1 for row in rows):
            asked.append("seeds")
        cells = {name: list(map(COLUMNS[name], rows)) for name in asked}
        cells = {name: column for name, column in cells.items() if set(column) != {"-"}}
        if tasks := cells.get("task"):  # each is named on its first row
            cells["task"] = [
                "" if task == above else task for task, above in zip(tasks, ["", *tasks], strict=False)
            ]
        header, *lines = (
            [self.names.get(text, text) for text in line]
            for line in (cells, *zip(*cells.values(), strict=True))
        )
        shown = table(header, lines, sum(name in WORDS for name in cells))
        return shown if self.digest else self._commands(rows) + shown + provenance(rows)
