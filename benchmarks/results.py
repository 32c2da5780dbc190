"""Rewrites the manual's tables and plots from their runs under runs/, and trains those that are missing."""

from collections.abc import Callable
from typing import Annotated

import experiments as runs
import typer
from cells import rows_table
from experiments import commands, rows_of
from pages import ROOT, fill, table
from scaling import draw_scaling
from windows import draw_windows

from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs import make_task
from glimpsegym.runners import load
from glimpsegym.runners.reporting.results import Row

IMAGES = ROOT / "docs/images"
LONGER = {"task.min_length": 7, "task.max_length": 10, "task.scenes": 2000}


def headline() -> str:
    columns = ("accuracy", "whole label", "IoU", "on target", "values read", "FLOPs", "ms", "steps")
    return commands(runs.HEADLINE) + rows_table(rows_of(runs.HEADLINE), "task", "agent", *columns)


def readme() -> str:
    return rows_table(rows_of(runs.HEADLINE), "task", "agent", "accuracy", "FLOPs", "ms", "steps")


def budgets() -> str:
    columns = ("minutes", "error", "on target", "glimpses", "FLOPs", "steps")
    return rows_table(rows_of(runs.BUDGETS), "task", "agent", *columns)


def table_one() -> str:
    columns = ("published error", "error", "on target", "FLOPs", "ms", "steps")
    return commands(runs.TABLE_ONE) + rows_table(rows_of(runs.TABLE_ONE), "task", "agent", *columns)


def cost() -> str:
    published = {"cluttered-mnist": 169 / 20, "cluttered-gtsrb": 169 / 20, "svhn": 55 / 20}  # their table 2
    rows = {(row.config.task, row.label): row for row in rows_of(runs.TABLE_ONE)}
    lines = []
    for task, theirs in published.items():
        cnn, cram = rows[task, "cnn"], rows[task, "cram"]
        ours = (cnn.mean(name) / cram.mean(name) for name in ("parameters", "flops", "latency_ms"))
        lines.append([f"`{task}`", *(f"{ratio:.1f}" for ratio in (theirs, *ours))])
    return table(["`cnn` ÷ `cram`", "published parameters", "parameters", "FLOPs", "latency"], lines)


def size() -> str:
    rows = rows_of(runs.SIZE)
    draw_windows(*rows[-2:], IMAGES / "windows.svg")
    return commands(runs.SIZE) + rows_table(rows, "task", "agent", "error", "IoU", "r", "steps")


def _looking(experiments: list[runs.Experiment]) -> str:
    columns = ("accuracy", "whole label", "on target", "steps")
    return commands(experiments) + rows_table(rows_of(experiments), "task", "agent", *columns)


def rules() -> str:
    return _looking(runs.RULES)


def priors() -> str:
    return _looking(runs.PRIORS)


def thesis() -> str:
    columns = ("published accuracy", "accuracy", "whole label", "published IoU", "IoU", "steps")
    return commands(runs.THESIS) + rows_table(rows_of(runs.THESIS), "task", "agent", *columns)


def parts() -> str:
    def early(row: Row) -> str:
        return f"{row.record.history[0].character_accuracy:.1%}"

    columns = ("agent", "accuracy", "whole label", "IoU", "FLOPs", "steps")
    return commands(runs.PARTS) + rows_table(rows_of(runs.PARTS), *columns, early=early)


def lengths() -> str:
    def on_longer(row: Row) -> Row:
        scores = (load(result.folder.path).evaluate(settings=LONGER) for result in row.results)
        records = (row.record.model_copy(update={"test": test}) for test in scores)
        return Row(row.label, [r._replace(record=new) for r, new in zip(row.results, records, strict=True)])

    sets = " ".join(f"--set {key}={value}" for key, value in LONGER.items())
    rows = list(map(on_longer, runs.HEADLINE[0].rows))
    shown = rows_table(rows, "agent", "accuracy", "whole label", "on target")
    return f"```sh\nglimpsegym evaluate RUN {sets}\n```\n\n{shown}"


def scaling() -> str:
    rows = rows_of(runs.SCALING)
    draw_scaling([*runs.HEADLINE[1].rows, *rows], IMAGES / "scaling.svg")
    columns = ("side", "accuracy", "on target", "FLOPs", "ms", "steps")
    return commands(runs.SCALING) + rows_table(rows, "agent", *columns)


def parameters() -> str:
    agents, lines = ("soft", "ram", "cram", "dram", "draw", "cnn", "crop"), []
    tasks = {"cluttered-mnist": {}, "cluttered-gtsrb": {}, "svhn": {"size": 32}, "captcha": {}}
    for task, settings in tasks.items():
        spec, counts = make_task(task, **settings).spec, []
        for agent in map(AGENTS.find, agents):
            built = agent(spec, agent.configure(spec, "paper", {})[0])
            counts.append(sum(weights.numel() for weights in built.parameters()) / 1e6)
        lines.append([f"`{task}`", *(f"{count:.{2 if count < 1 else 1}f}" for count in counts)])
    return table(["parameters, millions", *(f"`{agent}`" for agent in agents)], lines)


TABLES: dict[str, Callable[[], str]] = {
    make.__name__.replace("_", "-"): make
    for make in (
        *(headline, readme, budgets, scaling, parameters),
        *(table_one, cost, size, rules, priors, thesis, parts, lengths),
    )
}


def main(names: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(TABLES)}.")] = None) -> None:
    """Without names, all the tables."""
    if strange := set(names or ()) - set(TABLES):
        raise typer.BadParameter(f"no table is called {min(strange)!r}; there are {', '.join(TABLES)}")
    for name in names or TABLES:
        fill({name: (text := TABLES[name]())})
        print(text, flush=True)


if __name__ == "__main__":
    typer.run(main)
