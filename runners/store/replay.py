"""The first test scenes and an agent's trace of them, kept in the run folder. Pictures and reports
are drawn from these, so they need neither the data nor the agent's code."""

from dataclasses import fields
from typing import NamedTuple

import torch

from ...agents.base import Agent, Trace
from ...attention import Sensor
from ...envs.scenes import Scenes, TaskSpec
from ...envs.task import FrozenScenes, batch_size
from .folder import REPLAY, RunFolder, under


class Replay(NamedTuple):
    spec: TaskSpec
    scenes: Scenes
    trace: Trace
    zoom: tuple[float, float] = (2.0, 2.0)
    """The sensor's, which places the wider scales."""

    def label(self, row: int) -> str:
        return self.spec.text(self.scenes.labels[row])

    def answer(self, row: int) -> str:
        return self.spec.text(self.trace.symbols[row])

    def confidence(self, row: int) -> float:
        """The product of the answers' probabilities, END's included."""
        scored = self.spec.scored(self.trace.symbols[row, None])[0]
        return float(self.trace.confidences[row, scored].prod())


def replay_of(agent: Agent, scenes: Scenes) -> Replay:
    trace = agent.trace(scenes)
    on_cpu = {
        f.name: value.cpu()
        for f in fields(Trace)
        if isinstance(value := getattr(trace, f.name), torch.Tensor)
    }
    trace = Trace(**on_cpu, glimpses=[glimpse.cpu() for glimpse in trace.glimpses])
    zoom = getattr(agent, "sensor", Sensor()).zoom
    return Replay(agent.task_spec, scenes, trace, zoom[::-1] if agent.spec.direction == "ttb" else zoom)


def sample(scenes: FrozenScenes) -> Scenes:
    """One batch, spread over the split."""
    count = min(len(scenes), batch_size(scenes.task.spec))
    return scenes.take(torch.arange(count) * len(scenes) // count)


def save_replay(folder: RunFolder, replay: Replay) -> None:
    tensors = {f"scenes/{name}": value for name, value in replay.scenes._asdict().items()}
    tensors |= {f"trace/{name}": value for name, value in vars(replay.trace).items() if name != "glimpses"}
    tensors |= {
        f"glimpses/{turn}": (255 * seen).round().byte() for turn, seen in enumerate(replay.trace.glimpses)
    }
    folder.write_tensors(REPLAY, {k: v for k, v in tensors.items() if v is not None}, {"zoom": replay.zoom})


def load_replay(folder: RunFolder, spec: TaskSpec) -> Replay:
    tensors, notes = folder.tensors(REPLAY)
    with folder.reading(REPLAY):
        seen = under("glimpses", tensors)
        trace = Trace(
            **under("trace", tensors), glimpses=[seen[str(turn)] / 255 for turn in range(len(seen))]
        )
        return Replay(spec, Scenes(**under("scenes", tensors)), trace, tuple(notes["zoom"]))
