"""The base class of learning rules. Every rule trains the reader by cross-entropy, and the stop if a look has
a price. They differ in how the policy learns."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ...envs.scenes import Scenes
from ...envs.usage import settings
from ...envs.usage.errors import UsageError
from ..base import descend, masked_mean
from ..parts import Move, Policy
from ..settings import Share
from ..stopping import stopping_loss
from ..trajectory import Trajectory
from .bag import bag_loss
from .rewards import Reward, marginal_returns, returns

Figures = dict[str, Tensor]
_BAG_WEIGHT = 2.0  # at the start, beside the cross-entropy. It falls to zero in a straight line.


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
    """`reading`, which is the reader's loss, `reward`, `accuracy` and, under a price, the `stop`'s loss."""

    def by_move(self, values: list[Tensor]) -> Tensor:
        return torch.stack(values, 1).view_as(self.returns)


class _Weighted(settings.Settings):
    policy_weight: NonNegativeFloat = 1.0
    """The weight of the policy's term in the loss."""


class Exploring(_Weighted):
    entropy: NonNegativeFloat = 0.02
    """The bonus that keeps a pointer or a map exploring."""
    policy_after: Share = 0.0
    """The share of training for which the policy waits while the reader learns."""
    bag: Share = 0.0
    """The share of training for which the reader of a text also learns that each window shows some symbol of
    the label. It can then start before the policy has found the right ones."""


class Rule:
    """Turns a `GlimpseAgent`'s trajectory into an update. A subclass gives `terms`, and may replace `play` to
    steer the rollout, or `update` to take several steps. A network of its own goes on the agent, to be
    trained and saved with it."""

    class Settings(Exploring):
        reward: Reward = "dense"
        """`dense` (ours), `final` (RAM's and CRAM's papers), `symbol` (DRAM's), or `marginal`: what the
        answer would lose without the look (ours, for a search)."""
        discount: Share = 0.5
        """How much a dense reward credits the move before."""

    needs_boxes: ClassVar[bool] = False
    """Whether it is shown the true boxes in training."""
    noisy: ClassVar[bool] = True
    """Whether the policy's gradient is so noisy that an agent with `shortcuts` keeps it from its reader."""

    def __init__(self, agent: Any) -> None:
        self.agent, self.settings = agent, agent.settings

    @classmethod
    def idle(cls, settings: Any) -> dict[str, str]:
        reward = getattr(settings, "reward", "dense")
        unused = {} if reward == "dense" else {"discount": f"agent.reward={reward}"}
        return unused if settings.recipe == "text" else unused | {"bag": "a label of one symbol"}

    def rates(self) -> dict[nn.Module, float]:
        """Its networks that learn at another rate, as a multiple of `train.rate`."""
        return {}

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

    def grade(self, trajectory: Trajectory, scenes: Scenes) -> Play:
        agent, (features, moves), labels = self.agent, trajectory, scenes.labels
        by_slot = labels.shape[1], self.settings.glimpses
        # The classifier feeds nothing back, so it runs once over all glimpses.
        logits = agent.classifier(features)[:, 1:].float().unflatten(1, by_slot)
        with torch.no_grad():
            earned, counted, read = self.rewards(logits, features, labels)
        right = logits.argmax(-1) == labels[..., None]
        figures = {
            "reading": agent.look_pooling.loss(logits, features, labels, read),
            "reward": masked_mean(earned, counted),
            "accuracy": masked_mean(right[..., -1], agent.spec.scored(labels)),
        }
        if agent.spec.sequence and (share := getattr(self.settings, "bag", 0)):
            weight = _BAG_WEIGHT * (1 - agent.progress / share).relu()
            bag = bag_loss(logits[:, :, -1], labels, agent.spec.spoken(labels))
            figures["reading"] = figures["reading"] + weight * bag
        if self.settings.price and (looks := len(moves)) > 1:
            logits, known, states = logits[:, 0].detach(), features.detach(), trajectory.states
            stops = [
                agent.stop_policy(logits[:, n - 1], known[:, n], states[n], 1 - n / looks)
                for n in range(1, looks)
            ]
            figures["stop"] = stopping_loss(stops, right[:, 0].float(), self.settings.price)
        log_probs = torch.stack([move.log_prob for move in moves], 1).unflatten(1, by_slot)
        return Play(scenes, features, moves, log_probs, earned, counted, figures)

    def rewards(self, logits: Tensor, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each move's return, which moves count, and after which the reader is trained."""
        scored = self.agent.spec.scored(labels)
        if self.settings.reward != "marginal":
            return returns(logits, labels, scored, self.settings.reward, self.settings.discount)
        earned = marginal_returns(
            logits, self.agent.look_pooling.without_each(features).float().view_as(logits), labels
        )
        counted = scored[..., None].expand_as(earned)
        return earned, counted, counted

    def total(self, play: Play, terms: Figures) -> Figures:
        """All the figures, with `loss`. The policy's term gets its entropy bonus, and waits its turn."""
        figures, policy = play.figures | terms, terms["policy"]
        if entropies := [move.entropy for move in play.moves if move.entropy is not None]:
            scored = self.agent.spec.scored(play.scenes.labels)
            figures["entropy"] = masked_mean(play.by_move(entropies).mean(2), scored)
            policy = policy - self.entropy_weight() * figures["entropy"]
        others = sum(
            figures[name] for name in ("reading", *terms, "stop") if name in figures.keys() - {"policy"}
        )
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


class Unrewarded(Rule):
    """A rule whose policy learns from something else than rewards, and so has no settings for them."""

    Settings = _Weighted  # type: ignore

    def rewards(self, logits: Tensor, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return returns(logits, labels, self.agent.spec.scored(labels), "dense", 0.0)
