"""The exported agents against `cnn`, in ONNX Runtime. A graph runs its whole schedule whatever it sees, so
untrained weights take as long as trained ones."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from blots import Blots
from pages import table
from timing import alternate, ratio

from glimpsegym.agents.checks import random_scenes
from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs import Scenes, TaskSpec, make_task
from glimpsegym.runners.scoring.cost import flops
from glimpsegym.runners.scoring.export import as_input, checked_model, open_session


def measure() -> str:
    """The pretrained row needs timm, but not the weights."""
    signs = make_task("road-signs").spec
    rows = _rows("cluttered-mnist", Blots().spec, "small", ("scout", "ram", "cram", "soft"), {})
    for preset in ("small", "pretrained") if importlib.util.find_spec("timm") else ("small",):
        rows += _rows("road-signs", signs, preset, ("scout",), {"size": (signs.width, signs.height)})
    return table(["task", "preset", "agent", "`cnn`'s FLOPs ÷ its", "`cnn`'s time ÷ its"], rows, 3)


def _rows(
    task: str, spec: TaskSpec, preset: str, names: tuple[str, ...], cnn: dict[str, Any]
) -> list[list[str]]:
    scene = random_scenes(spec, 1)
    made = {name: _exported(name, spec, preset, {}, scene) for name in names}
    made["cnn"] = _exported("cnn", spec, preset, cnn, scene)
    times = alternate({name: call for name, (call, _) in made.items()}, seconds=0.3)
    return [
        [
            *(f"`{word}`" for word in (task, preset, name)),
            f"{made['cnn'][1] / made[name][1]:.1f}",
            ratio(times["cnn"], times[name]),
        ]
        for name in names
    ]


def _exported(
    name: str, spec: TaskSpec, preset: str, values: dict[str, Any], scene: Scenes
) -> tuple[Callable[[], object], float]:
    """A call that reads the scene, and its FLOPs."""
    torch.manual_seed(0)
    kind = AGENTS.find(name)
    agent = kind.build(spec, kind.configure(spec, preset, values)[0]).eval()
    session, given = open_session(checked_model(agent, scene.images)), as_input(scene.images)
    return lambda: session.run(None, given), flops(agent, scene)


if __name__ == "__main__":
    print(measure())
