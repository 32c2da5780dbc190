"""The true boxes teach the policy in training. The agent never sees them at test time."""

import torch
from torch import Tensor

from ...attention import to_windows
from ...envs.scenes import Scenes
from ..base import masked_mean
from ..parts import Move, moved_inside
from .rule import Figures, Play, Unrewarded

_LED_UNTIL = 0.7  # the share of training over which the teacher lets go
_JITTER = 0.2  # of a box's size, either way
_MISS = 0.3  # of a box's size


class Boxes(Unrewarded):
    needs_boxes, noisy = True, False

    def loss(self, scenes: Scenes) -> Figures:
        return self.agent.imitate(scenes) if self.agent.imitate else super().loss(scenes)

    def targets(self, scenes: Scenes, turn: int) -> Tensor:
        """The windows `(batch, targets, 4)` that move number `turn` should find."""
        spec, slot = self.agent.spec, turn // self.settings.glimpses
        assert scenes.boxes is not None
        if not spec.sequence:
            return to_windows(scenes.boxes, spec.width, spec.height)
        box, before = scenes.boxes[:, slot], scenes.boxes[:, max(0, slot - 1)]
        # END is read one pitch after the last symbol.
        after = torch.cat([before[:, :1] + spec.spacing, before[:, 1:]], 1)
        return to_windows(box.where(box[:, 2:3] > 0, after)[:, None], spec.width, spec.height)

    def play(self, scenes: Scenes) -> Play:
        """At first, each symbol's last look is led to its box, so that the reader has something to read."""

        def steer(move: Move, turn: int) -> tuple[Tensor, Tensor]:
            if (turn + 1) % self.settings.glimpses:
                return move.centre, move.size
            centre, size = self.targets(scenes, turn)[:, 0].split(2, 1)
            led = torch.rand_like(size[:, :1]) * _LED_UNTIL > self.agent.progress
            if self.agent.spec.sequence:  # a window on another symbol would be taught the wrong name
                led = led | ((move.centre - centre).abs() > 2 * _MISS * size).any(1, keepdim=True)
            near = centre + 2 * _JITTER * size * (2 * torch.rand_like(size) - 1)
            if getattr(self.settings, "inside", False):
                near = moved_inside(near, move.size)
            return torch.where(led & (size > 0), near, move.centre), move.size

        return self.grade(self.agent.rollout(scenes, steer), scenes)

    def terms(self, play: Play) -> Figures:
        misses = [
            self.policy_of(move).miss(self.targets(play.scenes, turn)) for turn, move in enumerate(play.moves)
        ]
        return {"policy": masked_mean(play.by_move(misses), play.counted)}

    def entropy_weight(self) -> float:
        return 0.0

    def policy_weight(self) -> Tensor:
        return torch.full_like(self.agent.progress, self.settings.policy_weight)  # boxes need no reader first
