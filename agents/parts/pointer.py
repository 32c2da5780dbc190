"""The pointer's network, which scores the cells of a patch as places to look next."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...attention.geometry import cell_offsets
from ...envs.scenes import TaskSpec
from .policies import CellChoice, Move, spacing
from .readers import in_one_line
from .tones import non_blank, toned

_STRAY = 1 / 3  # how far from one pitch a step to the next symbol may be, in pitches
_LEAST_STEP = 0.4  # to a next symbol, in pitches
_ROUNDING = 1e-4  # a cell may lie just on a limit, and must fall on the same side of it in any runtime
_NEW_ROW = -0.7  # the logit of starting a new row, against that of going on along this one
_SEEN = -100.0  # added to the logit of a place that is ruled out


class Cells(NamedTuple):
    """The places that a `Pointer` may choose among."""

    keys: Tensor
    """`(batch, keys, rows, columns)`."""
    salience: Tensor | float
    x: Tensor
    """`(batch, columns)`: the cells' centres."""
    y: Tensor

    def spacing(self) -> Tensor:
        """`(batch, 2)`: from one cell's centre to the next."""
        return torch.cat([spacing(self.x), spacing(self.y)], 1)

    def without(self, centre: Tensor, reach: Tensor) -> "Cells":
        """These cells, with those within `reach` of `centre` ruled out."""
        across, down = (
            (self.x - centre[:, :1]).abs() < reach[:, :1],
            (self.y - centre[:, 1:]).abs() < reach[:, 1:],
        )
        return self._replace(salience=self.salience + (_SEEN * down)[:, :, None] * across[:, None])


class Gaps(nn.Module):
    """A logit for each column, from the keys round it and where the last centre lies among them. A key says
    that a symbol is there; only what lies between says that it is the next one. `pitch` is in cells."""

    def __init__(self, keys: int, units: int, pitch: float) -> None:
        super().__init__()
        self.behind, self.ahead = math.ceil(1.4 * pitch), math.ceil(0.6 * pitch)
        self.hidden = nn.Linear((keys + 2) * (self.behind + 1 + self.ahead), units)
        self.logit = nn.Linear(units, 1, bias=False)
        nn.init.zeros_(self.logit.weight)

    def forward(self, keys: Tensor, dx: Tensor) -> Tensor:
        """`dx` is each column's distance, in pitches, past where the next symbol is expected."""
        place = torch.stack([(2 * dx + 2).clamp(-1, 1), dx.clamp(-1, 1)], 1)
        line = F.pad(torch.cat([in_one_line(keys, 1), place], 1), (self.behind, self.ahead))
        around = line.unfold(2, self.behind + 1 + self.ahead, 1).transpose(1, 2).flatten(2)
        return 3 * self.logit(self.hidden(around).relu_())[..., 0].float()


def _between_knots(scores: Tensor, dx: Tensor) -> Tensor:
    """`scores` `(batch, knots)` belong to evenly spaced steps, from none to two and a half pitches. Each
    column gets the score of its own step, by linear interpolation."""
    count = scores.shape[1]
    knot = (dx.clamp(-1, 1.5) + 1) * ((count - 1) / 2.5)
    shares = (1 - (knot[:, None] - torch.arange(count, device=dx.device)[:, None]).abs()).relu()
    return (scores[:, None] @ shares)[:, 0].float()


