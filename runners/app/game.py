"""The user as the agent: one episode of the Gymnasium environment, played by clicking and typing."""

import re
from typing import Any

import numpy as np
import torch

from ...agents.base import Trace
from ...attention import to_boxes
from ...envs.drawing import to_picture
from ...envs.gym import GlimpseEnv
from ...envs.scenes import Scenes, TaskSpec
from ...envs.usage.errors import UsageError
from ..reporting.playback import data_url
from ..store.replay import Replay
from .lineup import Given


class Game:
    """The environment takes one symbol a step, and each step uses up a glimpse. The user types a whole
    answer at the end, so those steps are added to the environment's usual budget."""

    def __init__(self, spec: TaskSpec, scene: Scenes) -> None:
        self.spec, self.scene, task = spec, scene, Given(spec, scene)
        self.budget = GlimpseEnv(task, split="test").budget
        self.env = GlimpseEnv(task, split="test", glimpses=self.budget + spec.slots - 1)
        self.seen = [self.env.reset(options={"scenes": scene})[0]]
        self.symbols: list[int] | None = None
        """The answer, once it is given."""
        self.reward = 0.0

    def look(self, x: float, y: float, zoom: float = 1) -> None:
        """At a centre in [-1, 1], with a window `zoom` times the size of the opening one."""
        if self.symbols is not None:
            raise UsageError("This scene is answered: start a new one.")
        if len(self.seen) >= self.budget:
            raise UsageError("You have no glimpses left: give your answer.")
        action = {
            "centre": np.array([x, y]),
            "size": zoom * self.seen[0]["size"],
            "answer": self.spec.end + 1,
        }
        self.seen.append(self.env.step(action)[0])

    def answer(self, text: str) -> None:
        if self.symbols is not None:
            raise UsageError("This scene is answered: start a new one.")
        self.symbols = _symbols(text, self.spec)
        window = {name: self.seen[-1][name] for name in ("centre", "size")}
        for symbol in self.symbols + [self.spec.end] * self.spec.sequence:
            self.reward += self.env.step(window | {"answer": symbol})[1]

    def view(self) -> dict[str, Any]:
        """All that the page gets before the answer: the observations, and never the image or its label."""
        return {
            "width": self.spec.width,
            "height": self.spec.height,
            "budget": self.budget,
            "over": self.symbols is not None,
            "glimpses": list(map(self._scales, self.seen)),
        }

    def _scales(self, observation: dict[str, np.ndarray]) -> list[dict[str, Any]]:
        glimpse, centre, size = (
            torch.from_numpy(observation[name]) for name in ("glimpse", "centre", "size")
        )
        sizes = self.env.sensor.sizes(size)
        boxes = to_boxes(torch.cat([centre.expand_as(sizes), sizes], 1), self.spec.width, self.spec.height)
        patches = (255 * glimpse).round().byte().split(self.spec.channels)
        return [
            {"box": box, "image": data_url(to_picture(patch))}
            for box, patch in zip(boxes.tolist(), patches, strict=True)
        ]

    def replay(self) -> Replay:
        """The answered episode, in the form of an agent's."""
        spec, given = self.spec, self.symbols or []
        windows = torch.tensor(np.array([[*one["centre"], *one["size"]] for one in self.seen]))
        trace = Trace(
            symbols=torch.tensor([given + [spec.end] * (spec.slots - len(given))]),
            confidences=torch.ones(1, spec.slots),
            values_read=torch.tensor([sum(one["glimpse"].size for one in self.seen)]),
            windows=to_boxes(windows, spec.width, spec.height)[None],
            used=torch.tensor([len(self.seen)]),
            glimpses=[torch.from_numpy(one["glimpse"])[None] for one in self.seen],
        )
        return Replay(spec, self.scene, trace, self.env.sensor.zoom)


def _symbols(text: str, spec: TaskSpec) -> list[int]:
    """An answer as indices. A letter that the task has in only one case may be typed in either."""
    indices = {symbol.swapcase(): index for index, symbol in enumerate(spec.alphabet)}
    indices |= {symbol: index for index, symbol in enumerate(spec.alphabet)}
    if spec.sequence:
        longest_first = sorted(indices, key=len, reverse=True)
        parts = re.findall("|".join([*map(re.escape, longest_first), "."]), text.strip(), re.S)
    else:
        parts = [text] if text else []
    if not parts and not spec.empty:
        raise UsageError("Type what you read first." if spec.sequence else "Choose a class first.")
    if strange := [part for part in parts if part not in indices]:
        raise UsageError(f"{strange[0]!r} is in no label of this task.")
    if len(parts) > spec.max_length:
        raise UsageError(f"No label of this task has more than {spec.max_length} symbols.")
    return [indices[part] for part in parts]
