"""The baseline without attention: a convolutional network on the whole image. On a sequence it has a
length head and a head per position (Goodfellow et al. 2014)."""

from typing import Annotated

import torch
from pydantic import AfterValidator, Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from ..attention import cell_offsets, pixels
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.settings import Kernels, Pixels, Widths
from .base import ImageAgent, Preset, Trace, reading_loss
from .parts import (
    BackboneSettings,
    Tone,
    backbone_values,
    convolutions,
    flat,
    in_one_line,
    searching,
    shrunk,
    shrunken,
    strides_for,
    tiny_objects,
    tone_for,
    toned,
    wanders,
)


def _within_limit(size: tuple[int, int]) -> tuple[int, int]:
    if max(size) > 8192:
        raise ValueError("a side may have at most 8,192 pixels")
    return size


class DenseHeads(nn.Module):
    """The papers' top: the flattened map through fully connected layers."""

    def __init__(
        self, inputs: int, units: tuple[int, ...], dropout: float, positions: int, symbols: int
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in zip((inputs, *units), units, strict=False):
            self.layers.extend([nn.Linear(before, after), nn.ReLU(), nn.Dropout(dropout)])
        self.length = nn.Linear(units[-1], positions) if positions > 1 else None
        self.symbols, self.positions = nn.Linear(units[-1], positions * symbols), positions

    def forward(self, features: Tensor, length: Tensor | None) -> tuple[Tensor, Tensor | None]:
        top = self.layers(flat(features))
        return self.symbols(top).unflatten(1, (self.positions, -1)), self.length(top) if self.length else None


class PooledHeads(nn.Module):
    """Ours: each position's head pools the columns with learned weights, one set for each length of label,
    and all share a classifier. So what one position learns of a symbol, every position knows."""

    def __init__(self, channels: int, columns: int, spec: TaskSpec, settings: "Cnn.Settings") -> None:
        super().__init__()
        self.bands, self.mean, self.dropout = spec.rows, settings.mean, nn.Dropout(settings.dropout)
        positions, symbols, columns = settings.positions, spec.end, columns * spec.rows
        self.symbols = nn.Sequential(
            nn.Linear(channels, 128), nn.LayerNorm(128), nn.ReLU(), nn.Linear(128, symbols)
        )
        self.length = nn.Linear(channels * columns, positions) if positions > 1 else None
        if self.length:  # the weights start as bumps that share the width out evenly, or follow the start
            counts, x = torch.arange(1, positions + 1.0), cell_offsets(columns, torch.ones(()))
            places = 0.85 * ((2 * counts - 1) / counts[:, None] - 1)  # (length, position)
            bumps = -3 * ((x - places[..., None]) * counts[:, None, None]).square()
            if spec.start and spec.rows == 1 and not wanders(spec):
                pitches = ((x + 1) * spec.width / 2 - spec.start[0]) / spec.pitch - (counts[:, None] - 1)
                bumps = torch.maximum(bumps, -6 * pitches.square())
            self.pooling = nn.Parameter(bumps.clamp(min=-12))

    def forward(self, features: Tensor, length: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if not self.length:
            pooled = features.mean((2, 3)) if self.mean else F.max_pool2d(features, features.shape[2:])
            return self.symbols(self.dropout(pooled.flatten(1)))[:, None], None
        columns = self.dropout(in_one_line(features, self.bands)).mT  # (batch, columns, channels)
        lengths = self.length(columns.flatten(1) / columns.shape[1] ** 0.5)
        chosen = lengths.argmax(1) if length is None else length - 1
        return self.symbols(self.pooling.softmax(2).index_select(0, chosen) @ columns), lengths


class Cnn(ImageAgent):
    class Settings(BackboneSettings, ImageAgent.Settings):
        size: Annotated[Pixels, AfterValidator(_within_limit)] = (100, 100)
        """Every image is resized to this. Set it below the task's to try a shrunken image."""
        positions: PositiveInt = 1
        """The longest label that it can give."""
        widths: Widths = (16, 32, 64, 64, 96)
        """Channels of the convolutions."""
        strides: Widths = ()
        """The stride of each; 1 for the rest."""
        pools: Widths = ()
        """The max-pool after each; none for the rest."""
        kernels: Kernels = ()
        """The kernel's side of each; 3 for the rest."""
        tone: Tone = "plain"
        """`standard` evens out brightness and contrast; `local` does so round every pixel."""
        dense: Widths = ()
        """Units of the fully connected layers. With none, the heads pool the map."""
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
        """After each fully connected layer, or of the pooled map."""
        mean: bool = False
        """For one symbol, the map is pooled by its mean and not its maximum: for objects that fill it."""

    settings: Settings
    reads_photos = True

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        vast, spec = searching(spec), shrunken(spec)
        shape = {"size": (spec.width, spec.height), "positions": spec.max_length}
        if not paper:
            layers = {"strides": strides_for(spec)}
            if not spec.sequence:  # max-pools keep thin strokes that strides would step over
                stride = 2 if min(spec.width, spec.height) > 48 else 1
                pools = (2,) * min(3, len(strides_for(spec)) + 1 - stride)
                layers = {"widths": (24, 48, 64, 96), "strides": (stride,), "pools": pools, "kernels": (5,)}
            training = {"batch_size": 16 if spec.sequence else 32, "weight_decay": 0.05}
            if vast:  # narrow and quick: it is the steps that run short here
                layers = {"widths": (12, 24, 32, 48), "strides": strides_for(spec), "pools": (1, 1, 2)}
                training |= {"batch_size": 8}
            elif tiny_objects(spec):  # three layers already see all of one
                layers |= {"widths": (24, 48, 96), "pools": (2, 2)}
                training |= {"optimiser": "muon", "rate": 5e-3, "batch_size": 16}
            return Preset(shape | layers | {"tone": tone_for(spec)}, training)
        if spec.sequence:  # after Goodfellow et al.
            layers = {
                "widths": (48, 64, 128, 160, *[192] * 4),
                "kernels": [5] * 8,
                "pools": (2, 1) * 4,
                "dense": (3072,) * 2,
            }
        else:  # Edel and Lausch, section 4.3; this pooling gives their parameter count
            layers = {"widths": (128,) * 8, "pools": (1, 5), "dense": (3096,) * 2}
        return Preset(shape | layers | {"dropout": 0.5}, {"rate": 1e-4, "batch_size": 64})

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        values = backbone_values(spec) | {"widths": (64, 96), "pools": (), "kernels": ()}
        if values["depth"] == 32:
            values |= {"widths": (256,), "kernels": (1,), "mean": True, "dropout": 0.3}
        return Preset(values, {"batch_size": 8 if searching(spec) else 16})

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        super().__init__(spec, settings)
        backbone, layers = settings.make_backbone(spec.channels, settings.tone), len(settings.widths)
        self.convolutions = convolutions(
            spec.channels,
            settings.widths,
            settings.strides,
            settings.pools,
            settings.kernels,
            backbone=backbone,
        )
        factors = [backbone.stride if backbone else 1, *settings.strides[:layers], *settings.pools[:layers]]
        columns, rows = (shrunk(side, factors) for side in settings.size)
        channels = [backbone.channels if backbone else spec.channels, *settings.widths][-1]
        if settings.dense:
            self.heads = DenseHeads(
                channels * rows * columns, settings.dense, settings.dropout, settings.positions, spec.end
            )
        else:
            self.heads = PooledHeads(channels, columns, spec, settings)

    def read(self, images: Tensor, length: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Logits of the symbols `(batch, positions, symbols)`, and of the lengths from 1."""
        size = self.settings.size
        values = pixels(images, size if self.spec.native else None) / 255
        if values.shape[2:] != size[::-1]:
            values = F.interpolate(values, size[::-1], mode="bilinear", antialias=True)
        return self.heads(self.convolutions(toned(values, self.settings.tone)), length)

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        labels = scenes.labels[:, : self.settings.positions]
        spoken = self.spec.spoken(labels)
        logits, lengths = self.read(scenes.images, spoken.sum(1))
        figures = reading_loss(logits[:, : labels.shape[1]], labels, spoken)
        if lengths is not None:
            figures["loss"] = figures["loss"] + 0.5 * F.cross_entropy(lengths.float(), spoken.sum(1) - 1)
        return figures

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        logits, lengths = self.read(images)
        logits = logits[:, : self.spec.max_length].float()
        if lengths is not None:  # END is certain past the likeliest length, and impossible before it
            past = torch.arange(logits.shape[1], device=logits.device) > lengths.argmax(1, keepdim=True)
            logits = torch.cat([logits, torch.where(past, 1e4, -1e4)[..., None]], -1)
        values = self.settings.size[0] * self.settings.size[1] * self.spec.channels
        trace = self.answer(
            images, logits, values_read=torch.full((images.shape[0],), values, device=images.device)
        )
        if lengths is not None:
            trace.confidences[:, 0] *= lengths.float().softmax(1).amax(1)
        return trace

    def sensor_flops(self, trace: Trace) -> float:
        resized = self.settings.size != (self.spec.width, self.spec.height)
        return 2.0 * self.spec.width * self.spec.height * self.spec.channels * resized
