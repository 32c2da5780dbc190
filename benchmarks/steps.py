"""The training step that users wait for: each default agent's, beside its own floor."""

import torch
from pages import table
from timing import alternate, ratio, spread
from training import Products

from glimpsegym.agents.registry import AGENTS as REGISTERED
from glimpsegym.envs import Task, make_task
from glimpsegym.envs.stream import SceneStream
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.training.step import Stepper

AGENTS = ("soft", "ram", "cram", "scout")
TASKS = {"captcha": {"scenes": 2048}, "cluttered-mnist": {}}


def measure(device: str) -> str:
    """On one thread, as `compare` runs them. A GPU has the captured step in the place of the floor."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    rows = []
    for name, settings in TASKS.items():
        task = make_task(name, **settings)
        rows += [[f"`{name}`", f"`{agent}`", *_cells(agent, task, device)] for agent in AGENTS]
    torch.set_num_threads(threads)
    other = "floor" if device == "cpu" else "captured"
    return table(["task", "agent", "batch", "ms a step", f"{other}, ms", f"{other} ÷ step"], rows, 2)


def _cells(name: str, task: Task, device: str) -> list[str]:
    agent = REGISTERED.find(name)
    settings, training = agent.configure(task.spec, "small", {})

    def stepper(capture: bool) -> Stepper:
        built = agent.build(task.spec, settings).to(device)
        return Stepper(built, SceneStream(task, 0, device), TrainSettings(**training, capture=capture))

    eager = stepper(capture=False)
    rivals = {"step": lambda: float(eager(0.6)["loss"])}
    if device == "cpu":
        with Products() as floor:
            rivals["step"]()
        rivals["other"] = floor
    else:
        captured = stepper(capture=True)
        rivals["other"] = lambda: float(captured(0.6)["loss"])
    step, other = alternate(rivals, rounds=7, seconds=0.4).values()
    times = [spread([1000 * seconds for seconds in each], ".1f") for each in (step, other)]
    return [str(eager.settings.batch_size), *times, ratio(other, step)]
