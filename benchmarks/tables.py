"""The manual's tables of runs. Each fills the part of a page that bears its name."""

from collections.abc import Sequence
from dataclasses import replace

from cells import Table
from experiments import DATA, Experiment, Row
from pages import table

from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs import make_task

_OWN = f"{DATA}/own"
_FIVE, _READERS = "soft,ram,cram,scout,cnn", "ctc,soft,scout,ram:rule=survey,cram:rule=survey,ram,cram"
_DEFECTS = {"task.symbol": "36x36", "task.flip": True}

CAPTCHA = Experiment("captcha", _FIVE, 3)
WORDS = Experiment(f"{_OWN}/words", _READERS, 6)
NAMES = Experiment(f"{_OWN}/names", _READERS, 3)
PLATES = Experiment(f"{_OWN}/plates", _READERS, 3)
REAL_CAPTCHAS = Experiment(f"{_OWN}/captchas", "ctc,soft,scout,ram,cram", 0.5)
SIGNS = Experiment("road-signs", "mil,scout", 6, preset="pretrained")
CRACKS = Experiment(f"{_OWN}/cracks", "mil,scout", 2, preset="pretrained", settings=_DEFECTS)
SMALL_CRACKS = Experiment(f"{_OWN}/cracks", "mil,scout,ram,cram", 1, settings=_DEFECTS)
SCREWS = replace(CRACKS, tasks=f"{_OWN}/screws")
DIGITS = Experiment("cluttered-mnist", _FIVE, 0.5)
FLOWERS = Experiment(f"{_OWN}/flowers", _FIVE, 0.5)
PRETRAINED_FLOWERS = Experiment(f"{_OWN}/flowers", "cnn,scout", 0.5, preset="pretrained")


def _only(experiment: Experiment, agents: str) -> Experiment:
    """Other agents on the same terms. A row that two tables share is trained once."""
    return replace(experiment, agents=agents)


_LONGER = {"task.min_length": 7, "task.max_length": 10, "task.scenes": 1000, "train.test_scenes": 1000}
_CLUTTERED = _only(DIGITS, "ram,cram,scout,cnn")
_COST = "FLOPs, ONNX ms, budget, steps"

TABLES = {
    "readme": Table(
        [
            _only(WORDS, "ctc,soft,scout,ram:rule=survey,ram"),
            _only(PLATES, "ctc,soft,scout"),
            SIGNS,
            CRACKS,
            _only(SMALL_CRACKS, "ram"),
            PRETRAINED_FLOWERS,
            _only(FLOWERS, "cnn,cram"),
        ],
        "task, agent, preset, right, commonest answer, CER, AUC, FLOPs, ONNX ms, budget",
        digest=True,
        names={
            "`own/words`": "text: words",
            "`own/plates`": "text: plates",
            "`road-signs`": "search: road signs",
            "`own/cracks`": "search: cracks",
            "`own/flowers`": "object: flowers",
        },
    ),
    "text": Table(
        [CAPTCHA, REAL_CAPTCHAS, WORDS, NAMES, PLATES],
        f"task, agent, learns from, rule, right, commonest answer, CER, {_COST}",
    ),
    "search": Table(
        [SIGNS, CRACKS, SMALL_CRACKS, SCREWS],
        f"task, agent, preset, rule, right, commonest answer, balanced, AUC, found, {_COST}",
    ),
    "object": Table(
        [DIGITS, FLOWERS, PRETRAINED_FLOWERS],
        f"task, agent, preset, learns from, rule, right, commonest answer, values read, {_COST}",
    ),
    "rules": Table(
        [Experiment("cluttered-mnist", "ram:rule=reinforce/leave-one-out/ppo/backprop/boxes/survey", 0.5)],
        "agent, learns from, validation, right, commonest answer, on target, FLOPs, steps",
    ),
    "controls": Table(
        [
            _only(DIGITS, "ram,ram-random,ram-oracle"),
            Experiment("captcha", "ram,ram:head=prior", 0.75, settings={"train.test_scenes": 3000}),
        ],
        "task, agent, right, commonest answer, CER, on target, FLOPs, steps",
    ),
    "table-one": Table(
        [
            _only(DIGITS, "cram,ram,draw,cnn"),
            Experiment("cluttered-gtsrb", "cram,ram,draw,cnn", 0.5),
            Experiment("svhn", "cram,draw,cnn", 1, settings={"task.size": 32}),
        ],
        "task, agent, published error, error, commonest answer's error, parameters, FLOPs, ONNX ms, steps",
    ),
    "size": Table(
        [
            replace(DIGITS, agents="cram,cram:resize=false:window=30", seeds=3),
            Experiment("scaled-mnist", "cram,cram:resize=false:window=46", 0.5),
        ],
        "task, agent, right, commonest answer, IoU, r, FLOPs, steps",
    ),
    "thesis": Table(
        [
            Experiment(
                "captcha",
                "soft,soft:boxes=false,soft:attention_loss=0,soft:transformer=off,crop",
                0.5,
                settings={"train.test_scenes": 3000},
            )
        ],
        "agent, published characters, characters, right, commonest answer, published IoU, IoU, early, "
        "FLOPs, steps",
    ),
    "replication": Table(
        [Experiment("cluttered-mnist-60", "ram", 3, preset="paper")],
        "task, agent, published error, error, commonest answer's error, found, FLOPs, steps",
    ),
    "clutter": Table(
        [_CLUTTERED, replace(_CLUTTERED, scored_with={"task.clutter": 32, "train.test_scenes": 2000})],
        "agent, pieces, right, commonest answer, on target, FLOPs, steps",
    ),
    "lengths": Table(
        [replace(CAPTCHA, scored_with=_LONGER)],
        "agent, right, commonest answer, CER, on target, FLOPs, steps",
    ),
}
CHART = {
    "text: generated CAPTCHAs": CAPTCHA,
    "text: words in photos": WORDS,
    "search: road signs": SIGNS,
    "object: digits in clutter": DIGITS,
}
"""The README's chart has a panel for each."""


def rows_of(names: Sequence[str]) -> list[Row]:
    """The rows of these tables, each once, in the order of training: the README's first, and then the tables
    in turn. Last come the runs of the default `compare`, which `record` can take from its folder."""
    shown = [row for name in names for one in TABLES[name].experiments for row in one.rows()]
    first = {row.key for one in [*TABLES["readme"].experiments, *CHART.values()] for row in one.rows()}
    last = {row.key for row in CAPTCHA.rows()}
    once = {row.key: row for row in sorted(shown, key=lambda row: row.experiment.seeds)}
    rows = [once[key] for key in dict.fromkeys(row.key for row in shown)]
    return sorted(rows, key=lambda row: (row.key.trained in last, row.key not in first))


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
