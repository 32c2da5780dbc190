"""The base class of hard-attention agents. It owns the rollout; an agent adds its networks, `step` and
`move`, and never sees the image. The rule that its settings name trains it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from ..attention import Sensor
from ..envs.episode import Episode, Observation
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.errors import UsageError
from .base import Agent, Trace, all_done, reading_loss
from .parts.cores import TwoLayers
from .parts.locator import Locator
from .parts.norms import HeldNorm, holding_statistics
from .parts.pointer import Pointer
from .parts.policies import Move
from .registry import RULES
from .rules.rewards import Reward
from .rules.rule import Rule
from .tracing import TraceLog, sensor_flops

Share = Annotated[float, Field(ge=0, le=1)]
Steer = Callable[[Move, int], tuple[Tensor, Tensor]]
"""From a move and its number to the centre and size that are really read."""
Look = Callable[[Move, int], Observation]
"""From a move and its number to what is seen."""
_OF_SOME_RULES = frozenset({"reward", "discount", "entropy", "rollouts", "epochs", "clip"})


@dataclass
class Trajectory:
    """One rollout of the whole schedule. It unpacks as `features, moves`."""

    features: Tensor
    """`(batch, budget, features)`: what `step` made of each observation."""
    moves: list[Move]
    """Those between the observations."""
    observations: list[Observation]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.features, self.moves))


class GlimpseAgent(Agent):
    """The schedule is fixed: the opening glimpse, then `glimpses` for each symbol slot."""

    class Settings(Agent.Settings):
        glimpses: Annotated[int, Field(ge=1, le=64)] = 2
        """Glimpses per symbol, after the opening one."""
        rule: str = "reinforce"
        """How the policy learns: `reinforce`, `leave-one-out`, `ppo`, `backprop`, `boxes`, or your own."""
        reward: Reward = "dense"
        """`dense` (ours), `final` (RAM's and CRAM's papers) `symbol` (DRAM's), or `marginal`: what the
        answer would lose without the look (ours, for a search)."""
        discount: Share = 0.5
        """How much a dense reward credits the move before."""
        entropy: NonNegativeFloat = 0.02
        """The bonus that keeps a pointer exploring."""
        policy_weight: NonNegativeFloat = 1.0
        """The weight of the policy's term in the loss."""
        policy_after: Share = 0.0
        """The share of training for which the policy waits while the reader learns."""
        rollouts: Annotated[int, Field(ge=2, le=64)] = 4
        """Of each scene, under `leave-one-out`."""
        epochs: Annotated[int, Field(ge=1, le=64)] = 2
        """Steps on each rollout, under `ppo`."""
        clip: Share = 0.2
        """How far from 1 `ppo` lets a move's probability ratio pay."""

    settings: Settings
    reads_photos = True
    _most_looks: int | None = None
    """The look at which `forward` answers one symbol, sure or not, if that is before the schedule ends."""

    def __init__(self, spec: TaskSpec, settings: Settings, sensor: Sensor, features: int) -> None:
        """`features` is the length of the vector that `step` returns."""
        super().__init__(spec, settings)
        self.sensor, self.budget = sensor, 1 + spec.slots * settings.glimpses
        self.classifier: nn.Module = nn.Linear(features, spec.classes)
        self.baseline = nn.Linear(features, 1)
        nn.init.zeros_(self.baseline.weight)

    @classmethod
    def configure(
        cls, spec: TaskSpec, preset: str, values: Mapping[str, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        settings, training = super().configure(spec, preset, values)
        rule = RULES.find(settings.rule)
        if rule.needs_boxes and not spec.boxes:
            raise UsageError(f"agent.rule={settings.rule} needs the true boxes, and these images have none")
        ignored = cls._own_step() == "update" or (cls._own_step() and rule.update is not Rule.update)
        if ignored and "rule" in values:
            raise UsageError(
                f"{cls.__name__} replaces `{cls._own_step()}`, so agent.rule={settings.rule} would not run"
            )
        return settings, training

    @classmethod
    def _own_step(cls) -> str | None:
        """Which of `update` and `loss` a subclass has replaced."""
        return next((n for n in ("update", "loss") if getattr(cls, n) is not getattr(GlimpseAgent, n)), None)

    @classmethod
    def idle(cls, settings: Settings) -> dict[str, str]:
        idle = super().idle(settings)
        if own := cls._own_step():
            return idle | {"rule": f"its own `{own}`"}
        uses = RULES.find(settings.rule).uses
        if settings.reward != "dense" or settings.glimpses == 1:
            idle["discount"] = f"agent.reward={settings.reward} and agent.glimpses={settings.glimpses}"
        return idle | dict.fromkeys(
            () if uses is None else _OF_SOME_RULES - uses, f"agent.rule={settings.rule}"
        )

    def step(self, seen: Observation, state: Any) -> tuple[Tensor, Any]:
        """Takes in a glimpse. Returns features for the classifier, and the state, which starts as None."""
        raise NotImplementedError

    def move(self, seen: Observation, state: Any, advance: bool) -> Move:
        """Chooses the next window. `advance` is true for each symbol's first glimpse."""
        raise NotImplementedError

    def open(self, images: Tensor) -> Episode:
        return Episode(images, self.spec, self.sensor, self.budget)

    def choose(self, seen: Observation, state: Any, turn: int, hint: Tensor | None) -> Move:
        """The rollout's move number `turn`. Controls replace it, and they alone get a `hint`."""
        return self.move(seen, state, turn % self.settings.glimpses == 0)

    def hint(self, images: Tensor, boxes: Tensor | None) -> Tensor | None:
        return None

    def sure(self, certainty: Tensor) -> Tensor:
        """Which scenes of a one-symbol task to answer now, before the glimpses run out."""
        return torch.zeros_like(certainty, dtype=torch.bool)

    def reading(self, logits: Tensor, features: Tensor, labels: Tensor, read: Tensor) -> Tensor:
        """The reader's loss, from `logits` `(batch, slots, glimpses, classes)` at the `read` places."""
        return reading_loss(logits, labels[..., None], read)["loss"]

    def without_each(self, features: Tensor) -> Tensor:
        """Logits `(batch, moves, classes)` of the answer without each look. A recurrence cannot leave one
        out, so by default they are those from before it."""
        return self.classifier(features[:, :-1])

    @property
    def learner(self) -> Rule:
        return RULES.find(self.settings.rule)(self)

    @property
    def rule(self) -> str:
        if own := self._own_step():
            return f"its own {own}"
        if getattr(self.settings, "head", None) == "prior":
            return "prior alone"
        return self.settings.rule

    @property
    def supervision(self) -> str:
        taught = not self.given_boxes and self.learner.needs_boxes
        return "labels and boxes" if taught else super().supervision

    @property
    def passes(self) -> tuple[str, ...]:
        return ("loss",) if type(self.learner).update is Rule.update else ("rollout", "replay")

    def rates(self) -> dict[nn.Module, float]:
        return {self.baseline: 0.1}

    def adam_only(self) -> list[nn.Module]:
        """The classifier, and what the policy's gradient alone trains: Muon would lift its noise too."""
        heads = [part for part in self.modules() if isinstance(part, Locator | Pointer)]
        upper = [part.upper for part in self.modules() if isinstance(part, TwoLayers)]
        return [self.classifier, *heads, *upper]

    def rollout(self, scenes: Scenes, steer: Steer | None = None) -> Trajectory:
        """The whole schedule. With `steer`, a rule has the last word on each window."""
        episode = self.open(scenes.images)
        hint = self.hint(scenes.images, scenes.boxes if self.given_boxes else None)
        return self.unroll(
            episode.observation,
            hint,
            lambda move, turn: episode.look(*(steer(move, turn) if steer else (move.centre, move.size))),
        )

    def replay(self, trajectory: Trajectory) -> Trajectory:
        """The networks as they are now, on the observations of an earlier rollout."""
        opening, *later = trajectory.observations
        return self.unroll(opening, None, lambda _, turn: later[turn])

    def unroll(self, seen: Observation, hint: Tensor | None, look: Look) -> Trajectory:
        """`step` and `move` in turn, from the opening glimpse."""
        with holding_statistics([part for part in self.modules() if isinstance(part, HeldNorm)]):
            first, state = self.step(seen, None)
            features, moves, observations = [first], [], [seen]
            for turn in range(self.budget - 1):
                moves.append(self.choose(observations[-1], state, turn, hint))
                observations.append(look(moves[-1], turn))
                latest, state = self.step(observations[-1], state)
                features.append(latest)
        return Trajectory(torch.stack(features, 1), moves, observations)

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        return self.learner.loss(scenes)

    def update(self, scenes: Scenes, optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
        return self.learner.update(scenes, optimiser)

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        episode, hint = self.open(images), self.hint(images, boxes)
        log, history = TraceLog(episode), []
        _, state = self.step(episode.observation, None)
        log.answer(silence := torch.full_like(episode.said, self.spec.end + 1))
        for turn in range(self.budget - 1)[: self._most_looks]:
            move = self.choose(episode.observation, state, turn, hint)
            features, state = self.step(episode.look(move.centre, move.size), state)
            history.append(features)
            certainty, guess = self.classifier(features).float().softmax(-1).max(-1)
            answer = guess
            if (turn + 1) % self.settings.glimpses and turn + 1 != self._most_looks:
                answer = silence if self.spec.sequence else guess.where(self.sure(certainty), silence)
            log.answer(answer, guess, certainty)
            if all_done(episode.done):
                break
        return self.located(log.trace(), history)

    def located(self, trace: Trace, features: list[Tensor]) -> Trace:
        """Has the last word on the trace's `boxes`, which are the windows from which the answers came.
        `features` are those after each move."""
        return trace

    def sensor_flops(self, trace: Trace) -> float:
        return sensor_flops(self.spec, trace)
