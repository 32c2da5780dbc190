"""Teaching from labels alone where their symbols are."""

import torch
from torch import Tensor, nn

from ...attention import place_symbols, symbol_scores
from ...envs.scenes import TaskSpec
from .lines import View

_PAST_THE_END = -20.0  # the log-prior of a place that a line does not reach
_FAR = -8.0  # the least log-prior of a place for the first symbol


class Placer(nn.Module):
    """Reads every cell of a feature map as a symbol, and sums over the ways to place a label on those cells.
    It is used in training alone. The map has a cell every `stride` pixels, across and down."""

    def __init__(self, spec: TaskSpec, channels: int, stride: tuple[float, float]) -> None:
        super().__init__()
        self.spec, self.stride, self.cells = spec, stride, nn.Linear(channels, spec.end)

    def forward(self, view: View, labels: Tensor, prior: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Where each symbol probably is, `(batch, max_length, rows, columns)`, and the cells' cross-entropy
        against that, `(batch, max_length)`.

        `view` is the feature map, and `prior` has logits for the first symbol's cell.
        """
        spec, labels, unread = self.spec, labels[:, : self.spec.max_length], view.unread()
        features = view.pixels.permute(0, 2, 3, 1)
        log_probs, spoken = (
            self.cells(features).float().log_softmax(3).permute(0, 3, 1, 2),
            spec.spoken(labels),
        )
        if prior is not None:
            prior = (prior - prior.amax((1, 2), keepdim=True)).clamp(min=2 * _FAR)
        elif spec.start:  # a cell sees well past its own pixels, so without this all could settle to one side
            prior = (-0.5 * (self._off_start(features, 1)[:, None] + self._off_start(features, 0))).clamp(
                min=_FAR
            )
        pitch, height = spec.spacing / self.stride[0], spec.symbol[1] / self.stride[1]
        possible = log_probs if unread is None else log_probs + _PAST_THE_END * unread[:, None, None]
        where = place_symbols(possible, labels, spoken, pitch, height, spec.rows > 1, prior).posterior
        return where, -(where * symbol_scores(log_probs, labels, spoken)).sum((2, 3))

    def _off_start(self, features: Tensor, axis: int) -> Tensor:
        """Each column's or row's squared distance from the text's start, in spreads."""
        spec = self.spec
        assert spec.start
        places = torch.arange(features.shape[2 - axis], device=features.device) * self.stride[axis]
        return ((places - spec.start[axis]) / (spec.drift[axis] + spec.symbol[axis] / 4)).square()
