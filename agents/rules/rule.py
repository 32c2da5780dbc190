"""The base class of learning rules. Every rule trains the reader by cross-entropy; they differ in how
the policy learns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from ...envs.scenes import Scenes
from ...envs.usage.errors import UsageError
from ..base import descend, masked_mean
from ..parts.policies import Move, Policy
from .rewards import marginal_returns, returns

if TYPE_CHECKING:
    from ..glimpse import GlimpseAgent, Trajectory

Figures = dict[str, Tensor]


@dataclass
class Play:
    """A trajectory, graded against its labels. Tensors are `(batch, slots, glimpses)`: one value a move."""

    scenes: Scenes
    features: Tensor
    """`(batch, 1 + moves, features)`: before the first move, and after each."""
    moves: list[Move]
    log_probs: Tensor
    returns: Tensor
    counted: Tensor
    """Which moves the policy answers for: not those past a label's end."""
    figures: Figures
    """`reading`, which is the reader's loss, `reward` and `accuracy`."""

    def by_move(self, values: list[Tensor]) -> Tensor:
        return torch.stack(values, 1).view_as(self.returns)


class Rule:
    """Turns a glimpse agent's trajectory into an update. A subclass gives `terms`, and may replace `play`
    to steer the rollout, or `update` to take several steps."""

    uses: ClassVar[frozenset[str] | None] = None
    """Which of the rules' settings it reads, if it says. A sweep over the others is refused."""
    needs_boxes: ClassVar[bool] = False
    """Whether it is shown the true boxes in training."""

    def __init__(self, agent: "GlimpseAgent") -> None:
        self.agent, self.settings = agent, agent.settings

    def terms(self, play: Play) -> Figures:
        """Losses by name, among them `policy`. All are added to the reader's, and logged."""
        raise NotImplementedError

    def play(self, scenes: Scenes) -> Play:
        return self.grade(self.agent.rollout(scenes), scenes)

    def loss(self, scenes: Scenes) -> Figures:
        play = self.play(scenes)
        return self.total(play, self.terms(play))

    def update(self, scenes: Scenes, optimiser: torch.optim.Optimizer) -> Figures:
        return descend(self.agent.loss(scenes), optimiser)

    def grade(self, trajectory: "Trajectory", scenes: Scenes) -> Play:
        (features, moves), labels, settings = trajectory, scenes.labels, self.settings
        scored, by_slot = self.agent.spec.scored(labels), (labels.shape[1], settings.glimpses)
        # The classifier feeds nothing back, so it runs once over all glimpses. Slicing its output rather
        # than its input spares copying that, forward and backward.
        logits = self.agent.classifier(features)[:, 1:].float().unflatten(1, by_slot)
        if settings.reward == "marginal":
            with torch.no_grad():
                without = self.agent.without_each(features).float().unflatten(1, by_slot)
                earned = marginal_returns(logits, without, labels)
            counted = read = scored[..., None].expand_as(earned)
        else:
            earned, counted, read = returns(
                logits.detach(), labels, scored, settings.reward, settings.discount
            )
        figures = {
            "reading": self.agent.reading(logits, features, labels, read),
            "reward": masked_mean(earned, counted),
            "accuracy": masked_mean(logits[:, :, -1].argmax(-1) == labels, scored),
        }
        log_probs = torch.stack([move.log_prob for move in moves], 1).unflatten(1, by_slot)
        return Play(scenes, features, moves, log_probs, earned, counted, figures)

    def total(self, play: Play, terms: Figures) -> Figures:
        """All the figures, with `loss`. The policy's term gets its entropy bonus, and waits its turn."""
        figures, policy = play.figures | terms, terms["policy"]
        entropies = [move.entropy for move in play.moves if move.entropy is not None]
        if entropies and (self.uses is None or "entropy" in self.uses):
            scored = self.agent.spec.scored(play.scenes.labels)
            figures["entropy"] = masked_mean(play.by_move(entropies).mean(2), scored)
            policy = policy - self.entropy_weight() * figures["entropy"]
        others = sum((term for name, term in terms.items() if name != "policy"), figures["reading"])
        return {"loss": others + self.policy_weight() * policy, **figures}

    def entropy_weight(self) -> float:
        return self.settings.entropy

    def policy_weight(self) -> Tensor:
        return self.settings.policy_weight * (self.agent.progress >= self.settings.policy_after)

    def policy_of(self, move: Move) -> Policy:
        """The distribution that `move` was drawn from. Without one, the rule refuses the agent."""
        if move.policy is None or move.log_prob is not move.policy.drawn:
            raise UsageError(
                f"the rule {self.settings.rule!r} cannot train {type(self.agent).__name__}, whose moves give "
                "a log_prob but no policy: use agent.rule=reinforce, or return a Pointer's or a Policy's move"
            )
        return move.policy

    def advantages(self, gains: Tensor, counted: Tensor) -> Tensor:
        """`gains` cut off from the graph. Dense ones are standardised: their scale follows the reader's."""
        gains = gains.detach()
        if self.settings.reward != "dense":
            return gains
        gains = gains - masked_mean(gains, counted)
        return gains / (masked_mean(gains.square(), counted).sqrt() + 1e-4)
