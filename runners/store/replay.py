"""Some test scenes and an agent's trace of them, kept in the run folder. Pictures and reports are
drawn from these, so they need neither the data nor the agent's code."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...agents.base import Agent, Trace
from ...attention import Sensor, pixels
from ...envs.drawing import zoom_to_fit
from ...envs.own.task import OwnImages
from ...envs.scenes import Scenes, TaskSpec
from ...envs.task import FrozenScenes, batch_size
from .folder import REPLAY, RunFolder, under

_PHOTOS = 12  # that a replay of large photos keeps
_BY_GLIMPSE = ("windows", "guesses", "certainties")


class Replay(NamedTuple):
    spec: TaskSpec
    scenes: Scenes
    """Large photos are shrunk once saved. Boxes and windows stay in the pixels of `spec`."""
    trace: Trace
    zoom: tuple[float, float] = (2.0, 2.0)
    """The sensor's, which places the wider scales."""
    names: tuple[str, ...] = ()
    """Each scene's file or number, where that is kept."""

    @property
    def size(self) -> int:
        """How many scenes it holds."""
        return len(self.scenes.labels)

    def label(self, row: int) -> str:
        return self.spec.text(self.scenes.labels[row])

    def answer(self, row: int) -> str:
        return self.spec.text(self.trace.symbols[row])

    def confidence(self, row: int) -> float:
        """The product of the answers' probabilities, END's included."""
        scored = self.spec.scored(self.trace.symbols[row, None])[0]
        return float(self.trace.confidences[row, scored].prod())

    def take(self, rows: Tensor) -> "Replay":
        parts = {name: part[rows] for name, part in _tensors(self.trace).items()}
        trace = Trace(**parts, glimpses=[seen[rows] for seen in self.trace.glimpses])
        names = tuple(self.names[row] for row in rows.tolist() if self.names)
        return self._replace(scenes=self.scenes.take(rows), trace=trace, names=names)


def _tensors(trace: Trace) -> dict[str, Any]:
    return {name: part for name, part in vars(trace).items() if isinstance(part, Tensor)}


def _joined(traces: Sequence[Trace]) -> Trace:
    """The traces of several batches as one, on the CPU. A batch that ended early repeats its last glimpse."""

    def join(name: str) -> Tensor:
        parts = [getattr(trace, name).cpu() for trace in traces]
        if name in _BY_GLIMPSE:
            turns = torch.arange(max(part.shape[1] for part in parts))
            parts = [part[:, turns.clamp(max=part.shape[1] - 1)] for part in parts]
        return torch.cat(parts)

    def seen(turn: int, like: Tensor) -> Tensor:
        shape = like.shape[1:]
        return torch.cat(
            [
                t.glimpses[turn].cpu() if turn < len(t.glimpses) else torch.zeros(len(t.symbols), *shape)
                for t in traces
            ]
        )

    longest = max((trace.glimpses for trace in traces), key=len)
    parts: dict[str, Any] = {name: join(name) for name in _tensors(traces[0])}
    return Trace(**parts, glimpses=[seen(turn, like) for turn, like in enumerate(longest)])


def replay_of(agent: Agent, scenes: Scenes) -> Replay:
    spec, zoom = agent.task_spec, getattr(agent, "sensor", Sensor()).zoom
    size = batch_size(spec)
    batches = (scenes.take(slice(start, start + size)) for start in range(0, len(scenes.labels), size))
    trace = _joined([agent.trace(batch) for batch in batches])
    return Replay(spec, scenes, trace, (zoom[1], zoom[0]) if spec.direction == "ttb" else zoom)


def _in_turn(labels: Tensor) -> Tensor:
    """An order of scenes in which the classes take turns, and each keeps its own order. Sequences stay."""
    if labels.shape[1] > 1:
        return torch.arange(len(labels))
    met: Counter[int] = Counter()
    turns = []
    for label in labels[:, 0].tolist():
        turns.append(met[label])
        met[label] += 1
    return torch.tensor(turns).argsort(stable=True)


