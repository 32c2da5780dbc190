"""Controls that show whether looking was learned: `ram`, with its windows put elsewhere."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..attention import pixels, to_windows
from ..envs.draws import Draws
from ..envs.episode import Observation
from ..envs.scenes import Scenes, TaskSpec
from .parts import Move
from .ram import Ram, RamSettings
from .retina import text_opening
from .tracing import TraceLog
from .trajectory import Steer, Trajectory


class _Control(Ram):
    def __init__(self, spec: TaskSpec, settings: RamSettings) -> None:
        super().__init__(
            spec, settings.parse("agent", settings.model_dump() | {"head": "prior", "rule": "reinforce"})
        )

    @classmethod
    def idle(cls, settings: Any) -> dict[str, str]:
        unused = {"rule", "head", *settings.offered()} - {"pitch", "reward"}
        return super().idle(settings) | dict.fromkeys(unused, "a control, which has no policy")

    @property
    def rule(self) -> str:
        return "no policy"

    def centre(self, last: Tensor, turn: int, hint: Tensor) -> Tensor:
        raise NotImplementedError

    def hint(self, images: Tensor, boxes: Tensor | None) -> Any:
        return boxes

    def steering(self, images: Tensor, boxes: Tensor | None) -> Steer:
        hint = self.hint(images, boxes)
        return lambda move, turn: (self.centre(move.centre, turn, hint), move.size)

    def move(self, seen: Observation, state: Any, advance: bool) -> Move:
        """It stays where it is, until it is steered."""
        size = self.location_network.size.expand_as(seen.centre)
        return Move(seen.centre, size, torch.zeros_like(size[:, 0]))

    def rollout(self, scenes: Scenes, steer: Steer | None = None) -> Trajectory:
        return super().rollout(scenes, self.steering(scenes.images, scenes.boxes))

    def exit_points(
        self, images: Tensor, boxes: Tensor | None = None, steer: Steer | None = None
    ) -> Iterator[TraceLog]:
        return super().exit_points(images, steer=self.steering(images, boxes))


def _erfinv(values: Tensor) -> Tensor:
    """ONNX has `erf` and not its inverse: a closed-form approximation, then a step of Newton's."""
    log = (1 - values.square()).clamp(min=1e-6).log()
    middle = 2 / (0.147 * math.pi) + log / 2
    x = values.sign() * ((middle.square() - log / 0.147).sqrt() - middle).clamp(min=0.0).sqrt()
    return x - (x.erf() - values) * x.square().exp() * (math.sqrt(math.pi) / 2)


class RandomRam(_Control):
    """Glimpses anywhere or, on a sequence, draws them from the pointer's left-to-right prior."""

    def hint(self, images: Tensor, boxes: Tensor | None) -> Tensor:
        if self.training:
            return torch.randint(2**31, (images.shape[0],), device=images.device)
        # A checksum says nothing of where the object is, and gives a scene the same glimpses every time.
        return pixels(images, (8, 8) if self.spec.native else None).sum((1, 2, 3), dtype=torch.long)

    def centre(self, last: Tensor, turn: int, hint: Tensor) -> Tensor:
        anywhere, pitch = Draws(hint * 4096 + turn).uniform(-1, 1, 2), getattr(self.settings, "pitch", 0)
        if not pitch:
            return anywhere
        x, y = (2**0.5 * _erfinv(anywhere)).unbind(1)  # standard normal
        start, level = text_opening(self.spec)
        pitches = (turn % self.settings.glimpses == 0) + x / 3
        return torch.stack(
            [(last[:, 0] if turn else start) + pitches * 2 * pitch / self.spec.width, level + y / 4], 1
        )


class OracleRam(_Control):
    """Glimpses the centre of each true box, and the right edge once there are no more."""

    given_boxes = True

    def centre(self, last: Tensor, turn: int, hint: Tensor) -> Tensor:
        box = hint[:, turn // self.settings.glimpses]
        x, y, width, _ = to_windows(box, self.spec.width, self.spec.height).T
        return torch.stack([torch.where(width > 0, x, 1.0), y * (width > 0)], 1)
