"""Everything that decides a run, resolved and checked before any work starts."""

import hashlib
import json
import math
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import AfterValidator, BaseModel, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ...agents.base import Agent
from ...agents.recipes import recipe_of
from ...agents.registry import AGENTS, RULES
from ...envs.own.preparing import Preparation
from ...envs.registry import TASKS
from ...envs.scenes import TaskSpec
from ...envs.task import Task
from ...envs.usage.console import command_line
from ...envs.usage.errors import UsageError
from ...envs.usage.settings import Settings, typed
from ..identity import Reach, is_ours
from ..machine import describe_machine
from ..plugins import REGISTRIES, source_of
from .limits import MAX_PARAMETERS, at_most, check_spec, suspects, within_memory

FORMAT_VERSION = 3
DEFAULT_MINUTES = 3.0
GROUPS = ("agent", "task", "train")


class TrainSettings(Settings):
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 32
    """Scenes in one step."""
    rate: PositiveFloat = 3e-3
    """The peak learning rate: it warms up over 3% of the budget, and falls to zero over the last half."""
    optimiser: Literal["adam", "muon", "sgd"] = "adam"
    """AdamW; Muon for the matrices and AdamW for the rest; or SGD with momentum."""
    weight_decay: NonNegativeFloat = 0.0
    """It spares biases and norms."""
    clip: NonNegativeFloat = 5.0
    """The largest gradient norm; 0 for no limit."""
    balance: Annotated[float, Field(ge=0, le=1)] = 0.8
    """A rare class is drawn more often, until it has this much of an even share. The probabilities that the
    agent gives are corrected for it."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of matrix products and convolutions in training. The sensor and all scoring keep full precision."""
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    """CPU threads for one run."""
    compile: bool = False
    """Use `torch.compile`, which needs a C++ compiler and a minute or more before the first step."""
    capture: bool = False
    """On CUDA, replay the whole step as one graph."""
    validations: PositiveInt = 10
    """Points on the learning curve."""
    checkpoint_seconds: Annotated[float, Field(ge=0, le=60)] = 30.0
    """Between checkpoints."""
    test_scenes: PositiveInt | None = None
    """Score on this many test scenes, and validate on no more, instead of all."""


class Plugin(BaseModel, frozen=True):
    """An agent, task or rule of the user's."""

    file: str | None
    """The file that registers it, if one does. It is shown in messages, and never imported."""
    code: str | None
    """A hash of its code, if that was recorded. A run resumed with other code has both, joined by `+`."""


