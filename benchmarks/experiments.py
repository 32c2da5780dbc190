"""Every training run behind the manual's tables, as `compare` commands."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from glimpsegym.runners import compare
from glimpsegym.runners.reporting.results import Result, Row
from glimpsegym.runners.store.config import with_settings
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.studies.jobs import Job
from glimpsegym.runners.studies.planning import plan


@dataclass
class Experiment:
    study: str
    tasks: str
    agents: str
    minutes: float = 4
    seeds: int = 1
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def command(self) -> str:
        words = [f"glimpsegym compare {self.tasks} --agents {self.agents}"]
        words += [f"--seeds {self.seeds}"] * (self.seeds > 1) + [f"--minutes {self.minutes:g}"]
        words += [f"--set {key}={value}" for key, value in self.settings.items()]
        return " ".join([*words, f"--out runs/{self.study}"])

    @property
    def _arguments(self) -> dict[str, Any]:
        shared = {"seeds": self.seeds, "minutes": self.minutes, "settings": self.settings}
        return shared | {"tasks": self.tasks.split(), "agents": self.agents, "out": Path("runs", self.study)}

    @cached_property
    def _jobs(self) -> list[Job]:
        return plan(**self._arguments, steps=None, preset="small")[1]

    @cached_property
    def rows(self) -> list[Row]:
        """One per task and agent, in the command's order. Runs that are missing are trained first.

        A folder is named by its settings, so runs from before a preset changed are never picked up.
        """
        folders = [RunFolder(job.path) for job in self._jobs]
        if not all(folder.finished and folder.record().test["latency_ms"] for folder in folders):
            compare(**self._arguments)
        seeds = defaultdict(list)
        for job, folder in zip(self._jobs, folders, strict=True):
            own = {key: value for key, value in job.config.overrides.items() if key not in self.settings}
            label = with_settings(job.config.agent, own)
            seeds[job.config.task, label].append(Result(folder, folder.config(), folder.record()))
        return [Row(label, results) for (_, label), results in seeds.items()]


def _scaling(side: int, agents: str, **more: Any) -> Experiment:
    settings = {"task.size": side} | {f"train.{name}": value for name, value in more.items()}
    return Experiment("scaling", "cluttered-mnist", f"{agents}cnn:size={side // 2}", 3, settings=settings)


def _captcha(agents: str) -> Experiment:
    return Experiment("papers", "captcha", agents, settings={"train.test_scenes": 3000})


_RULES = "ram:head=gaussian:reward=final,ram,ram-random,ram-oracle"
HEADLINE = [
    Experiment("headline", task, "soft,ram,cram,scout,cnn", 3, seeds=3)
    for task in ("captcha", "cluttered-mnist")
]
TABLE_ONE = [
    Experiment("papers", "cluttered-mnist cluttered-gtsrb", "cram,ram,draw,cnn"),
    Experiment("papers", "svhn", "cram,draw,cnn", settings={"task.size": 32}),
]
SIZE = [
    Experiment("papers", "cluttered-mnist", "cram,cram:resize=false:window=30"),
    Experiment("papers", "scaled-mnist", "cram,cram:resize=false:window=46"),
]
RULES = [Experiment("papers", "cluttered-mnist", _RULES), _captcha(_RULES)]
PRIORS = [
    _captcha("ram:head=prior"),
    Experiment("papers", "cluttered-gtsrb", "cram:head=prior"),
]
THESIS = [
    _captcha("soft,soft:boxes=false,crop"),
    Experiment("papers", "svhn", "soft,crop"),
]
PARTS = [_captcha("soft,soft:attention_loss=0,soft:transformer=off")]
SCALING = [
    _scaling(100, ""),  # the headline study has the other three
    _scaling(200, "scout,cram,cnn,", validations=3),
    _scaling(400, "scout,cram,cnn,", validations=3, test_scenes=1000),
]
BUDGETS = [
    Experiment("budgets", "cluttered-mnist", "scout", 1),
    Experiment("budgets", "cluttered-mnist", "scout", 10),
    Experiment("budgets", "mnist", "ram", 8),
]


def rows_of(experiments: list[Experiment]) -> list[Row]:
    return [row for experiment in experiments for row in experiment.rows]


def commands(experiments: list[Experiment]) -> str:
    return "```sh\n" + "".join(f"{experiment.command}\n" for experiment in experiments) + "```\n\n"
