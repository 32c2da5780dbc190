"""Scout, our own agent: a cheap map of a coarse glance says where to look, a convolutional reader reads
that window, and it answers as soon as it is sure. It has no recurrence, and pools its looks instead."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from ..envs.episode import Observation
from ..envs.scenes import Scenes, TaskSpec
from .base import Preset, Trace, masked_mean
from .glimpse import GlimpseAgent, Look, Share, Trajectory
from .parts import (
    Cells,
    Locator,
    Move,
    RetinaSettings,
    Tally,
    cell_for,
    centred_training,
    centred_values,
    doubted_errors,
    easily_centred,
    glance_sensor,
    pretrained_training,
    pretrained_values,
    reader_for,
    searching,
    slow_heads,
    small_training,
    small_values,
)

_NEVER = 2.0  # a threshold that no probability passes
_CAUTIOUS = 0.99  # the lowest threshold that a small validation set can vouch for


class State(NamedTuple):
    cells: Cells | None
    last: Tensor
    evidence: Tensor
    """The mean features so far of the symbol being read or, in a search, the `Tally`'s features."""
    looks: int


class ScoutSettings(RetinaSettings, GlimpseAgent.Settings):
    tolerance: Share = 0.001
    """The validation accuracy that stopping early may give up."""
    place: bool = True
    """On a sequence, the classifier also gets how far along the window is, and how far it just moved. With
    no memory, that alone tells END from a second look at the last symbol."""
    doubt: Share = 0.0
    """In a search, the chance allowed that the looks missed the object. With none, the reader learns the
    ground of such photos by heart."""
    quiet: NonNegativeFloat = 0.0
    """In a search, the price of what a look says: most show nothing, and should say so."""

    def idle(self) -> dict[str, str]:
        unused = () if self.searches else ("doubt", "quiet")
        return super().idle() | dict.fromkeys(unused, f"agent.surprise={self.surprise:g}")