class Parent(BaseModel, frozen=True):
    """The run whose weights a run started from. Its figures include its own parents'."""

    path: str
    budget: str
    steps: int
    seconds: float
    weights: str
    """A hash of them."""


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
    tuned: dict[str, Any] = {}
    """The task's own settings for this agent, which replaced the recipe's."""
    agent_settings: dict[str, Any]
    task_settings: dict[str, Any]
    train: TrainSettings
    spec: Annotated[TaskSpec, AfterValidator(check_spec)]
    preparation: Preparation
    """How a file becomes a scene."""
    fingerprint: str
    """Of the training data."""
    feature_seconds: float | None = None
    """If it trains on cached features, how long they took to compute, outside its budget."""
    plugins: dict[Literal["agent", "rule", "task"], Plugin] = {}
    parent: Parent | None = None
    device: str
    versions: dict[str, str]
    hardware: str

    @property
    def budget(self) -> str:
        own = f"{self.minutes:g} min" if self.minutes else "not trained here"
        if self.steps:
            own = f"{self.steps:,} steps"
        return f"{self.parent.budget} + {own}" if self.parent else own

    @property
    def defaults(self) -> str:
        """Where the agent's defaults came from, in words."""
        recipe = self.agent_settings.get("recipe")
        words = f"the {self.preset} preset" + f" of the {recipe} recipe" * (
            bool(recipe) and self.preset != "paper"
        )
        tuned = ", ".join(f"{key}={typed(value)}" for key, value in self.tuned.items())
        words += f", with the task's own {tuned}" * bool(tuned)
        if self.feature_seconds is not None:
            words += (
                f". Its frozen features of whole photos were computed once, in {self.feature_seconds:,.0f} s "
                "outside the budget, and get no augmentation but any mirroring"
            )
        return words

    @property
    def task_title(self) -> str:
        return Path(self.task).name

    @property
    def code(self) -> str:
        """A hash of the user's code that made the run, or nothing if all of it is ours."""
        hashes = {kind: plugin.code for kind, plugin in self.plugins.items() if plugin.code}
        return _hash(hashes) if hashes else ""

    @property
    def identity(self) -> str:
        """A hash of all that decides the result, apart from the seed and the machine."""
        deciding = {"agent", "steps", "minutes", "agent_settings", "task_settings", "train", "spec"}
        start = self.parent and self.parent.weights
        return _hash([self.model_dump(include=deciding), self.fingerprint, self.code, start])

    @property
    def plugin_flags(self) -> list[str]:
        files = dict.fromkeys(plugin.file for plugin in self.plugins.values() if plugin.file)
        return [word for file in files for word in ("--plugin", file)]

    def _name(self, kind: str) -> str:
        return self.agent_settings["rule"] if kind == "rule" else getattr(self, kind)

    def require(self, *kinds: str) -> None:
        """Refuses to go on without the user's code of these kinds."""
        for kind, plugin in self.plugins.items():
            if kind not in kinds or self._name(kind) in REGISTRIES[kind]:
                continue
            subject = f"this run's {kind} {self._name(kind)!r}"
            if not plugin.file:
                raise UsageError(f"{subject} was made in Python: make it again, and pass it as `task`")
            raise UsageError(
                f"{subject} is a plug-in: start the command with "
                f"`{command_line(['glimpsegym', '--plugin', plugin.file])}`.\n"
                "That runs the file as Python, so give only one that you trust."
            )

    def user_classes(self, task: Task | None = None) -> dict[tuple[str, str], type]:
        """The classes that stand for the run's plug-ins now, by kind and name, where they are loaded."""
        names = [(kind, self._name(kind)) for kind in self.plugins]
        found = {
            (kind, name): REGISTRIES[kind].find(name) for kind, name in names if name in REGISTRIES[kind]
        }
        return found | ({("task", self.task): type(task)} if task and "task" in self.plugins else {})

    def changed_code(self, task: Task | None = None) -> dict[str, str]:
        """The kinds of plug-in whose loaded code is not the run's, each with its present hash."""
        now = {kind: Reach(cls).digest for (kind, _), cls in self.user_classes(task).items()}
        return {
            kind: now[kind]
            for kind, plugin in self.plugins.items()
            if kind in now and plugin.code and not plugin.code.endswith(now[kind])
        }

    def continued_with(self, changed: Mapping[str, str]) -> Self:
        """The config of a run that goes on with changed code, and so is like no run of either code."""
        mixed = {
            kind: Plugin(file=plugin.file, code=f"{plugin.code}+{changed[kind]}")
            if kind in changed
            else plugin
            for kind, plugin in self.plugins.items()
        }
        return self.model_copy(update={"plugins": mixed})

    def code_notice(self, kinds: Iterable[str]) -> str:
        """What to say of the `kinds` of plug-in whose code has changed."""
        names = " and ".join(f"{kind} {self._name(kind)!r}" for kind in kinds)
        trained = self.versions.get("python", "")
        if not trained.startswith("{}.{}.".format(*sys.version_info)):  # its bytecode is another
            return f"The code of {names} may not be the run's, which was trained under Python {trained}."
        return f"The code of {names} has changed since this run was trained: it is not the run's."

    def agent_class(self) -> type[Agent]:
        self.require("agent", "rule")
        return AGENTS.find(self.agent)

    def build_agent(self, spec: TaskSpec | None = None) -> Agent:
        """The untrained agent. It draws from torch's global generator."""
        cls, cure = self.agent_class(), self.cure("the agent's sizes", "agent.")
        settings = cls.Settings.parse("agent", self.agent_settings)
        too_many = UsageError(f"{self.agent} would pass the limit of {MAX_PARAMETERS:,} parameters.\n{cure}")
        with within_memory(f"building {self.agent}", cure), at_most(MAX_PARAMETERS, too_many):
            return cls.build(spec or self.spec, settings)

    def cure(self, otherwise: str, group: str = "") -> str:
        """What to do about a lack of memory."""
        own = {key: value for key, value in self.overrides.items() if key.startswith(group)}
        return f"Lower {suspects(own, otherwise)}."

    def within_memory(self) -> AbstractContextManager[None]:
        """Round training: turns a lack of memory into a message that names the settings."""
        cure = self.cure(f"train.batch_size={self.train.batch_size}")
        return within_memory(f"training {self.agent} on {self.train.batch_size:,} scenes a step", cure)