class Pointer(nn.Module):
    """Chooses the next centre among the cells of a patch that the agent has seen.

    Convolutions give each cell a key, the state gives a query, and their product is the cell's logit.
    Pointing learns in minutes where regressing coordinates from a noisy reward takes hours. The query
    also weighs each cell's place relative to the last centre, so the agent can learn to stay or move on.

    Two fixed priors add to the logits. On a sequence task, a bump `pitch` pixels to the right or, from
    the left edge, where the task's text starts. With `salience`, that many times the share of
    non-blank cells in a symbol-sized box round the cell.
    """

    def __init__(
        self,
        spec: TaskSpec,
        state: int,
        widths: tuple[int, ...] = (8, 8),
        pitch: float | None = None,
        salience: float = 0.0,
        cell: float = 5.0,
        gaps: int = 0,
        stray: float = _STRAY,
        steps: int = 0,
    ) -> None:
        super().__init__()
        self.spec, self.pitch, self.salience = spec, spec.pitch if pitch is None else pitch, salience
        self.stray, self.sway = stray, max(0.1, (1 - spec.symbol[1] / spec.height) / 3)
        # Where the first symbol is expected, as a centre, and how unsure that is, in pitches.
        self.first, self.level, self.drift = None, 0.0, stray
        if spec.start and self.pitch:
            self.first, self.level = 2 * spec.start[0] / spec.width - 1, 2 * spec.start[1] / spec.height - 1
            self.drift = math.hypot(stray, spec.drift[0] / self.pitch)
            self.sway = math.hypot(0.3 * spec.symbol[1], 2 * spec.drift[1]) / spec.height
            if 1.3 * spec.symbol[1] >= spec.height:  # a window is as tall as the image, so it stays level
                self.sway = 0.06
        self.box = 2 * max(0, round(min(spec.symbol) / cell / 2 - 0.2)) + 1  # odd, in cells
        self.keys = nn.Sequential()
        for inputs, width in zip((spec.channels, *widths), widths, strict=False):
            kernel = 3 if len(self.keys) else 5
            self.keys.extend([nn.Conv2d(inputs, width, kernel, padding=kernel // 2), nn.ReLU(inplace=True)])
        self.query = None
        if widths:  # with none, the priors alone choose
            self.keys.pop(-1)
            self.keys[-1].register_parameter("bias", None)  # it would cancel in the softmax
            self.query = nn.Linear(state, widths[-1] + 5)
            nn.init.zeros_(self.query.weight)
            nn.init.zeros_(self.query.bias)
            nn.init.constant_(self.query.bias[:-5], 3.0)  # at 1, the keys take hundreds of steps to matter

        self.gaps = Gaps(widths[-1], gaps, self.pitch / cell) if gaps and widths and self.pitch else None
        self.steps = nn.Linear(state, steps) if steps and widths and self.pitch else None
        if self.steps:
            nn.init.zeros_(self.steps.weight)

    def cells(self, patch: Tensor, centre: Tensor, size: Tensor) -> Cells:
        """Maps a one-scale `patch`, which was read at `centre` and `size`."""
        salience = 0.0
        if self.salience:
            salience = self.salience * F.avg_pool2d(non_blank(patch), self.box, 1, self.box // 2)[:, 0]
        x = torch.addcmul(centre[:, :1], size[:, :1], cell_offsets(patch.shape[3], centre))
        y = torch.addcmul(centre[:, 1:], size[:, 1:], cell_offsets(patch.shape[2], centre))
        return Cells(self.keys(toned(patch, "standard")), salience, x, y)

    def logits(self, cells: Cells, state: Tensor, last: Tensor, advance: bool = True) -> Tensor:
        """`(batch, rows, columns)`. `advance` says that the agent is done with the symbol at `last`."""
        spec, pull = self.spec, 0.5 / self.stray**2
        unit = 2 * (self.pitch or spec.symbol[0]) / spec.width
        x, y = last[:, :1], last[:, 1:]
        if self.first is not None and advance:  # from the left edge, the next symbol is the first
            fresh = x <= -1
            x, y = x.masked_fill(fresh, self.first - unit), y.masked_fill(fresh, self.level)
            pull = torch.where(fresh, 0.5 / self.drift**2, pull)
        dx, dy = (cells.x - x) * (1 / unit), (cells.y - y) * (spec.height / 2 / spec.symbol[1])  # in symbols
        columns, rows = (-30.0 * (places.abs() > 1 + _ROUNDING) for places in (cells.x, cells.y))
        if self.pitch:
            dx = dx - float(advance)
            level = y if spec.leading else self.level
            columns, rows = (
                columns - pull * dx.square(),
                rows - 0.5 * ((cells.y - level) / self.sway).square(),
            )
        if self.steps and advance:  # or it may learn to stay on a word's first letters, and guess the rest
            columns = columns + _SEEN * ((dx < _LEAST_STEP + _ROUNDING - 1) & (last[:, :1] > -1))
        prior = rows[:, :, None] + columns[:, None]
        if spec.leading and self.first is not None and advance:  # or it starts the next row
            back = -0.5 * ((cells.x - self.first) / (unit * self.drift)).square() - 30.0 * (last[:, :1] <= -1)
            lower = -0.5 * ((cells.y - y - 2 * spec.leading / spec.height) / self.sway).square()
            prior = prior.logaddexp(lower[:, :, None] + back[:, None] + _NEW_ROW)
        prior = prior + cells.salience
        if self.query is None:
            return prior
        query, *place = self.query(state).float().split([cells.keys.shape[1], 1, 1, 1, 1, 1], 1)
        near_x, near_y = torch.exp(-4 * dx.square().clamp(max=9)), torch.exp(-4 * dy.square().clamp(max=9))
        columns = place[0] * dx.clamp(-2, 2) + place[1] * near_x
        if self.gaps:
            columns = columns + self.gaps(cells.keys, dx)
        if self.steps:
            columns = columns + _between_knots(self.steps(state).float(), dx)
        rows = place[2] * dy.clamp(-2, 2) + place[3] * near_y
        near = (place[4] * near_y)[:, :, None] * near_x[:, None]
        if torch.compiler.is_exporting():  # ONNX Runtime is slow to broadcast along a short axis
            match = (query[:, None] @ cells.keys.flatten(2)).view_as(near)
        else:
            match = (cells.keys.permute(0, 2, 3, 1) * query[:, None, None]).sum(-1)
        return match + (near + rows[:, :, None] + columns[:, None] + prior)

    def policy(
        self, cells: Cells, state: Tensor, last: Tensor, size: Tensor, advance: bool = True
    ) -> CellChoice:
        """The choice of a move from the centre `last` to one of `cells`, with a window of `size`."""
        log_probs = self.logits(cells, state, last, advance).flatten(1).log_softmax(1)
        return CellChoice(log_probs, cells.x, cells.y, size)

    def forward(self, cells: Cells, state: Tensor, last: Tensor, size: Tensor, advance: bool = True) -> Move:
        """A move of that policy: a random one in training, and the likeliest otherwise."""
        return self.policy(cells, state, last, size, advance).move(self.training)
