"""Networks that several agents share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .tones import Tone, toned

Norm = Literal["batch", "group", "none"]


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
        cells = input.permute(0, 2, 3, 1)
        if self.held is None:
            assert self.running_mean is not None and self.running_var is not None
            values = cells.flatten(0, 2).float()
            mean = values.mean(0)
            variance = (values - mean).square().mean(0)
            self.running_mean.lerp_(mean.detach(), 0.05)
            self.running_var.lerp_(variance.detach(), 0.05)
            scale = self.weight * (variance + self.eps).rsqrt()
            self.held = self.bias - mean * scale, scale
        return torch.addcmul(self.held[0], cells, self.held[1]).permute(0, 3, 1, 2)


@contextmanager
def holding_statistics(norms: Sequence[HeldNorm]) -> Iterator[None]:
    for norm in norms:
        norm.holding = True
    try:
        yield
    finally:
        for norm in norms:
            norm.holding, norm.held = False, None


def convolutions(
    channels: int,
    widths: Sequence[int],
    strides: Sequence[int] = (),
    pools: Sequence[int] = (),
    kernels: Sequence[int] = (),
    norm: Norm = "batch",
    leak: float = 0.0,
) -> nn.Sequential:
    """One block per width: convolution, max-pool, normalisation, ReLU. Missing strides and pools are 1,
    and missing kernels 3. Pooling comes first so that the rest touches a quarter of the values."""

    def at(values: Sequence[int], layer: int, default: int) -> int:
        return values[layer] if layer < len(values) else default

    blocks = []
    for layer, width in enumerate(widths):
        kernel = at(kernels, layer, 3)
        block = nn.Sequential(
            nn.Conv2d(channels, width, kernel, at(strides, layer, 1), kernel // 2, bias=norm == "none")
        )
        if at(pools, layer, 1) > 1:
            block.append(nn.MaxPool2d(pools[layer], ceil_mode=True))
        if norm != "none":
            block.append(HeldNorm(width) if norm == "batch" else nn.GroupNorm(1, width))
        blocks.append(block.append(nn.LeakyReLU(leak, inplace=True) if leak else nn.ReLU(inplace=True)))
        channels = width
    return nn.Sequential(*blocks)


def shrunk(side: int, factors: Sequence[int]) -> int:
    """A side's length after `convolutions` with these strides or pools."""
    return math.ceil(side / math.prod(factors))


def flat(features: Tensor) -> Tensor:
    """A feature map as a vector, in the order in which channels-last memory already holds it."""
    return features.permute(0, 2, 3, 1).flatten(1)


class Reader(nn.Module):
    """A patch to a feature vector: convolutions, if any, then one layer."""

    def __init__(
        self,
        channels: int,
        patch: int,
        widths: Sequence[int],
        features: int,
        tone: Tone,
        norm: Norm = "batch",
        pools: Sequence[int] = (2, 2),
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.tone: Tone = tone
        self.dropout, pools = nn.Dropout(dropout), pools[: len(widths)]
        self.convolutions = convolutions(channels, widths, pools=pools, norm=norm)
        self.linear = nn.Linear([channels, *widths][-1] * shrunk(patch, pools) ** 2, features)
        self.norm = nn.LayerNorm(features) if widths and norm != "none" else nn.Identity()

    def forward(self, patch: Tensor) -> Tensor:
        if len(self.convolutions) or self.tone != "plain":
            patch = flat(self.convolutions(toned(patch, self.tone)))
        return self.norm(self.linear(self.dropout(patch.flatten(1)))).relu_()


class Context(nn.Module):
    """A coarse view of the whole image, of any shape, to a feature vector."""

    def __init__(self, channels: int, widths: Sequence[int], features: int, tone: Tone) -> None:
        super().__init__()
        self.reader = Reader(channels, 16, widths, features, tone, "group", pools=(2,))

    def forward(self, glance: Tensor) -> Tensor:
        return self.reader(F.interpolate(glance, (16, 16), mode="bilinear", antialias=True))


class Classifier(nn.Module):
    """Logits from recurrent features, plus a short path from the newest glimpse's own features, which
    lets the reader learn long before the recurrence does. The input is the two joined, glimpse last."""

    def __init__(
        self, recurrent: int, glimpse: int, classes: int, hidden: int = 0, direct: bool = True
    ) -> None:
        super().__init__()
        self.recurrent = recurrent
        self.deep = nn.Sequential(nn.LayerNorm(recurrent) if direct else nn.Identity())
        if hidden:
            self.deep.extend([nn.Linear(recurrent, hidden), nn.ReLU()])
        self.deep.append(nn.Linear(hidden or recurrent, classes))
        self.direct = nn.Linear(glimpse, classes, bias=False) if direct else None

    def forward(self, features: Tensor) -> Tensor:
        logits = self.deep(features[..., : self.recurrent])
        return logits + self.direct(features[..., self.recurrent :]) if self.direct else logits


Memory = tuple[Tensor, Tensor] | None


class TwoLayers(nn.Module):
    """Two LSTM layers: the lower feeds a classifier, the upper a policy.

    With `shield`, the upper layer's input is detached: the policy's noisy gradient trains that layer
    and spares the reader.
    """

    def __init__(self, inputs: int, lower: int, upper: int, shield: bool) -> None:
        super().__init__()
        self.lower, self.upper, self.shield = nn.LSTMCell(inputs, lower), nn.LSTMCell(lower, upper), shield

    def forward(self, inputs: Tensor, state: tuple[Memory, Memory]) -> tuple[Memory, Memory]:
        lower = self.lower(inputs, state[0])
        return lower, self.upper(lower[0].detach() if self.shield else lower[0], state[1])
