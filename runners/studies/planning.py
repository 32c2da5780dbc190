"""Turns the arguments of `compare` into jobs: agents with their own settings, sweeps, tasks and seeds."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...agents.base import Agent
from ...agents.recipes import recipe_of
from ...agents.registry import AGENTS
from ...envs.registry import TASKS, make_task
from ...envs.task import Task
from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError, unknown
from ..plugins import UserCode
from ..reporting.reading import run_folders
from ..reporting.study import check_outputs
from ..store.config import RunConfig, agent_name, check_budget, configure, split_overrides, with_settings
from ..store.folder import RunFolder, slug
from ..training.readiness import introduce
from . import DEFAULT_AGENTS, USUAL_AGENTS
from .jobs import Job

Tasks = str | os.PathLike[str] | Task | Sequence[str | os.PathLike[str] | Task]
Agents = str | Sequence[str | type[Agent]]
MAX_RUNS = 10_000


class Variant(NamedTuple):
    agent: str
    own: dict[str, str]
    """Its own settings, with their `agent.`, `task.` or `train.`."""


def variants(agents: Agents) -> list[Variant]:
    """`soft,ram:glimpses=2/4:scales=1/3` is five variants."""
    found = []
    for entry in [agents] if isinstance(agents, str | type) else agents:
        for text in filter(None, map(str.strip, agent_name(entry).split(","))):
            name, *pairs = map(str.strip, text.split(":"))
            AGENTS.find(name)
            sweeps = {}
            for key, equals, values in (pair.partition("=") for pair in pairs):
                if not equals or "" in values.split("/"):
                    raise UsageError(
                        f"in {text!r}, write each setting as NAME=VALUE, or NAME=A/B to sweep it"
                    )
                sweeps[key if "." in key else f"agent.{key}"] = values.split("/")
            choices = itertools.islice(itertools.product(*sweeps.values()), MAX_RUNS + 1)
            found += [Variant(name, dict(zip(sweeps, choice, strict=True))) for choice in choices]
    if not found:
        raise UsageError("name at least one agent, as in --agents soft,ram")
    return found


def plan(
    tasks: Tasks,
    agents: Agents,
    *,
    seeds: int,
    steps: int | None,
    minutes: float | None,
    out: str | os.PathLike[str] | None,
    preset: str,
    settings: Mapping[str, Any] | None,
    dry: bool = False,
) -> tuple[Path, list[Job]]:
    """The study's folder and its jobs. A job's folder is named by its content, so a changed setting,
    changed data or changed code can never be mistaken for a run that is already there. A `dry` plan opens
    no built-in task's data."""
    check_budget(steps, minutes)
    tasks = [tasks] if isinstance(tasks, str | os.PathLike | Task) else list(tasks)
    usual, shared = agents == DEFAULT_AGENTS, dict(settings or {})
    chosen = variants(list(dict.fromkeys(",".join(USUAL_AGENTS.values()).split(","))) if usual else agents)
    if not 1 <= len(tasks) * len(chosen) * seeds <= MAX_RUNS:
        raise UsageError(f"a study has from 1 to {MAX_RUNS:,} runs: check --seeds and the sweeps")
    known = {v.agent: {f"agent.{name}" for name in AGENTS.find(v.agent).Settings.names()} for v in chosen}
    _refuse_unknown(shared, known.values())

    made: dict[tuple, Task] = {}
    drafts = []
    for (number, task), variant in itertools.product(enumerate(tasks), chosen):
        usable = {
            key: value
            for key, value in shared.items()
            if not key.startswith("agent.") or key in known[variant.agent]
        }
        overrides = usable | variant.own
        values = split_overrides(overrides)["task"]
        if (key := (number, repr(sorted(values.items())))) not in made:
            made[key] = make_task(task, **values)
        recipe = shared.get("agent.recipe", recipe_of(made[key].spec))
        if usual and variant.agent not in USUAL_AGENTS.get(recipe, variant.agent).split(","):
            continue
        config = configure(
            variant.agent,
            made[key],
            steps=steps,
            minutes=minutes,
            seed=0,
            preset=preset,
            overrides=overrides,
            device=torch.device("cpu"),
        )
        drafts.append((variant, config, key))

    _refuse_unknown(shared, [known[variant.agent] for variant, _, _ in drafts])
    _refuse_idle_sweeps([config for _, config, _ in drafts])
    titles = [slug(config.task_title) for _, config, _ in drafts]
    folder = (
        Path(out) if out is not None else Path("runs", slug("-".join(["compare", *dict.fromkeys(titles)])))
    )
    check_outputs(folder)
    for line in dict.fromkeys(f"On {c.task_title}, {c.agent} takes {c.defaults}." for _, c, _ in drafts):
        notice(line)
    fingerprints = {
        key: _recorded(folder, task) if dry and TASKS.built_in(task.name) else introduce(task)
        for key, task in made.items()
    }
    jobs: dict[Path, Job] = {}
    codes = [UserCode.of(config.user_classes(made[key])) for _, config, key in drafts]
    for seed, ((variant, config, key), code) in itertools.product(
        range(seeds), zip(drafts, codes, strict=True)
    ):
        config = config.model_copy(update={"seed": seed, "fingerprint": fingerprints[key]})
        path = _place(folder, config)
        title = with_settings(*variant)
        title += f" on {config.task_title}" * (len(tasks) > 1) + f", seed {seed}" * (seeds > 1)
        jobs.setdefault(path, Job(title, path, config, code, made[key]))
    return folder, list(jobs.values())


def _recorded(folder: Path, task: Task) -> str:
    """The fingerprint that a run in `folder` has noted for this built-in task, if there is one."""
    wanted = task.name, task.settings.model_dump(mode="json"), task.spec, f"v{task.version}"
    for run in run_folders(folder):
        with contextlib.suppress(UsageError):
            config = run.config()
            if (config.task, config.task_settings, config.spec, config.fingerprint.split("-")[0]) == wanted:
                return config.fingerprint
    return ""


def _refuse_unknown(settings: Mapping[str, Any], known: Iterable[set[str]]) -> None:
    names = set().union(*known)
    for name in split_overrides(settings)["agent"]:
        if f"agent.{name}" not in names:
            raise unknown("setting", f"agent.{name}", sorted(names))


def _refuse_idle_sweeps(configs: Sequence[RunConfig]) -> None:
    """Runs that differ only in settings that do nothing would show chance as an effect."""
    first_of: dict[str, dict[str, Any]] = {}
    for config in configs:
        cls, values = config.agent_class(), config.agent_settings
        idle = cls.idle(cls.Settings.parse("agent", values))
        active = {name: value for name, value in values.items() if name not in idle}
        values = (
            split_overrides(config.overrides)["agent"] | values
        )  # with those of parts that were not chosen
        first = first_of.setdefault(
            config.model_copy(update={"agent_settings": active}).identity + config.task, values
        )
        for name, why in idle.items():
            if first.get(name) != values.get(name):
                raise UsageError(
                    f"agent.{name} does nothing for {config.agent} with {why}: leave it out of the sweep"
                )


def _place(folder: Path, config: RunConfig) -> Path:
    """The run's folder. One that was resumed with other code keeps its name, and is passed over."""
    stem = f"{slug(config.task_title)}-{config.agent}-{config.identity}-seed{config.seed}"
    path, numbers = folder / stem, itertools.count(2)
    with contextlib.suppress(UsageError):  # not begun, or damaged, which the study reports
        while RunFolder(path).config().code != config.code:
            path = folder / f"{stem}-{next(numbers)}"
    return path
