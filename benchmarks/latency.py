"""The exported agents against `cnn`, in ONNX Runtime. Untrained agents take all their looks. A trained
`scout` stops when it is sure, so it is also timed on real scenes."""

import importlib.util
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from pages import table
from timing import alternate, ratio

from glimpsegym.agents import Agent
from glimpsegym.agents.checks import random_scenes
from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs import Scenes, TaskSpec, make_task
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import train
from glimpsegym.runners.scoring.cost import flops, graph_of
from glimpsegym.runners.scoring.sessions import as_input, open_session

_STEPS, _SCENES = 2000, 128


def measure() -> str:
    """The pretrained row needs timm, but not the weights."""
    clutter, signs = make_task("cluttered-mnist"), make_task("road-signs").spec
    with tempfile.TemporaryDirectory() as folder:
        agents = {"`scout`, trained": train("scout", clutter, steps=_STEPS, out=folder).agent}
    agents |= {
        f"`{name}`": _untrained(name, clutter.spec, "small") for name in ("scout", "ram", "cram", "soft")
    }
    scenes = FrozenScenes(clutter, "test").take(slice(_SCENES))
    rows = _rows("cluttered-mnist", "small", agents, _untrained("cnn", clutter.spec, "small"), scenes)
    for preset in ("small", "pretrained") if importlib.util.find_spec("timm") else ("small",):
        cnn = _untrained("cnn", signs, preset, size=(signs.width, signs.height))
        agents = {"`scout`": _untrained("scout", signs, preset)}
        rows += _rows("road-signs", preset, agents, cnn, random_scenes(signs, 1))
    return table(["task", "preset", "agent", "`cnn`'s FLOPs ÷ its", "`cnn`'s time ÷ its"], rows, 3)


def _rows(task: str, preset: str, agents: dict[str, Agent], cnn: Agent, scenes: Scenes) -> list[list[str]]:
    made = {name: _exported(agent, scenes) for name, agent in (agents | {"cnn": cnn}).items()}
    times = alternate({name: call for name, (call, _) in made.items()}, seconds=0.3)
    return [
        [
            f"`{task}`",
            f"`{preset}`",
            name,
            f"{made['cnn'][1] / made[name][1]:.1f}",
            ratio(times["cnn"], times[name]),
        ]
        for name in agents
    ]


def _untrained(name: str, spec: TaskSpec, preset: str, **values: Any) -> Agent:
    torch.manual_seed(0)
    kind = AGENTS.find(name)
    return kind.build(spec, kind.configure(spec, preset, values)[0]).eval()


def _exported(agent: Agent, scenes: Scenes) -> tuple[Callable[[], object], float]:
    """A call that reads the scenes one by one, and its FLOPs."""
    session = open_session(graph_of(agent, scenes.images))
    singles = [scenes.take(slice(row, row + 1)) for row in range(len(scenes.labels))]
    inputs = [as_input(scene.images) for scene in singles]
    return lambda: [session.run(None, given) for given in inputs], sum(flops(agent, one) for one in singles)


if __name__ == "__main__":
    print(measure())
