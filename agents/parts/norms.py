"""Batch normalisation for networks that run once a glimpse."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor, nn


class HeldNorm(nn.BatchNorm2d):
    """BatchNorm that, inside `holding_statistics`, normalises a whole rollout by its first glimpse.

    Plain BatchNorm would give each step statistics of its own. The blank glimpses past a label's end
    would then look one way in training and another at test time.
    """

    holding = False
    held: tuple[Tensor, Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not (self.holding and self.training):
            return super().forward(input)
        if self.held is None:
            assert self.running_mean is not None and self.running_var is not None
            values = input.permute(0, 2, 3, 1).flatten(0, 2).float()
            mean = values.mean(0)
            variance = (values - mean).square().mean(0)
            self.running_mean.lerp_(mean.detach(), 0.05)
            self.running_var.lerp_(variance.detach(), 0.05)
            scale = self.weight * (variance + self.eps).rsqrt()
            self.held = (self.bias - mean * scale)[:, None, None], scale[:, None, None]
        return input * self.held[1] + self.held[0]


@contextmanager
def holding_statistics(norms: Sequence[HeldNorm]) -> Iterator[None]:
    for norm in norms:
        norm.holding = True
    try:
        yield
    finally:
        for norm in norms:
            norm.holding, norm.held = False, None
