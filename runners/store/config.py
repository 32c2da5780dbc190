"""Everything that decides a run, resolved and checked before any work starts."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ...agents.base import Agent
from ...agents.registry import AGENTS
from ...envs.registry import TASKS
from ...envs.scenes import TaskSpec
from ...envs.task import Task
from ...envs.usage.errors import UsageError
from ...envs.usage.settings import Settings
from ..machine import describe_machine
from ..plugins import source_of

FORMAT_VERSION = 1
DEFAULT_MINUTES = 3.0
GROUPS = ("agent", "task", "train")


class TrainSettings(Settings):
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 32
    rate: PositiveFloat = 3e-3
    """The peak learning rate: it warms up over 3% of the budget, and falls to zero over the last half."""
    optimiser: Literal["adam", "sgd"] = "adam"
    weight_decay: NonNegativeFloat = 0.0
    clip: NonNegativeFloat = 5.0
    """The largest gradient norm; 0 for no limit."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of matrix products and convolutions in training. The sensor and all scoring keep full precision."""
    threads: PositiveInt = 1
    compile: bool = False
    """Use `torch.compile`, which needs a C++ compiler and a minute or more before the first step."""
    capture: bool = False
    """On CUDA, replay the whole step as one graph."""
    validations: PositiveInt = 10
    """Points on the learning curve."""
    checkpoint_seconds: Annotated[float, Field(ge=0, le=60)] = 30.0
    test_scenes: PositiveInt | None = None
    """Score on this many test scenes, and validate on no more, instead of all."""


class RunConfig(BaseModel, frozen=True):
    """The contents of `run.json`."""

    format_version: int = FORMAT_VERSION
    agent: str
    task: str
    seed: int
    preset: str
    steps: int | None
    minutes: float | None
    overrides: dict[str, str]
    """What the user set, as typed."""
    agent_settings: dict[str, Any]
    task_settings: dict[str, Any]
    train: TrainSettings
    spec: TaskSpec
    fingerprint: str
    agent_plugin: str | None = None
    """The name of the file that defines the agent. It is shown in messages, and never imported."""
    task_plugin: str | None = None
    device: str
    versions: dict[str, str]
    hardware: str

    @property
    def budget(self) -> str:
        if self.steps:
            return f"{self.steps:,} steps"
        return f"{self.minutes:g} min" if self.minutes else "not trained here"

    @property
    def task_title(self) -> str:
        return Path(self.task).name

    @property
    def recipe(self) -> str:
        """A hash of all that decides the result, apart from the seed and the machine."""
        deciding = {"agent", "steps", "minutes", "agent_settings", "train", "spec", "fingerprint"}
        return hashlib.sha256(
            json.dumps(self.model_dump(include=deciding), sort_keys=True).encode()
        ).hexdigest()[:6]

    @property
    def plugin_flags(self) -> list[str]:
        files = dict.fromkeys(filter(None, (self.agent_plugin, self.task_plugin)))
        return [word for file in files for word in ("--plugin", file)]

    def agent_class(self) -> type[Agent]:
        if self.agent not in AGENTS and self.agent_plugin:
            raise _missing("agent", self.agent, self.agent_plugin)
        return AGENTS.find(self.agent)

    def task_source(self) -> str | Path:
        if self.task not in TASKS and self.task_plugin:
            raise _missing("task", self.task, self.task_plugin)
        return self.task

    def build_agent(self, spec: TaskSpec | None = None) -> Agent:
        """The untrained agent. It draws from torch's global generator."""
        cls = self.agent_class()
        return cls.build(spec or self.spec, cls.Settings.parse("agent", self.agent_settings))


def _missing(kind: str, name: str, plugin: str) -> UsageError:
    return UsageError(
        f"this run's {kind} {name!r} is a plug-in: start the command with `glimpsegym --plugin {plugin}`"
    )


def split_overrides(overrides: Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """`{"agent.patch": 8}` as `{"agent": {"patch": 8}, "task": {}, "train": {}}`."""
    groups: dict[str, dict[str, Any]] = {group: {} for group in GROUPS}
    for key, value in (overrides or {}).items():
        group, _, name = key.partition(".")
        if group not in groups or not name:
            raise UsageError(
                f"a setting starts with agent., task. or train., as in agent.glimpses=4; got {key!r}"
            )
        groups[group][name] = None if isinstance(value, str) and value.lower() == "none" else value
    return groups


def agent_name(agent: str | type[Agent]) -> str:
    """The agent's name. A class that has none is registered under its own, in lower case."""
    if isinstance(agent, str):
        return agent
    name = next((name for name in AGENTS if AGENTS.find(name) is agent), None)
    if name is None:
        AGENTS.register(name := agent.__name__.lower())(agent)
    return name


def with_settings(agent: str, overrides: Mapping[str, str]) -> str:
    """An agent as `--agents` takes it: `ram:glimpses=4:train.rate=0.01`."""
    return ":".join([agent, *(f"{key.removeprefix('agent.')}={value}" for key, value in overrides.items())])


def check_budget(steps: int | None, minutes: float | None) -> None:
    if steps is not None and minutes is not None:
        raise UsageError("give --steps or --minutes, not both")
    if (steps is not None and steps < 1) or (minutes is not None and not 0 < minutes < math.inf):
        raise UsageError("--steps and --minutes must be above zero")


def configure(
    agent: str | type[Agent],
    task: Task,
    *,
    steps: int | None,
    minutes: float | None,
    seed: int,
    preset: str,
    overrides: Mapping[str, Any] | None,
    device: torch.device,
) -> RunConfig:
    """A run's config, but for its fingerprint, which needs the data."""
    check_budget(steps, minutes)
    if not 0 <= seed < 2**26:
        raise UsageError(f"the seed must be from 0 to {2**26 - 1}")
    name, groups = agent_name(agent), split_overrides(overrides)
    cls = AGENTS.find(name)
    if cls.given_boxes and not task.spec.boxes:
        raise UsageError(
            f"{name} needs the true boxes, and {task.name} has none: choose another agent or task"
        )
    settings, training = cls.configure(task.spec, preset, groups["agent"])
    return RunConfig(
        agent=name,
        task=task.name,
        seed=seed,
        preset=preset,
        steps=steps,
        minutes=None if steps else minutes or DEFAULT_MINUTES,
        overrides={key: str(value) for key, value in (overrides or {}).items()},
        agent_settings=settings.model_dump(mode="json"),
        train=TrainSettings.parse("train", {**training, **groups["train"]}),
        agent_plugin=None if AGENTS.built_in(name) else source_of(cls),
        fingerprint="",
        **describe_task(task),
        **describe_machine(device),
    )


def describe_task(task: Task) -> dict[str, Any]:
    plugin = source_of(type(task)) if task.name in TASKS and not TASKS.built_in(task.name) else None
    return {"task_settings": task.settings.model_dump(mode="json"), "spec": task.spec, "task_plugin": plugin}
