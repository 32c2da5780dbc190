"""No rewards: the reader's loss reaches the policy through the sensor, which is differentiable in the
window. That is the future work of CRAM's paper (Edel and Lausch 2016)."""

from torch import Tensor

from ...envs.scenes import Scenes
from ..parts.policies import Move
from .rule import Figures, Play, Rule


class Backprop(Rule):
    uses = frozenset({"entropy"})  # without the bonus, a policy can leave the text for good

    def play(self, scenes: Scenes) -> Play:
        weight = self.policy_weight()

        def steer(move: Move, turn: int) -> tuple[Tensor, Tensor]:
            centre, size = self.policy_of(move).relaxed(move.action)
            # The window stays the move's own, and takes on the relaxed one's gradient.
            return (
                move.centre.detach() + weight * (centre - centre.detach()),
                move.size.detach() + weight * (size - size.detach()),
            )

        return self.grade(self.agent.rollout(scenes, steer), scenes)

    def terms(self, play: Play) -> Figures:
        return {"policy": play.returns.new_zeros(())}
