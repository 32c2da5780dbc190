"""Convolutional networks that read an image or a glimpse."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from ...envs.usage.settings import Widths
from .backbones import Backbone, BackboneSettings
from .norms import HeldNorm
from .tones import Tone, toned

Norm = Literal["batch", "group", "none"]
Patch = Annotated[int, Field(ge=5, le=256)]


class ReaderSettings(BackboneSettings):
    """Of the network that reads a glimpse."""

    patch: Patch = 16
    """Cells along each side of a glimpse."""
    features: PositiveInt = 128
    """Units that describe one glimpse."""
    reader: Widths = (16, 32, 64)
    """Channels of the convolutions that read a glimpse."""
    strides: Widths = ()
    """The stride of each of them; 1 for the rest."""
    pools: Widths = (2, 2)
    """The max-pool after each of them."""
    pooled: bool = False
    """Whether the reader keeps only each channel's maximum, and so finds an object anywhere in the window."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Of the reader's last feature map."""
    norm: Norm = "batch"
    """The reader's normalisation."""


def convolutions(
    channels: int,
    widths: Sequence[int],
    strides: Sequence[int] = (),
    pools: Sequence[int] = (),
    kernels: Sequence[int] = (),
    norm: Norm = "batch",
    leak: float = 0.0,
    backbone: Backbone | None = None,
) -> nn.Sequential:
    """One block per width: convolution, max-pool, normalisation, ReLU. Missing strides and pools are 1,
    and missing kernels 3. Pooling comes first so that the rest touches a quarter of the values. A
    `backbone` goes before them all."""

    def at(values: Sequence[int], layer: int, default: int) -> int:
        return values[layer] if layer < len(values) else default

    blocks: list[nn.Module] = []
    if backbone:
        blocks, channels = [backbone], backbone.channels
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


def shrunk(side: int, factors: Sequence[float]) -> int:
    """A side's length after `convolutions` with these strides or pools."""
    return math.ceil(side / math.prod(factors) - 1e-9)  # a backbone's stride may be a fraction


def flat(features: Tensor) -> Tensor:
    """A feature map as a vector, in the order in which channels-last memory already holds it."""
    return features.permute(0, 2, 3, 1).flatten(1)


def in_one_line(features: Tensor, bands: int) -> Tensor:
    """A feature map as `(batch, channels, bands * columns)`: the maxima of each row of text, end to end."""
    rows = features.shape[2]
    edges = [(band * rows // bands, -(-(band + 1) * rows // bands)) for band in range(bands)]
    return torch.cat([F.max_pool2d(features[:, :, a:b], (b - a, 1))[:, :, 0] for a, b in edges], 2)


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
        pooled: bool = False,
        backbone: Backbone | None = None,
        strides: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.tone: Tone = tone
        self.dropout, self.pooled, pools = nn.Dropout(dropout), pooled, pools[: len(widths)]
        self.convolutions = convolutions(channels, widths, strides, pools, norm=norm, backbone=backbone)
        factors = [*strides[: len(widths)], *pools, backbone.stride if backbone else 1]
        side = 1 if pooled else shrunk(patch, factors)
        width = [backbone.channels if backbone else channels, *widths][-1]
        self.linear = nn.Linear(width * side**2, features)
        # Maxima are all large, and differ little from patch to patch. Unless each is centred over the batch,
        # a reader of weak labels takes several times as long to start.
        self.maxima = HeldNorm(width) if pooled and norm == "batch" else None
        normed = len(self.convolutions) and norm != "none" and not self.maxima
        self.norm = nn.LayerNorm(features) if normed else nn.Identity()

    def forward(self, patch: Tensor) -> Tensor:
        if len(self.convolutions) or self.tone != "plain":
            patch = self.convolutions(toned(patch, self.tone))
            patch = F.max_pool2d(patch, patch.shape[2:]) if self.pooled else patch
            patch = flat(self.maxima(patch) if self.maxima else patch)
        return self.norm(self.linear(self.dropout(patch.flatten(1)))).relu_()


def reader_for(channels: int, settings: ReaderSettings) -> Reader:
    s, backbone = settings, settings.make_backbone(channels)
    layers = s.patch, s.reader, s.features, s.tone, s.norm, s.pools
    return Reader(channels, *layers, s.dropout, s.pooled, backbone, s.strides)


class Context(nn.Module):
    """A coarse view of the whole image, of any shape, to a feature vector."""

    def __init__(self, channels: int, widths: Sequence[int], features: int, tone: Tone) -> None:
        super().__init__()
        self.reader = Reader(channels, 16, widths, features, tone, "group", pools=(2,))

    def forward(self, glance: Tensor) -> Tensor:
        return self.reader(F.interpolate(glance, (16, 16), mode="bilinear", antialias=True))
