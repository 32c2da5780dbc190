"""The manual's tables of runs. Each fills the part of a page that bears its name."""

from collections.abc import Callable, Sequence
from typing import Any

from cells import Table, provenance
from experiments import DATA, Experiment
from lines import STYLES
from measured import Entry
from pages import table

from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs import make_task


def _scaling(side: int, agents: str, **more: Any) -> Experiment:
    settings = {"task.size": side} | {f"train.{name}": value for name, value in more.items()}
    return Experiment("cluttered-mnist", f"{agents}cnn:size={side // 2}", 3, settings=settings)


def _captcha(agents: str) -> Experiment:
    return Experiment("captcha", agents, settings={"train.test_scenes": 3000})


_FIVE, _CONTROLS = "soft,ram,cram,scout,cnn", "ram,ram-random,ram-oracle"
_LOOKING = "task, agent, accuracy, whole label, on target, steps"
_LONGER = {"task.min_length": 7, "task.max_length": 10, "task.scenes": 2000}
HEADLINE = [Experiment("captcha cluttered-mnist", _FIVE, 3, seeds=3)]
_RULES = "ram:rule=reinforce/leave-one-out/ppo/backprop/boxes"
_REAL_TEXT = Experiment(f"{DATA}/own/captchas", "soft,ctc,cnn,ram,cram", steps=2000, seeds=3)
_LINES = " ".join(f"{DATA}/lines/{name}" for name in STYLES)
_SIGNS = [Experiment("road-signs", "scout", 6, seeds=3), Experiment("road-signs", "cnn,soft,ram,cram", 6)]
_NARROW_CRAM = {
    **{f"agent.{layer}": 128 for layer in ("features", "hidden", "upper", "classifier")},
    **{"agent.reader": "16-32-64", "agent.patch": 12},
    **{"train.optimiser": "muon", "train.rate": 0.0015, "train.weight_decay": 0.05, "train.batch_size": 64},
}
_NAMES = {"`own/captchas`": "real CAPTCHAs", "right": "labels right"}

TABLES = {
    "readme": Table(
        [*HEADLINE, _REAL_TEXT, *_SIGNS],
        "task, agent, right, FLOPs, ONNX ms, steps",
        digest=True,
        names=_NAMES,
    ),
    "real-text": Table([_REAL_TEXT], "agent, whole label, accuracy, FLOPs, ONNX ms"),
    "lines": Table(
        [
            Experiment(_LINES, "soft,ram", steps=2000),
            Experiment(f"{DATA}/lines/stock", "soft,ram", steps=3000),
        ],
        "task, agent, whole label, steps",
        commands=False,
    ),
    "road-signs": Table(
        [
            _SIGNS[0],
            Experiment("road-signs", "scout:head=prior", 6),
            _SIGNS[1],
            Experiment("road-signs", "scout", 6, seeds=3, preset="pretrained"),
            Experiment(
                "road-signs", "cnn,scout:rule=boxes,ram:rule=boxes,cram:rule=boxes", 6, preset="pretrained"
            ),
        ],
        "preset, agent, accuracy, found, glimpses, FLOPs, ONNX ms, steps",
    ),
    "megapixel": Table(
        [Experiment("megapixel-mnist", "scout,scout:head=prior", 5)], "agent, accuracy, found, FLOPs, steps"
    ),
    "flowers": Table(
        [Experiment(f"{DATA}/own/flowers", "cnn,soft,cram", 3, preset="pretrained")],
        "agent, accuracy, FLOPs, ONNX ms, steps",
    ),
    "rules": Table(
        [Experiment("cluttered-mnist", _RULES, 2), Experiment("captcha", _RULES, 2)],
        "task, agent, validation, accuracy, on target, steps",
    ),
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
    "replication": Table(
        [
            Experiment("mnist translated-mnist cluttered-mnist-60", "ram", 10, preset="paper"),
            Experiment("cluttered-mnist-60", "cram", 10, preset="paper", settings=_NARROW_CRAM),
        ],
        "task, agent, published error, error, found, FLOPs, steps",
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
    "controls": Table([Experiment("cluttered-mnist", _CONTROLS), _captcha(_CONTROLS)], _LOOKING),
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
            figures = ((cnn.mean(name), cram.mean(name)) for name in ("parameters", "flops"))
            lines.append(
                [
                    f"`{task}`",
                    f"{published[task]:.1f}",
                    *(f"{a / b:.1f}" if a and b else "-" for a, b in figures),
                ]
            )
            used += [cnn, cram]
    header = ["`cnn` ÷ `cram`", "published parameters", "parameters", "FLOPs"]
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
