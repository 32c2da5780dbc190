"""`describe`: the settings of an agent, rule or task, with their meanings and values.

The manual's reference comes from here too: `python -m glimpsegym.runners.describing > docs/settings.md`.
"""

import ast
import inspect
import os
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from ..agents.heads import HEADS
from ..agents.recipes import recipe_of
from ..agents.registry import AGENTS, RULES
from ..envs.own.measuring import describe_geometry
from ..envs.own.settings import OwnSettings
from ..envs.registry import TASKS, make_task
from ..envs.task import Task
from ..envs.usage.console import printable
from ..envs.usage.errors import UsageError, unknown
from ..envs.usage.settings import Settings, choices, typed
from .store.config import TrainSettings, resolve, split_overrides

_SHOWN_TASKS = ("captcha", "cluttered-mnist", "megapixel-mnist")  # one for each recipe


class Setting(NamedTuple):
    value: str
    """As `--set` takes it."""
    meaning: str


@dataclass(frozen=True, repr=False)
class Description:
    lines: list[str]
    settings: dict[str, Setting] = field(default_factory=dict)
    """By their names for `--set`."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        yield from (Text(printable(line)) for line in self.lines)
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True, style="bold")
        table.add_column(overflow="fold", max_width=24)
        for name, setting in self.settings.items():
            table.add_row(*(Text(printable(cell)) for cell in (name, *setting)))
        yield from ("", table) if self.settings else ()

    def __repr__(self) -> str:
        console = Console(width=120, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return captured.get()


def _docstrings(cls: type) -> dict[str, str]:
    """The strings that follow a class's own fields. Python does not keep them, so the source is read."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except (OSError, TypeError, SyntaxError):
        return {}
    found = {}
    for pair in pairwise(getattr(definition, "body", ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found


def meanings(cls: type[BaseModel]) -> dict[str, str]:
    """What each field is for: its own docstring, else that of the field that it replaces."""
    found: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        if issubclass(base, BaseModel) and base is not BaseModel:
            found |= _docstrings(base)
    return {name: about.description or found.get(name, "") for name, about in cls.model_fields.items()}


def _settings(group: str, settings: Settings, idle: Mapping[str, str] | None = None) -> dict[str, Setting]:
    """Its own, and then those of the parts that it has chosen."""
    values, found = settings.model_dump(mode="json"), {}
    for cls in (type(settings), *getattr(settings, "parts", dict)().values()):
        for name, meaning in meanings(cls).items():
            annotation = cls.model_fields[name].annotation
            if (words := choices(annotation)) and not all(word in meaning for word in words):
                meaning += f" One of {', '.join(f'`{word}`' for word in words)}."
            if idle and name in idle:
                meaning += f" Unused with {idle[name]}."
            value = typed(values[name], "-" if "..." in str(annotation) else "x")
            found.setdefault(f"{group}.{name}", Setting(value, meaning.strip()))
    return found


def _agent(name: str, task: Task, preset: str, overrides: Mapping[str, Any]) -> Description:
    cls = AGENTS.find(name)
    settings, train, tuned = resolve(cls, task, preset, overrides)
    shown = _settings("agent", settings, cls.idle(settings)) | _settings("train", train)
    for key in tuned:
        shown[key] = shown[key]._replace(meaning=f"{shown[key].meaning} Tuned for this task.")
    source = f"Values are for {task.name}, with the preset {preset}, by the recipe {settings.recipe}."
    return Description([f"{name}: {AGENTS[name].summary}", source], shown)


def _rule(name: str, task: Task, preset: str, overrides: Mapping[str, Any]) -> Description:
    """With the values that `ram` gives its settings."""
    rule = RULES.find(name)
    ram = resolve(AGENTS.find("ram"), task, preset, overrides)[0]
    given = ram.model_dump() | split_overrides(overrides)["agent"]
    settings = rule.Settings.parse(
        "agent", {key: given[key] for key in rule.Settings.names() if key in given}
    )
    how = f"Choose it with --set agent.rule={name}. Values are ram's on {task.name}."
    return Description([f"{name}: {RULES[name].summary}", how], _settings("agent", settings))


def _task(task: Task) -> Description:
    spec, lines = task.spec, task.describe()
    if task.name in TASKS or not lines:
        summary = TASKS[task.name].summary if task.name in TASKS else "a task made in Python"
        labels = (
            f"up to {spec.max_length} of {spec.end:,} symbols" if spec.sequence else f"{spec.end:,} classes"
        )
        colour, boxes = "grey" if spec.channels == 1 else "colour", "with" if spec.boxes else "without"
        scenes = f"Scenes are {spec.width}x{spec.height} {colour}, {boxes} boxes. Labels are {labels}."
        lines = [f"{task.name}: {summary}", scenes, *describe_geometry(spec), *lines]
    lines.append(f"The agents take the {recipe_of(spec)} recipe (--set agent.recipe changes it).")
    return Description(lines, _settings("task", task.settings))


def describe(
    name: str | os.PathLike[str] | Task,
    task: str | os.PathLike[str] | Task | None = None,
    *,
    preset: str = "small",
    settings: Mapping[str, Any] | None = None,
) -> Description:
    """An agent's or rule's settings as they would be on `task`, or a task's. For a path, also what was
    understood of the images there."""
    groups = split_overrides(settings)
    if isinstance(name, str) and (name in AGENTS or name in RULES):
        reads = name not in AGENTS or "text" in AGENTS.find(name).recipes
        made = make_task(_SHOWN_TASKS[0 if reads else -1] if task is None else task, **groups["task"])
        return (_agent if name in AGENTS else _rule)(name, made, preset, settings or {})
    if isinstance(name, str) and name not in TASKS and name == Path(name).stem and not Path(name).exists():
        raise unknown("name", name, [*AGENTS, *RULES, *TASKS])
    if task is not None or groups["agent"] or groups["train"]:
        raise UsageError("name the agent first, as in `glimpsegym describe ram captcha`")
    return _task(make_task(name, **groups["task"]))


def _table(title: str, about: str, columns: Mapping[str, Mapping[str, Setting]]) -> str:
    first = {key: setting for column in columns.values() for key, setting in column.items()}
    rows = [["setting", *columns, "meaning"], ["---"] * (len(columns) + 2)]
    for key, setting in first.items():
        rows.append(
            [f"`{key}`", *(c[key].value if key in c else "" for c in columns.values()), setting.meaning]
        )
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return f"### {title}\n\n{about}\n\n" + ("\n".join(lines) if first else "It has no settings.")


def reference() -> str:
    """The page `docs/settings.md`."""
    parts = [
        "# Settings",
        "Give a setting as `--set agent.glimpses=4`. Write a size as `40x54`, and a list as `16-32-64`. An "
        "agent's values follow from the task and the preset: `glimpsegym describe AGENT TASK` prints those "
        "of any other, and marks the settings that the chosen head or rule leaves unused.",
        "This page is generated from the code: `python -m glimpsegym.runners.describing > docs/settings.md`.",
        "## Agents",
        "The values are those of the `small` preset. An agent also has its head's and its rule's.",
    ]
    tasks = {name: make_task(name) for name in _SHOWN_TASKS}
    rules = {name: RULES.find(name).Settings for name in filter(RULES.built_in, RULES)}
    for name in filter(AGENTS.built_in, AGENTS):
        chosen = {
            f"`{task}`": resolve(AGENTS.find(name), made, "small", {})[0]
            for task, made in tasks.items()
            if recipe_of(made.spec) in AGENTS.find(name).recipes
        }
        shared = {
            f"agent.{key}" for key, by in AGENTS.find(name).Settings.offered().items() if by != "recipe"
        }
        columns = {
            task: {key: value for key, value in _settings("agent", settings).items() if key not in shared}
            for task, settings in chosen.items()
        }
        parts.append(_table(f"`{name}`", _sentence(AGENTS[name].summary), columns))
    for title, choice, options in (
        ("Heads", "head", {n: h.Settings for n, h in HEADS.items()}),
        ("Rules", "rule", rules),
    ):
        parts += [f"## {title}", "A recipe may replace these defaults."]
        for name, cls in options.items():
            parts.append(
                _table(f"`{name}`", f"With `agent.{choice}={name}`.", {"default": _settings("agent", cls())})
            )
    parts.append("## Tasks")
    own = {"default": _settings("task", OwnSettings())}
    parts.append(_table("Your own images", "A folder or a table, given by its path.", own))
    for name in filter(TASKS.built_in, TASKS):
        defaults = {"default": _settings("task", TASKS.find(name).Settings())}
        parts.append(_table(f"`{name}`", _sentence(TASKS[name].summary), defaults))
    train = {"default": _settings("train", TrainSettings())}
    parts += ["## Training", _table("Every run", "An agent's preset may replace these defaults.", train)]
    return "\n\n".join(parts) + "\n"


def _sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."


if __name__ == "__main__":
    print(reference(), end="")
