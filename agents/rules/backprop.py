"""No rewards: the reader's loss reaches the policy through the sensor, which is differentiable in the
window. That is the future work of CRAM's paper (Edel and Lausch 2016).

Ours: on one symbol the policy climbs its probability, as under the dense reward, and not the logarithm. That
is steepest where a window missed the symbol, and the sensor's gradient there is noise."""

import torch
from torch import Tensor

from ...envs.scenes import Scenes
from ..parts import Move
from .rule import Exploring, Figures, Play, Unrewarded


class Backprop(Unrewarded):
    Settings = Exploring  # without the entropy bonus, a policy can leave the text for good

    def play(self, scenes: Scenes) -> Play:
        weight, pulls = self.policy_weight(), []

        def steer(move: Move, turn: int) -> tuple[Tensor, Tensor]:
            # The window stays the move's own, and takes on the relaxed one's gradient.
            relaxed = torch.cat(self.policy_of(move).relaxed(move.action), 1)
            pulls.append(weight * (relaxed - relaxed.detach()))
            return move.centre.detach() + pulls[-1][:, :2], move.size.detach() + pulls[-1][:, 2:]

        play = self.grade(self.agent.rollout(scenes, steer), scenes)
        if not self.agent.spec.sequence:
            for pull, trust in zip(pulls, self.trust(play).T, strict=True):
                if pull.requires_grad:
                    pull.register_hook(trust[:, None].mul)
        return play

    @torch.no_grad()
    def trust(self, play: Play) -> Tensor:
        """`(batch, moves)`: the true symbol's probability after each move, scaled to a mean of 1."""
        beliefs = self.agent.classifier(play.features)[:, 1:].float().softmax(-1)
        truth = beliefs.take_along_dim(play.scenes.labels[..., None], 2)[..., 0]
        return truth / (truth.mean() + 1e-8)

    def entropy_weight(self) -> float:
        """On one symbol, the whole bonus would drown so faint a gradient."""
        return self.settings.entropy * (1.0 if self.agent.spec.sequence else 0.1)

    def terms(self, play: Play) -> Figures:
        return {"policy": play.returns.new_zeros(())}
