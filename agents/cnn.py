"""The baseline without attention: a convolutional network on the whole image. On a sequence it has a
length head and a head per position (Goodfellow et al. 2014)."""

import math
from typing import Annotated

import torch
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from ..attention import cell_offsets, pixels
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.settings import Kernels, Pixels, Widths
from .base import ImageAgent, Trace, reading_loss
from .parts import BackboneSettings, convolutions, flat, in_one_line, shrunk, toned
from .recipes import Preset, backbone_recipe, image_recipe, shrunken, strides_for, tone_for
from .settings import Share


def _within_limit(size: tuple[int, int]) -> tuple[int, int]:
    if max(size) > 8192:
        raise ValueError("a side may have at most 8,192 pixels")
    return size


class DenseHeads(nn.Module):
    """The papers' top: the flattened map through fully connected layers."""

    def __init__(self, inputs: int, spec: TaskSpec, settings: "Cnn.Settings") -> None:
        super().__init__()
        self.layers, units, positions = nn.Sequential(), settings.dense, settings.positions
        for before, after in zip((inputs, *units), units, strict=False):
            self.layers.extend([nn.Linear(before, after), nn.ReLU(), nn.Dropout(settings.dropout)])
        self.length = nn.Linear(units[-1], positions + spec.empty) if positions > 1 else None
        self.symbols, self.positions = nn.Linear(units[-1], positions * spec.end), positions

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
        self.length = nn.Linear(channels * columns, positions + spec.empty) if positions > 1 else None
        if self.length:  # the weights start as bumps that share the width out evenly, or follow the start
            counts, x = torch.arange(1, positions + 1.0), cell_offsets(columns, torch.ones(()))
            places = 0.85 * ((2 * counts - 1) / counts[:, None] - 1)  # (length, position)
            bumps = -3 * ((x - places[..., None]) * counts[:, None, None]).square()
            if spec.start and spec.rows == 1:  # the less the start drifts, the more it counts
                pitches = ((x + 1) * spec.width / 2 - spec.start[0]) / spec.spacing - (counts[:, None] - 1)
                bumps = torch.maximum(bumps, -6 * pitches.square() - (2 * spec.drift[0] / spec.spacing) ** 4)
            self.pooling = nn.Parameter(bumps.clamp(min=-12))

    def forward(self, features: Tensor, length: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if not self.length:
            pooled = F.max_pool2d(features, features.shape[2:]).flatten(1)
            pooled = pooled.lerp(features.mean((2, 3)), self.mean) if self.mean else pooled
            return self.symbols(self.dropout(pooled))[:, None], None
        columns = self.dropout(in_one_line(features, self.bands)).mT  # (batch, columns, channels)
        lengths = self.length(columns.flatten(1) / columns.shape[1] ** 0.5)
        chosen = (lengths.argmax(1) if length is None else length - 1) % len(self.pooling)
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
        dense: Widths = ()
        """Units of the fully connected layers. With none, the heads pool the map."""
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
        """After each fully connected layer, or of the pooled map."""
        mean: Annotated[Share, BeforeValidator(lambda v: {"true": 1, "false": 0}.get(str(v).lower(), v))] = (
            0.0
        )
        """For one symbol, the share of the map's mean in its pooling, and the rest is its maximum. `true` is
        1, which suits an object that fills the image."""

    settings: Settings
    reads_photos = True
    tuned_as = "cnn"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if paper:
            shape = {"size": (spec.width, spec.height), "positions": spec.max_length, "dropout": 0.5}
            # Edel and Lausch, section 4.3. This pooling gives their parameter count.
            layers = {"widths": (128,) * 8, "pools": (1, 5), "dense": (3096,) * 2}
            if spec.sequence:  # after Goodfellow et al.
                layers = {"widths": (48, 64, 128, 160, *[192] * 4), "kernels": [5] * 8}
                layers |= {"pools": (2, 1) * 4, "dense": (3072,) * 2}
            return Preset(shape | layers, {"rate": 1e-4, "batch_size": 64})
        seen, training = shrunken(spec), dict(image_recipe(spec).train)
        values = {"size": (seen.width, seen.height), "positions": spec.max_length, "tone": tone_for(spec)}
        values["strides"] = halvings = strides_for(seen)
        if spec.recipe == "search":  # narrow and quick, since it is the steps that run short here
            values |= {"widths": (12, 24, 32, 48), "pools": (1, 1, 2)}
        if spec.recipe == "object":  # max-pools keep thin strokes that strides would step over
            values |= {"widths": (24, 48, 64, 96), "strides": (2,), "pools": halvings[1:4], "kernels": (5,)}
            training["batch_size"] = 32
        return Preset(values, training)

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        own = {"pools": (), "kernels": ()}
        if spec.recipe == "object":
            filled = min(1, math.prod(spec.symbol) / (spec.width * spec.height))
            own |= {"kernels": (1,), "mean": filled, "dropout": 0.3 * filled}
        shared = {
            name: value for name, value in backbone_recipe(spec).agent.items() if name in cls.Settings.names()
        }
        return Preset(shared | own, image_recipe(spec).train)

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        super().__init__(spec, settings)
        backbone, layers = settings.make_backbone(spec.channels), len(settings.widths)
        shapes = settings.widths, settings.strides, settings.pools, settings.kernels
        self.convolutions = convolutions(spec.channels, *shapes, backbone=backbone)
        factors = [backbone.stride if backbone else 1, *settings.strides[:layers], *settings.pools[:layers]]
        columns, rows = (shrunk(side, factors) for side in settings.size)
        channels = [backbone.channels if backbone else spec.channels, *settings.widths][-1]
        if settings.dense:
            self.heads = DenseHeads(channels * rows * columns, spec, settings)
        else:
            self.heads = PooledHeads(channels, columns, spec, settings)

    def read(self, images: Tensor, length: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Logits of the symbols `(batch, positions, symbols)`, and of the lengths: from 1 up, and then any
        0."""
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
            true = (spoken.sum(1) - 1) % lengths.shape[1]
            figures["loss"] = figures["loss"] + 0.5 * F.cross_entropy(lengths.float(), true)
        return figures

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        logits, lengths = self.read(images)
        logits = logits[:, : self.spec.max_length].float()
        if lengths is not None:  # END is certain past the likeliest length, and impossible before it
            length = (lengths.argmax(1, keepdim=True) + 1) % (self.settings.positions + 1)
            past = torch.arange(logits.shape[1], device=logits.device) >= length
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
