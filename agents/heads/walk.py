"""Our head for walking along a text: each move is a step to the right, chosen from the look before it."""

import math

import torch
from torch import Tensor, nn

from ...envs.episode import Observation
from ...envs.scenes import TaskSpec
from ..parts import CellChoice, Policy
from .head import Aim, Head

_WINDOW = 3.6  # its width, in the walk's units
_STEPS = [0.2 + 0.15 * n for n in range(11)]  # to a next symbol that the window shows
_FURTHER = 1.2  # the step where it shows none. It ends at least half a unit before one.


class WalkHead(Head):
    """It starts before the text, and ends where the opening glance shows only a flat colour. Several rows are
    walked in turn. Places are in a centre's units, from -1 to 1."""

    def build(self, spec: TaskSpec, state: int) -> None:
        self.unit, self.rows = 2 * self.settings.window[0] / _WINDOW / spec.width, spec.rows
        self.leading = 2 * (spec.leading or spec.height / spec.rows) / spec.height
        x, y = spec.start or (0, spec.height / 2 / spec.rows)
        half = min(self.settings.window[1], spec.height) / 2
        y = y if spec.rows > 1 else min(max(y, half), spec.height - half)  # the window stays in the image
        self.first = max(-1.0, 2 * (x - 4 * spec.drift[0] - spec.spacing) / spec.width - 1)
        self.level = 2 * y / spec.height - 1
        self.lengths = nn.Buffer(self.unit * torch.tensor([*_STEPS, _FURTHER]), persistent=False)
        # A step's probability is spread over its neighbours, so going further must beat them together.
        self.handicaps = nn.Buffer(torch.tensor([0.0] * len(_STEPS) + [math.log(2.5)]), persistent=False)
        self.choice = nn.Linear(state, 2 * len(self.lengths))  # after reading nothing, and after a symbol
        self.most_looks = (
            spec.rows * (2 + math.ceil((1 - self.first) / (_FURTHER * self.unit))) + spec.slots // 2
        )

    def begin(self, opening: Observation) -> Aim:
        """Its `cells` are where the line ends. It starts as if past the end of a row above the first."""
        glance = opening.glimpse
        differences = (glance - glance[:, :, :1, -1:]).abs().flatten(1, 2).amax(1)
        inked = differences > (0.05 * differences.amax(1, keepdim=True)).clamp(min=1 / 255)
        edges = torch.arange(1, glance.shape[3] + 1, device=glance.device) / glance.shape[3]
        end = 2 * (inked * edges).amax(1, keepdim=True) - 1
        return Aim(torch.cat([end, torch.full_like(end, self.level - self.leading)], 1), opening, end)

    def stages(self, aim: Aim) -> tuple[Tensor, Tensor]:
        """`(batch, 1)` each: whether the last look opened a row, and whether it was past the end of one."""
        x, _ = aim.last.split(1, 1)
        return x <= self.first + 1e-5, x >= aim.cells

    def on_last_row(self, aim: Aim) -> Tensor:
        return aim.last[:, 1:] > min(self.level + (self.rows - 1) * self.leading, 1) - self.leading / 2

    def forward(self, aim: Aim, state: Tensor, advance: bool) -> Policy:
        (x, y), past = aim.last.split(1, 1), self.stages(aim)[1]
        across = torch.where(past, self.first, x + self.lengths)
        logits = self.logits(state[:, : self.choice.in_features], wrote=state[:, -1:] > 0)
        log_probs = (logits - self.handicaps).log_softmax(1)
        return CellChoice(log_probs, across, y + self.leading * past, self.size.expand_as(aim.last))

    def logits(self, readings: Tensor, wrote: Tensor) -> Tensor:
        """A look just short of a symbol may read it or not. The step must agree, or the symbol is read
        twice."""
        after_nothing, after_symbol = self.choice(readings).float().chunk(2, -1)
        return after_symbol.where(wrote, after_nothing)

    def step_loss(self, readings: Tensor, wrote: Tensor, distances: Tensor) -> Tensor:
        """Cross-entropy against the steps that reach a symbol at each distance, or else against going
        further."""
        near = (-0.5 * ((self.lengths[:-1] - distances[..., None]) / (0.1 * self.unit)).square()).softmax(-1)
        far = (distances[..., None] > self.lengths[-2] + 0.05 * self.unit).float()
        wanted = torch.cat([near * (1 - far), far], -1)
        return -(wanted * self.logits(readings, wrote).log_softmax(-1)).sum(-1)