def _choose(scenes: FrozenScenes, among: Tensor, most: int | None = None) -> Tensor:
    """Some of the positions `among`, spread over them, with the classes taking turns."""
    spec = scenes.task.spec
    count = min(len(among), _PHOTOS if spec.native else batch_size(spec), most or len(among))
    even = torch.zeros(len(among), dtype=torch.bool)
    even[torch.arange(count) * len(among) // count] = True
    among = torch.cat([among[even], among[~even]])
    if spec.sequence:
        return among[:count]
    labels = torch.cat([scenes.take(some).labels for some in among.split(batch_size(spec))])
    return among[_in_turn(labels)[:count]]


def sample(scenes: FrozenScenes) -> Scenes:
    """The scenes that a run keeps: the same for every agent."""
    return scenes.take(_choose(scenes, torch.arange(len(scenes))))


def mistakes(agent: Agent, scenes: FrozenScenes, most: int, right: Tensor | None = None) -> Replay:
    """Scenes that the agent answers wrongly; perhaps none. `right`, a number per scene from a pass that
    is already made, saves making another."""
    if right is None:
        right = torch.cat([(agent.trace(batch).symbols.cpu() == batch.labels).all(1) for batch in scenes])
    wrong = (right == 0).nonzero()[:, 0]
    if not len(wrong):
        return replay_of(agent, scenes.take(slice(1))).take(wrong)
    chosen = _choose(scenes, wrong, most)
    return replay_of(agent, scenes.take(chosen))._replace(names=names_of(scenes, chosen))


def names_of(scenes: FrozenScenes, positions: Tensor) -> tuple[str, ...]:
    """The files of some test scenes, or else their numbers."""
    files = scenes.task.files("test") if isinstance(scenes.task, OwnImages) else None
    return tuple(files[row] if files else f"test scene {row}" for row in scenes.rows[positions].tolist())


def kept_size(spec: TaskSpec) -> tuple[int, int]:
    """The size at which a scene is drawn, or its own if that is smaller."""
    zoom = min(1, zoom_to_fit(spec.width, spec.height))
    return max(1, round(spec.width * zoom)), max(1, round(spec.height * zoom))


def save_replay(folder: RunFolder, replay: Replay, name: str = REPLAY) -> None:
    spec, scenes = replay.spec, replay.scenes
    if spec.native:
        width, height = kept_size(spec)
        none = torch.zeros(0, spec.channels, height, width, dtype=torch.uint8)
        scenes = scenes._replace(images=pixels(scenes.images, (width, height)) if replay.size else none)
    tensors = {f"scenes/{key}": part for key, part in scenes._asdict().items() if part is not None}
    tensors |= {f"trace/{key}": part for key, part in _tensors(replay.trace).items()}
    tensors |= {
        f"glimpses/{turn}": (255 * seen).round().byte() for turn, seen in enumerate(replay.trace.glimpses)
    }
    folder.write_tensors(name, tensors, {"zoom": replay.zoom, "names": replay.names})


def load_replay(folder: RunFolder, spec: TaskSpec, name: str = REPLAY) -> Replay:
    tensors, notes = folder.tensors(name)
    with folder.reading(name):
        seen, scenes = under("glimpses", tensors), Scenes(**under("scenes", tensors))
        trace = Trace(
            **under("trace", tensors), glimpses=[seen[str(turn)] / 255 for turn in range(len(seen))]
        )
        if len({len(part) for part in tensors.values()}) > 1 or scenes.images.shape[1] != spec.channels:
            raise ValueError("its scenes are not this run's")
        for symbols in (scenes.labels, trace.symbols, trace.guesses):
            if symbols is not None and (
                symbols.shape[-1] != spec.slots or (symbols != symbols.clamp(0, spec.end)).any()
            ):
                raise ValueError("its labels are not this run's")
        names = tuple(map(str, notes.get("names", ())))
        return Replay(spec, scenes, trace, tuple(notes["zoom"]), names).take(_in_turn(scenes.labels))
