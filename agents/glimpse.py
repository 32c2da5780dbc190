"""The base class of hard-attention agents. It owns the loop over glimpses; an agent adds its networks, `step`
and `move`, and never sees the image. The rule that its settings name trains it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from ..attention import Sensor
from ..envs.episode import Episode, Observation
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.errors import UsageError
from .base import Agent, Trace
from .heads import Head
from .parts import Move, Pointer, TwoLayers
from .parts.norms import HeldNorm, holding_statistics
from .registry import RULES
from .rules import Rule
from .stopping import LearnedStop, Stop
from .tracing import TraceLog, sensor_flops
from .trajectory import Look, Pooling, Steer, Step, Trajectory


class GlimpseAgent(Agent):
    """Training takes the whole schedule: the opening glimpse, then `glimpses` moves for each symbol slot."""

    class Settings(Agent.Settings):
        glimpses: Annotated[int, Field(ge=1, le=64)] = 2
        """Glimpses per symbol, after the opening one."""
        rule: str = "reinforce"
        """How the policy learns: `reinforce`, `leave-one-out`, `ppo`, `backprop`, `boxes`, `survey`, or your
        own."""
        price: NonNegativeFloat = 0.0
        """The cost of a look, where a right answer earns 1. Above 0, the agent learns when to stop."""

        def parts(self) -> dict[str, type]:
            return super().parts() | {"rule": RULES.find(self.rule).Settings}

        @classmethod
        def offered(cls) -> dict[str, str]:
            names = [name for rule in RULES for name in RULES.find(rule).Settings.names()]
            return super().offered() | dict.fromkeys(names, "rule")

        def idle(self) -> dict[str, str]:
            one_look = dict.fromkeys(("price", "discount") if self.glimpses == 1 else (), "agent.glimpses=1")
            return one_look | RULES.find(self.rule).idle(self) | super().idle()

    settings: Settings
    reads_photos = True
    imitate: Callable[[Scenes], dict[str, Tensor]] | None = None
    """For an agent whose looks do not go slot by slot: its loss on scenes with boxes, which the rules that
    have boxes then use in place of a rollout."""

    def __init__(self, spec: TaskSpec, settings: Settings, sensor: Sensor, features: int) -> None:
        """`features` is the length of the vector that `step` returns."""
        super().__init__(spec, settings)
        self.sensor, self.budget, self.feature_length = sensor, 1 + spec.slots * settings.glimpses, features
        self.classifier: nn.Module = nn.Linear(features, spec.classes)
        self.look_pooling = Pooling(self)
        self.learner: Rule = RULES.find(settings.rule)(self)
        self.stop_policy: Stop | None = None
        if settings.price and settings.glimpses > 1:
            with torch.random.fork_rng(devices=[]):  # so that a price changes no other first weights
                self.stop_policy = LearnedStop(features)

    @classmethod
    def configure(
        cls, spec: TaskSpec, preset: str, values: Mapping[str, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        settings, training = super().configure(spec, preset, values)
        rule, own = RULES.find(settings.rule), cls._own_step()
        if rule.needs_boxes and not spec.boxes:
            raise UsageError(f"agent.rule={settings.rule} needs the true boxes, and these images have none")
        if settings.price and spec.sequence:
            raise UsageError("agent.price is for labels of one symbol: a text ends at its END")
        if own == "update" or (own and rule.update is not Rule.update):
            for name in {"rule", "price"} & values.keys():
                raise UsageError(
                    f"{cls.__name__} replaces `{own}`, so agent.{name}={values[name]} would not run"
                )
        return settings, training

    @classmethod
    def _own_step(cls) -> str | None:
        """Which of `update` and `loss` a subclass has replaced."""
        return next((n for n in ("update", "loss") if getattr(cls, n) is not getattr(GlimpseAgent, n)), None)

    @classmethod
    def idle(cls, settings: Settings) -> dict[str, str]:
        own = cls._own_step()
        return super().idle(settings) | ({"rule": f"its own `{own}`"} if own else {})

    def step(self, seen: Observation, state: Any) -> tuple[Tensor, Any]:
        """Takes in a glimpse. Returns features for the classifier, and the state, which starts as None."""
        raise NotImplementedError

    def move(self, seen: Observation, state: Any, advance: bool) -> Move:
        """Chooses the next window, or several. `advance` is true for each symbol's first glimpse."""
        raise NotImplementedError

    def open(self, images: Tensor) -> Episode:
        return Episode(images, self.spec, self.sensor, self.budget)

    def glimpse_loop(
        self, seen: Observation, look: Look, moves: int | None = None, step: Callable[..., Any] | None = None
    ) -> Iterator[Step]:
        """The one loop, for training and inference: `step` and `move` in turn, from the opening glimpse.

        Another `step` may stand in for the agent's, if it reads no later glimpse. All the windows are then
        read at once: a GPU waits for each read of a large photo."""
        if step and isinstance(look, _Looking):
            opening, *steps = self.glimpse_loop(seen, look.unread, moves, step)
            read = look.together([one.seen for one in steps])
            yield from (opening, *(one._replace(seen=seen) for one, seen in zip(steps, read, strict=True)))
            return
        step = step or self.step
        features, state = step(seen, None)
        yield Step(Move(seen.centre, seen.size, seen.centre[:, 0]), seen, features, state)
        for turn in range(moves or self.budget - 1):
            move = self.move(seen, state, turn % self.settings.glimpses == 0)
            seen = look(move, turn)
            features, state = step(seen, state)
            yield Step(move, seen, features, state)

    def rollout(self, scenes: Scenes, steer: Steer | None = None) -> Trajectory:
        """The moves for every slot of the labels. `steer` has the last word on each window."""
        episode = self.open(scenes.images)
        return self.unroll(
            episode.observation, _Looking(episode, steer), scenes.labels.shape[1] * self.settings.glimpses
        )

    def replay(self, trajectory: Trajectory) -> Trajectory:
        """The networks as they are now, on the observations of an earlier rollout."""
        opening, *later = trajectory.observations
        return self.unroll(opening, lambda _, turn: later[turn], len(later))

    def unroll(self, seen: Observation, look: Look, moves: int | None = None) -> Trajectory:
        with holding_statistics([part for part in self.modules() if isinstance(part, HeldNorm)]):
            return Trajectory.of(list(self.glimpse_loop(seen, look, moves)))

    def exit_points(
        self, images: Tensor, boxes: Tensor | None = None, steer: Steer | None = None
    ) -> Iterator[TraceLog]:
        """Inference. It gives the log after each look at which episodes may end, and looks on only if
        asked."""
        episode, glimpses = self.open(images), self.settings.glimpses
        log, steps = (
            TraceLog(episode, self.look_pooling.box),
            self.glimpse_loop(episode.observation, _Looking(episode, steer)),
        )
        next(steps)
        log.answer(silence := torch.full_like(episode.said, self.spec.end + 1))
        for taken, (_, _, features, state) in enumerate(steps, 1):
            logits = self.classifier(features).float()
            logits = logits if self.spec.sequence else logits + self.prior_shift
            guess = logits.argmax(-1)
            due, answer = taken % glimpses == 0, silence
            if due:
                answer = guess
            elif self.stop_policy:
                answer = guess.where(
                    self.stop_policy(logits, features, state, 1 - taken / glimpses) > 0, silence
                )
            log.answer(answer, logits.softmax(-1), self.look_pooling.support(features))
            if due or self.stop_policy:
                log.state = state
                yield log

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        return self.learner.loss(scenes)

    def update(self, scenes: Scenes, optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
        return self.learner.update(self.spec.trimmed(scenes), optimiser)

    @property
    def rule(self) -> str:
        if own := self._own_step():
            return f"its own {own}"
        return "prior alone" if getattr(self.settings, "head", None) == "prior" else self.settings.rule

    @property
    def supervision(self) -> str:
        return (
            "labels and boxes" if self.learner.needs_boxes and not self.given_boxes else super().supervision
        )

    @property
    def passes(self) -> tuple[str, ...]:
        return ("loss",) if type(self.learner).update is Rule.update else ("rollout", "replay")

    def rates(self) -> dict[nn.Module, float]:
        slow = [layer for part in self.modules() if isinstance(part, Head) for layer in part.slow()]
        return self.learner.rates() | dict.fromkeys(slow, 0.3)

    def adam_only(self) -> list[nn.Module]:
        """The classifier, and what the policy's gradient alone trains: Muon would lift its noise too."""
        heads = [part for part in self.modules() if isinstance(part, Head | Pointer)]
        upper = [part.upper for part in self.modules() if isinstance(part, TwoLayers)]
        return [self.classifier, *heads, *upper]

    def sensor_flops(self, trace: Trace) -> float:
        return sensor_flops(self.spec, trace)


class _Looking(NamedTuple):
    """Takes the glimpse that a move asks for, in an episode."""

    episode: Episode
    steer: Steer | None

    def __call__(self, move: Move, turn: int) -> Observation:
        return self.episode.look(*self._window(move, turn))

    def _window(self, move: Move, turn: int) -> tuple[Tensor, Tensor]:
        return self.steer(move, turn) if self.steer else (move.centre, move.size)

    def unread(self, move: Move, turn: int) -> Observation:
        centre, size = self.episode.clamped(*self._window(move, turn))
        return Observation(centre.new_empty(0), centre, size)

    def together(self, unread: list[Observation]) -> list[Observation]:
        _, centres, sizes = zip(*unread, strict=True)
        glimpses = self.episode.look(torch.stack(centres, 1), torch.stack(sizes, 1)).glimpse
        return list(map(Observation, glimpses.unbind(1), centres, sizes))
