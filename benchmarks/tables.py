"""The manual's tables of runs. Each fills the part of a page that bears its name."""

from collections.abc import Callable, Sequence
from typing import Any

from cells import Table, provenance
from experiments import Experiment
from measured import Entry
from pages import table

from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs import make_task


def _scaling(side: int, agents: str, **more: Any) -> Experiment:
    settings = {"task.size": side} | {f"train.{name}": value for name, value in more.items()}
    return Experiment("cluttered-mnist", f"{agents}cnn:size={side // 2}", 3, settings=settings)


def _captcha(agents: str) -> Experiment:
    return Experiment("captcha", agents, settings={"train.test_scenes": 3000})


_FIVE, _RULES = "soft,ram,cram,scout,cnn", "ram:head=gaussian:reward=final,ram,ram-random,ram-oracle"
_LOOKING = "task, agent, accuracy, whole label, on target, steps"
_LONGER = {"task.min_length": 7, "task.max_length": 10, "task.scenes": 2000}
HEADLINE = [Experiment("captcha cluttered-mnist", _FIVE, 3, seeds=3)]

TABLES = {
    "readme": Table(HEADLINE, "task, agent, accuracy, FLOPs, ONNX ms, torch ms, steps", commands=False),
    "headline": Table(
        HEADLINE,
        "task, agent, accuracy, whole label, IoU, on target, values read, FLOPs, ONNX ms, torch ms, steps",
    ),
    "budgets": Table(
        [
            Experiment("cluttered-mnist", "scout", 1),
            Experiment("cluttered-mnist", "scout", 10),
            Experiment("mnist", "ram", 8),
        ],
        "task, agent, budget, error, on target, glimpses, FLOPs, steps",
    ),
    "scaling": Table(
        [
            _scaling(100, ""),  # the headline study has the other three
            _scaling(200, "scout,cram,cnn,", validations=3),
            _scaling(400, "scout,cram,cnn,", validations=3, test_scenes=1000),
        ],
        "agent, side, accuracy, on target, FLOPs, ONNX ms, torch ms, steps",
    ),
    "table-one": Table(
        [
            Experiment("cluttered-mnist cluttered-gtsrb", "cram,ram,draw,cnn"),
            Experiment("svhn", "cram,draw,cnn", settings={"task.size": 32}),
        ],
        "task, agent, published error, error, on target, FLOPs, steps",
    ),
    "size": Table(
        [
            Experiment("cluttered-mnist", "cram,cram:resize=false:window=30"),
            Experiment("scaled-mnist", "cram,cram:resize=false:window=46"),
        ],
        "task, agent, error, IoU, r, steps",
    ),
    "rules": Table([Experiment("cluttered-mnist", _RULES), _captcha(_RULES)], _LOOKING),
    "priors": Table([_captcha("ram:head=prior"), Experiment("cluttered-gtsrb", "cram:head=prior")], _LOOKING),
    "thesis": Table(
        [_captcha("soft,soft:boxes=false,crop"), Experiment("svhn", "soft,crop")],
        "task, agent, published accuracy, accuracy, whole label, published IoU, IoU, steps",
    ),
    "parts": Table(
        [_captcha("soft,soft:attention_loss=0,soft:transformer=off")],
        "agent, accuracy, whole label, IoU, FLOPs, steps, early",
    ),
    "lengths": Table(
        [Experiment("captcha", _FIVE, 3, seeds=3, scored_with=_LONGER)],
        "agent, accuracy, whole label, on target",
    ),
}


def cost(entries: Sequence[Entry]) -> str:
    published = {"cluttered-mnist": 169 / 20, "cluttered-gtsrb": 169 / 20, "svhn": 55 / 20}  # their table 2
    rows = {(row.key.task, row.label): row for row in TABLES["table-one"].rows(entries)}
    pairs = {task: (rows.get((task, "cnn")), rows.get((task, "cram"))) for task in published}
    lines, used = [], []
    for task, (cnn, cram) in pairs.items():
        if cnn and cram:
            figures = ((cnn.mean(name), cram.mean(name)) for name in ("parameters", "flops", "latency_ms"))
            lines.append(
                [
                    f"`{task}`",
                    f"{published[task]:.1f}",
                    *(f"{a / b:.1f}" if a and b else "-" for a, b in figures),
                ]
            )
            used += [cnn, cram]
    header = ["`cnn` ÷ `cram`", "published parameters", "parameters", "FLOPs", "torch ms"]
    return table(header, lines) + provenance(used) if lines else ""


def parameters() -> str:
    """Of the `paper` presets, counted as the code stands."""
    agents, lines = ("soft", "ram", "cram", "dram", "draw", "cnn", "crop"), []
    tasks = {"cluttered-mnist": {}, "cluttered-gtsrb": {}, "svhn": {"size": 32}, "captcha": {}}
    for task, settings in tasks.items():
        spec, counts = make_task(task, **settings).spec, []
        for agent in map(AGENTS.find, agents):
            built = agent.build(spec, agent.configure(spec, "paper", {})[0])
            counts.append(sum(weights.numel() for weights in built.parameters()) / 1e6)
        lines.append([f"`{task}`", *(f"{count:.{2 if count < 1 else 1}f}" for count in counts)])
    return table(["parameters, millions", *(f"`{agent}`" for agent in agents)], lines)


PARTS: dict[str, Callable[[Sequence[Entry]], str]] = {**TABLES, "cost": cost}
