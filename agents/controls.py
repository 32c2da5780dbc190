"""Controls that show whether looking was learned: `ram` with its moves overridden."""

import math
from typing import Any

import torch
from torch import Tensor

from ..attention import pixels, to_windows
from ..envs.draws import Draws
from ..envs.episode import Observation
from ..envs.scenes import TaskSpec
from .glimpse import GlimpseAgent
from .parts import Move, text_opening
from .ram import Ram, RamSettings


class _Control(Ram):
    def __init__(self, spec: TaskSpec, settings: RamSettings) -> None:
        super().__init__(
            spec, settings.model_copy(update={"head": "prior", "rule": "reinforce"})
        )  # no policy

    @classmethod
    def idle(cls, settings: GlimpseAgent.Settings) -> dict[str, str]:
        unused = (
            "rule",
            "head",
            "keys",
            "gaps",
            "salience",
            "spread",
            "entropy",
            "policy_weight",
            "policy_after",
        )
        return super().idle(settings) | dict.fromkeys(unused, "a control, which has no policy")

    @property
    def rule(self) -> str:
        return "no policy"

    def choose(self, seen: Observation, state: Any, turn: int, hint: Tensor | None) -> Move:
        assert hint is not None
        last = seen.centre if turn else self.sensor_start(seen)
        size = self.location_network.size.expand_as(last)
        return Move(self.centre(last, turn, hint), size, torch.zeros_like(size[:, 0]))

    def sensor_start(self, opening: Observation) -> Tensor:
        """Just before a text, even if the opening was a glance at the whole image."""
        return torch.stack([torch.full_like(opening.centre[:, 0], v) for v in text_opening(self.spec)], 1)

    def centre(self, last: Tensor, turn: int, hint: Tensor) -> Tensor:
        raise NotImplementedError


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
        anywhere = Draws(hint * 4096 + turn).uniform(-1, 1, 2)
        if not self.settings.pitch:
            return anywhere
        x, y = (2**0.5 * _erfinv(anywhere)).unbind(1)  # standard normal
        pitches = (turn % self.settings.glimpses == 0) + x / 3
        return torch.stack(
            [
                last[:, 0] + pitches * 2 * self.settings.pitch / self.spec.width,
                text_opening(self.spec)[1] + y / 4,
            ],
            1,
        )


class OracleRam(_Control):
    """Glimpses the centre of each true box, and the right edge once there are no more."""

    given_boxes = True

    def hint(self, images: Tensor, boxes: Tensor | None) -> Tensor | None:
        return boxes

    def centre(self, last: Tensor, turn: int, hint: Tensor) -> Tensor:
        x, y, width, _ = to_windows(
            hint[:, turn // self.settings.glimpses], self.spec.width, self.spec.height
        ).T
        return torch.stack([torch.where(width > 0, x, 1.0), y * (width > 0)], 1)
