"""The base class of hard-attention agents. It owns the rollout and the loss; a policy adds its
networks, `step` and `move`, and never sees the image."""

from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from ..attention import Sensor
from ..envs.episode import Episode, Observation
from ..envs.scenes import Scenes, TaskSpec
from .base import Agent, Trace, all_done, masked_mean
from .heads import Move
from .networks import HeldNorm, holding_statistics
from .reinforce import Reward, objective
from .tracing import TraceLog, sensor_flops

Share = Annotated[float, Field(ge=0, le=1)]


class GlimpseAgent(Agent):
    """The schedule is fixed: the opening glimpse, then `glimpses` for each symbol slot."""

    class Settings(Agent.Settings):
        glimpses: Annotated[int, Field(ge=1, le=64)] = 2
        """Glimpses per symbol, after the opening one."""
        reward: Reward = "dense"
        """`dense` (ours), `final` (RAM's and CRAM's papers) or `symbol` (DRAM's)."""
        discount: Share = 0.5
        """How much a dense reward credits the move before."""
        entropy: NonNegativeFloat = 0.02
        """The bonus that keeps a pointer exploring."""
        policy_weight: NonNegativeFloat = 1.0
        """The REINFORCE term's weight in the loss."""
        policy_after: Share = 0.0
        """The share of training for which the policy waits while the reader learns."""

    def __init__(self, spec: TaskSpec, settings: Any, sensor: Sensor, features: int) -> None:
        """`features` is the length of the vector that `step` returns."""
        super().__init__(spec, settings)
        self.sensor, self.budget = sensor, 1 + spec.slots * settings.glimpses
        self.classifier: nn.Module = nn.Linear(features, spec.classes)
        self.baseline = nn.Linear(features, 1)
        nn.init.zeros_(self.baseline.weight)

    def step(self, seen: Observation, state: Any) -> tuple[Tensor, Any]:
        """Takes in a glimpse. Returns features for the classifier, and the state, which starts as None."""
        raise NotImplementedError

    def move(self, seen: Observation, state: Any, advance: bool) -> Move:
        """Chooses the next window. `advance` is true for each symbol's first glimpse."""
        raise NotImplementedError

    def open(self, images: Tensor) -> Episode:
        return Episode(images, self.spec, self.sensor, self.budget)

    def choose(self, episode: Episode, state: Any, turn: int, hint: Tensor | None) -> Move:
        """The rollout's move number `turn`. Controls replace it, and they alone get a `hint`."""
        return self.move(episode.observation, state, turn % self.settings.glimpses == 0)

    def hint(self, images: Tensor, boxes: Tensor | None) -> Tensor | None:
        return None

    def sure(self, certainty: Tensor) -> Tensor:
        """Which scenes of a one-symbol task to answer now, before the glimpses run out."""
        return torch.zeros_like(certainty, dtype=torch.bool)

    @property
    def rule(self) -> str:
        return "REINFORCE, ours" if self.settings.reward == "dense" else "REINFORCE, paper's"

    def rates(self) -> dict[nn.Module, float]:
        return {self.baseline: 0.1}

    def rollout(self, scenes: Scenes) -> tuple[Tensor, list[Move]]:
        """The whole schedule: features `(batch, budget, features)`, and the moves between them."""
        episode = self.open(scenes.images)
        hint = self.hint(scenes.images, scenes.boxes if self.given_boxes else None)
        first, state = self.step(episode.observation, None)
        features, moves = [first], []
        for turn in range(self.budget - 1):
            moves.append(self.choose(episode, state, turn, hint))
            latest, state = self.step(episode.look(moves[-1].centre, moves[-1].size), state)
            features.append(latest)
        return torch.stack(features, 1), moves

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        settings, scored = self.settings, self.spec.scored(scenes.labels)
        with holding_statistics([m for m in self.modules() if isinstance(m, HeldNorm)]):
            features, moves = self.rollout(scenes)
        by_slot = (self.spec.slots, settings.glimpses)
        # Neither head feeds the recurrence, so each runs once over all glimpses. Slicing their outputs
        # rather than their input spares copying it, forward and backward.
        logits = self.classifier(features)[:, 1:].float().unflatten(1, by_slot)
        baselines = self.baseline(features.detach())[:, :-1, 0].float().unflatten(1, by_slot)
        log_probs = torch.stack([move.log_prob for move in moves], 1).unflatten(1, by_slot)
        figures = objective(
            logits, log_probs, baselines, scenes.labels, scored, settings.reward, settings.discount
        )
        policy = figures["policy"]
        if entropies := [move.entropy for move in moves if move.entropy is not None]:
            figures["entropy"] = masked_mean(torch.stack(entropies, 1).unflatten(1, by_slot).mean(2), scored)
            policy = policy - settings.entropy * figures["entropy"]
        weight = settings.policy_weight * (self.progress >= settings.policy_after)
        return {"loss": figures["reading"] + figures["baseline"] + weight * policy, **figures}

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        episode, hint = self.open(images), self.hint(images, boxes)
        log = TraceLog(episode)
        _, state = self.step(episode.observation, None)
        log.answer(torch.full_like(episode.said, self.spec.end + 1))
        for turn in range(self.budget - 1):
            move = self.choose(episode, state, turn, hint)
            features, state = self.step(episode.look(move.centre, move.size), state)
            certainty, guess = self.classifier(features).float().softmax(-1).max(-1)
            due = (turn + 1) % self.settings.glimpses == 0
            speaks = (self.sure(certainty) & (not self.spec.sequence)) | due
            log.answer(torch.where(speaks, guess, self.spec.end + 1), guess, certainty)
            if all_done(episode.done):
                break
        return log.trace()

    def sensor_flops(self, trace: Trace) -> float:
        return sensor_flops(self.spec, trace)