def _hash(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:6]


def split_overrides(overrides: Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """`{"agent.patch": 8}` as `{"agent": {"patch": 8}, "task": {}, "train": {}}`."""
    groups: dict[str, dict[str, Any]] = {group: {} for group in GROUPS}
    for key, value in (overrides or {}).items():
        group, _, name = key.partition(".")
        if group not in groups or not name:
            raise UsageError(
                f"a setting starts with agent., task. or train., as in agent.glimpses=4; got {key!r}"
            )
        groups[group][name] = value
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


def resolve(
    cls: type[Agent], task: Task, preset: str, overrides: Mapping[str, Any]
) -> tuple[Any, TrainSettings, dict[str, Any]]:
    """The agent's settings and the training's: the preset's, then the task's tuned ones, then the user's.
    Also the tuned ones that hold. They were chosen for the task's own recipe with no backbone, and serve no
    other."""
    tuned, recipe = {}, recipe_of(task.spec)
    other = (
        overrides.get("agent.recipe", recipe) != recipe
        or str(overrides.get("agent.backbone")).lower() != "none"
    )
    for names, values in task.tuned.items() if preset == "small" and not other else ():
        tuned |= values if cls.tuned_as in names.split() else {}
    known = {f"agent.{name}" for name in cls.Settings.names()}  # a copy may have dropped some
    tuned = {k: v for k, v in tuned.items() if k not in overrides and (k in known or k.startswith("train."))}
    groups = split_overrides(tuned | dict(overrides))
    settings, training = cls.configure(task.spec, preset, groups["agent"])
    tuned = {key: value for key, value in tuned.items() if key not in known or hasattr(settings, key[6:])}
    return settings, TrainSettings.parse("train", {**training, **groups["train"]}), tuned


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
    cls = AGENTS.find(name := agent_name(agent))
    if cls.given_boxes and not task.spec.boxes:
        raise UsageError(
            f"{name} needs the true boxes, and {task.name} has none: choose another agent or task"
        )
    settings, training, tuned = resolve(cls, task, preset, overrides or {})
    plugins = {} if AGENTS.built_in(name) else {"agent": _plugin(cls)}
    rule = getattr(settings, "rule", None)
    if isinstance(rule, str) and rule in RULES and not RULES.built_in(rule):
        plugins["rule"] = _plugin(RULES.find(rule))
    return RunConfig(
        agent=name,
        task=task.name,
        seed=seed,
        preset=preset,
        steps=steps,
        minutes=None if steps else minutes or DEFAULT_MINUTES,
        overrides={key: str(value) for key, value in (overrides or {}).items()},
        agent_settings=settings.model_dump(mode="json"),
        tuned=tuned,
        train=training,
        fingerprint="",
        **describe_task(task, plugins),
        **describe_machine(device),
    )


def _plugin(cls: type, registered: bool = True) -> Plugin:
    return Plugin(file=source_of(cls) if registered else None, code=Reach(cls).digest)


def describe_task(task: Task, plugins: Mapping[str, Plugin] | None = None) -> dict[str, Any]:
    """The task's part of a config. Its plug-in, if it is one, joins `plugins`."""
    plugins = dict(plugins or {})
    if not is_ours(type(task).__module__):
        plugins["task"] = _plugin(type(task), registered=task.name in TASKS)
    return {
        "task_settings": task.settings.model_dump(mode="json"),
        "spec": check_spec(task.spec),
        "preparation": getattr(task, "preparation", Preparation()),
        "plugins": plugins,
    }