class Scout(GlimpseAgent):
    Settings = ScoutSettings
    settings: ScoutSettings
    threshold: Tensor

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        values = {"cell": cell_for(spec)} | small_values(spec)
        if searching(spec):
            values |= {"reward": "marginal", "entropy": 0.003}
            if not spec.blank:  # on black, the prior seldom misses
                values |= {"doubt": 0.5, "quiet": 0.5}
        elif easily_centred(spec):
            return Preset(values | centred_values(spec, finer=False), centred_training(spec))
        return Preset(values, small_training(spec))

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return Preset(
            pretrained_values(spec), pretrained_training(spec) | {"batch_size": 12 if searching(spec) else 16}
        )

    def __init__(self, spec: TaskSpec, settings: ScoutSettings) -> None:
        features = 3 * spec.classes + 1 if settings.searches else settings.features
        super().__init__(spec, settings, glance_sensor(spec, settings), features)
        self.map = Locator(spec, settings, settings.features, settings.glance_cell(spec))
        self.reader = reader_for(spec.channels * settings.scales, settings)
        self.place = None
        if settings.place and spec.sequence:
            self.place = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, settings.features))
        if settings.searches:
            self.classifier = Tally(settings.features, spec.classes, settings.glimpses)
        self.register_buffer("threshold", torch.tensor(_NEVER))

    def rates(self) -> dict[nn.Module, float]:
        return super().rates() | slow_heads(self)

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        if state is None:
            nothing = seen.centre.new_zeros((seen.centre.shape[0], self.baseline.in_features))
            return nothing, State(self.map.cells(*seen), self.map.start(seen), nothing, 0)
        evidence, state = self.pool(self.reader(seen.glimpse), seen, state)
        return evidence, state._replace(cells=self.map.after(state.cells, seen))

    def pool(self, evidence: Tensor, seen: Observation, state: State) -> tuple[Tensor, State]:
        """Joins what the reader made of a look to what it made of the symbol's earlier ones."""
        if self.place:
            x = seen.centre[:, :1]
            moved = (x - state.last[:, :1]) * (self.spec.width / 2 / self.spec.symbol[0])  # in symbols
            evidence = evidence + self.place(2 * torch.cat([x, moved - 1], 1))
        before = state.looks % self.settings.glimpses
        if isinstance(self.classifier, Tally):
            evidence = self.classifier.add(evidence, state.evidence if before else None, before + 1)
        elif before:
            evidence = (evidence + before * state.evidence) / (before + 1)
        return evidence, State(state.cells, seen.centre, evidence, state.looks + 1)

    def unroll(self, seen: Observation, hint: Tensor | None, look: Look) -> Trajectory:
        """No move of a search depends on what was read. So all its looks are read in one batch, which is
        faster, and gives the reader's normalisation steadier statistics."""
        if not self.settings.searches or type(self).step is not Scout.step:
            return super().unroll(seen, hint, look)
        nothing, state = self.step(seen, None)
        features, moves, looks = [nothing], [], []
        for turn in range(self.budget - 1):
            moves.append(self.choose(looks[-1] if looks else seen, state, turn, hint))
            looks.append(look(moves[-1], turn))
            state = state._replace(cells=self.map.after(state.cells, looks[-1]))
        readings = self.reader(torch.cat([one.glimpse for one in looks])).chunk(len(looks))
        for reading, one in zip(readings, looks, strict=True):
            evidence, state = self.pool(reading, one, state)
            features.append(evidence)
        return Trajectory(torch.stack(features, 1), moves, [seen, *looks])

    def reading(self, logits: Tensor, features: Tensor, labels: Tensor, read: Tensor) -> Tensor:
        if not isinstance(self.classifier, Tally):
            return super().reading(logits, features, labels, read)
        looks, settings = self.settings.glimpses, self.settings
        early = super().reading(logits, features, labels, F.pad(read[..., :-1], (0, 1)))
        last = masked_mean(doubted_errors(logits[:, :, -1], labels, settings.doubt), read[..., -1])
        return (
            early * (looks - 1) + last + settings.quiet * self.classifier.clamour(features[:, 1:])
        ) / looks

    def without_each(self, features: Tensor) -> Tensor:
        if not isinstance(self.classifier, Tally):
            return super().without_each(features)
        return self.classifier.without_each(features[:, 1:].unflatten(1, (self.spec.slots, -1))).flatten(1, 2)

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        return self.map(state.cells, state.evidence.detach(), state.last, advance).move(self.training)

    def located(self, trace: Trace, features: list[Tensor]) -> Trace:
        """A search's box is the look that spoke most for its answer, which is seldom the last."""
        if not isinstance(self.classifier, Tally) or self.spec.sequence:
            return trace
        assert trace.windows is not None and trace.used is not None
        own = torch.stack(features, 1).split(self.spec.classes, 2)[2]
        support = own.gather(2, trace.symbols[:, None].expand(-1, len(features), 1))
        taken = torch.arange(1, len(features) + 1, device=own.device) < trace.used[:, None]
        best = support.masked_fill(~taken[..., None], -torch.inf).argmax(1, keepdim=True)
        return replace(trace, boxes=trace.windows[:, 1:].gather(1, best.expand(-1, 1, 4)))

    def sure(self, certainty: Tensor) -> Tensor:
        return certainty >= self.threshold

    def calibrate(self, validation: Iterable[Scenes]) -> None:
        """Takes the lowest threshold whose accuracy is within `tolerance` of using every glimpse."""
        if self.spec.sequence:
            return
        self.threshold.fill_(_NEVER)
        candidates = torch.tensor([0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, _NEVER])
        right = []
        for scenes in validation:
            trace = self.trace(scenes)
            assert trace.guesses is not None and trace.certainties is not None
            unsure = trace.certainties[:, 1:-1, None].cpu() < candidates  # (batch, looks, candidates)
            right.append((trace.guesses[:, 1:, 0].cpu() == scenes.labels).gather(1, unsure.cumprod(1).sum(1)))
        accuracy = torch.cat(right).double().mean(0)
        enough = accuracy >= accuracy[-1] - self.settings.tolerance
        if self.settings.searches and sum(map(len, right)) * self.settings.tolerance < 1:
            enough &= candidates >= _CAUTIOUS
        self.threshold.fill_(candidates[enough][0])
