"""Scout, our own agent: a cheap map of a coarse glance says where to look, a convolutional reader reads
that window, and it answers as soon as it is sure. It has no recurrence, and pools its looks instead. How it
pools them depends on the recipe, and each recipe has a file."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ...envs.episode import Observation
from ...envs.scenes import Scenes, TaskSpec
from ...envs.usage.errors import UsageError
from ..glimpse import GlimpseAgent
from ..heads import Aim
from ..parts import Move, reader_for
from ..recipes import Preset, glimpse_backbone_recipe, glimpse_recipe
from ..retina import RetinaSettings, glance_sensor
from ..settings import Share
from ..trajectory import Look, Step, Trajectory
from .object import Averaging
from .search import Tallying, surveyed_preset
from .text import TEACHERS, WALKING_READER, Place, Walking, walking_preset

_NEVER = 2.0  # a threshold that no probability passes
_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, _NEVER)
_CAUTIOUS = 0.99  # the lowest threshold that a small validation set can vouch for


class State(NamedTuple):
    aim: Aim
    evidence: Tensor
    """The pooled looks at the symbol that is being read."""
    looks: int


class ScoutSettings(RetinaSettings):
    head: Literal["pointer", "map", "gaussian", "prior", "walk"] = "pointer"
    """How the next centre is chosen. `prior` is the recipe's `pointer` or `map` with nothing to learn. `walk`
    steps along a text, and needs the rule `survey` or `boxes`."""
    tolerance: Share = 0.001
    """Without a `price`, the validation accuracy that stopping early may give up."""
    place: bool = True
    """Where a text is read slot by slot, the classifier also gets how far along the window is, and how far it
    just moved."""

    @property
    def pooling_class(self) -> type[Averaging]:
        if self.head == "walk":
            return Walking
        return Tallying if self.recipe == "search" else Averaging

    def parts(self) -> dict[str, type]:
        return super().parts() | {"recipe": self.pooling_class.Settings}

    @classmethod
    def offered(cls) -> dict[str, str]:
        return super().offered() | dict.fromkeys(Tallying.Settings.names(), "recipe")


class Scout(GlimpseAgent):
    Settings = ScoutSettings
    settings: ScoutSettings
    look_pooling: Averaging
    threshold: Tensor
    tuned_as = "scout"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        searching = {"reward": "marginal", "entropy": 0.003} if spec.recipe == "search" else {}
        return glimpse_recipe(spec) | Preset({"revisit": False} | searching)

    @classmethod
    def configure(
        cls, spec: TaskSpec, preset: str, values: Mapping[str, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        """On a text it walks, and in a search with a backbone it learns from a survey, unless the settings or
        a subclass's own methods ask for something else."""
        settings, training = super().configure(spec, preset, values)
        own = any(
            getattr(cls, name) is not getattr(Scout, name) for name in ("step", "move", "loss", "update")
        )
        surveys = (
            settings.recipe == "search" and settings.backbone and settings.cell and settings.head == "map"
        )
        if surveys and values.get("rule", "survey") == "survey" and not own:
            return super().configure(spec, preset, {**surveyed_preset(spec, settings).agent, **values})
        taught = values.get("rule", "survey") in TEACHERS
        can_walk = settings.recipe == "text" and taught and settings.glimpses == 1 and not own
        if not can_walk or values.get("head", "walk") != "walk":
            return settings, training
        reader = {} if settings.backbone else {"reader": WALKING_READER}
        return super().configure(spec, preset, {**walking_preset(spec.turned()).agent, **reader, **values})

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return glimpse_backbone_recipe(spec) | Preset(
            {}, {"batch_size": 12 if spec.recipe == "search" else 16}
        )

    def __init__(self, spec: TaskSpec, settings: ScoutSettings) -> None:
        pooling = settings.pooling_class
        super().__init__(spec, settings, glance_sensor(spec, settings), pooling.width(spec, settings))
        steering = settings.features if settings.head == "walk" else self.feature_length
        self.map = settings.head_class(spec, settings, self.sensor, steering)
        self.reader = reader_for(spec.channels * settings.scales, settings)
        self.place = Place(spec, settings.features) if settings.place and spec.sequence else None
        self.look_pooling = pooling(self)
        self.register_buffer("threshold", torch.tensor(_NEVER))
        if not (settings.price or spec.sequence):
            self.stop_policy = self._stop_if_sure

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        if state is None:
            nothing = seen.centre.new_zeros((seen.centre.shape[0], self.feature_length))
            return nothing, State(self.map.begin(seen), nothing, 0)
        return self.pool(self.look_pooling.read(seen), seen, state, self.map.after(state.aim, seen))

    def pool(self, reading: Tensor, seen: Observation, state: State, aim: Aim) -> tuple[Tensor, State]:
        """Joins what the reader made of a look to what it made of the symbol's earlier ones."""
        if self.place:
            reading = reading + self.place(seen.centre, state.aim.last)
        evidence = self.look_pooling.add(reading, state.evidence, state.looks % self.settings.glimpses, aim)
        return evidence, State(aim, evidence, state.looks + 1)

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        return self.map(state.aim, state.evidence.detach(), advance).move(self.training)

    def unroll(self, seen: Observation, look: Look, moves: int | None = None) -> Trajectory:
        """Where no move depends on what was read, all the looks are read in one batch. That is faster, and
        gives the reader's normalisation steadier statistics. A subclass's own `step` is called as usual."""
        if not self.map.blind or type(self).step is not Scout.step:
            return super().unroll(seen, look, moves)

        def skim(seen: Observation, state: State | None) -> tuple[Tensor, State]:
            return (
                (state.evidence, state._replace(aim=self.map.after(state.aim, seen)))
                if state
                else self.step(seen, None)
            )

        opening, *skimmed = self.glimpse_loop(seen, look, moves, skim)
        readings, steps = self.reader(torch.cat([one.seen.glimpse for one in skimmed])), [opening]
        for reading, (move, seen, _, state) in zip(readings.chunk(len(skimmed)), skimmed, strict=True):
            steps.append(Step(move, seen, *self.pool(reading, seen, steps[-1].state, state.aim)))
        return Trajectory.of(steps)

    def sure(self, certainty: Tensor) -> Tensor:
        """Without a price, which scenes to answer now, given the probability of their likeliest class."""
        return certainty >= self.threshold

    def _stop_if_sure(self, logits: Tensor, features: Tensor, state: Any, left: float) -> Tensor:
        return self.sure(logits.softmax(-1).amax(-1)).float()

    def calibrate(self, validation: Iterable[Scenes]) -> None:
        """Takes the lowest threshold whose accuracy is within `tolerance` of using every glimpse."""
        if self.stop_policy != self._stop_if_sure:
            return
        self.threshold.fill_(_NEVER)
        candidates, right = torch.tensor(_THRESHOLDS), []
        for scenes in validation:
            trace = self.trace(scenes)
            assert trace.guesses is not None and trace.certainties is not None
            unsure = trace.certainties[:, 1:-1, None].cpu() < candidates  # (batch, looks, candidates)
            right.append((trace.guesses[:, 1:, 0].cpu() == scenes.labels).gather(1, unsure.cumprod(1).sum(1)))
        accuracy = torch.cat(right).double().mean(0)
        enough = accuracy >= accuracy[-1] - self.settings.tolerance
        if sum(map(len, right)) * self.settings.tolerance < 1:  # too few scenes to show such a loss
            # A rare class is missed with a high certainty, just because it is rare.
            rarity = float(self.prior_shift.min().exp())
            enough &= candidates >= 1 - (1 - _CAUTIOUS) * rarity
        self.threshold.fill_(candidates[enough][0])
