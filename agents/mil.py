"""Attention-based multiple-instance learning (Ilse et al. 2018). Convolutions describe every place of the
image, a softmax weighs the places, and a classifier reads their weighted mean."""

import math
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from ..attention import pixels, to_boxes, to_shares
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.settings import Widths
from .base import ImageAgent, Trace, reading_loss
from .parts import BackboneSettings, PhotoFeatures, convolutions, shrunk, toned
from .recipes import Preset, backbone_recipe, dense_scale, shrunken, strides_for, tone_for

_HOPELESS = 40.0  # a score so far below the best counts for nothing, and any lower gives slow denormal floats


class Reading(NamedTuple):
    scores: Tensor
    """`(batch, heads, places)`: the logits of the attention."""
    evidence: Tensor
    """`(batch, heads, classes, places)`: the class logits that each place would give alone."""

    def logits(self) -> Tensor:
        """`(batch, heads, classes)`."""
        return (self.evidence * self.scores.softmax(2)[:, :, None]).sum(3)

    def attention(self) -> Tensor:
        """`(batch, places)`: the heads' mean."""
        return self.scores.softmax(2).mean(1)

    def entropy(self) -> Tensor:
        """Of the attention: the mean over photos and heads."""
        return -(self.scores.softmax(2) * self.scores.log_softmax(2)).sum(2).mean()

    def loss(self, labels: Tensor) -> dict[str, Tensor]:
        labels = labels.expand(-1, self.scores.shape[1])
        return reading_loss(self.logits(), labels, labels >= 0)


class AttentionPooling(nn.Module):
    """The paper's attention pooling, for several heads side by side. Each has its own embedding, attention
    and classifier, and learns alone, so that their mean is an ensemble's."""

    def __init__(self, channels: int, classes: int, settings: "Mil.Settings") -> None:
        super().__init__()
        heads, hidden = settings.heads, settings.hidden
        self.embedding = nn.Linear(channels, heads * hidden)
        # For each head, a place's score and then its class logits. The classifier is linear, so the weighted
        # mean of those is its answer for the weighted mean of the places.
        self.outputs = nn.Parameter(torch.randn(heads, 1 + classes, hidden) / (3 * hidden) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(classes, 1))
        self.dropout = settings.dropout

    def forward(self, places: Tensor) -> Reading:
        """`places` is `(batch, places, channels)`."""
        # Dropping a channel's weights costs far less than dropping its values at every place.
        kept = F.dropout(torch.ones_like(places[:, :1]), self.dropout, self.training)
        embedded = torch.baddbmm(self.embedding.bias[:, None], self.embedding.weight * kept, places.mT)
        outputs = (self.outputs @ embedded.relu_().unflatten(1, (len(self.outputs), -1))).float()
        scores = outputs[:, :, 0]
        return Reading(
            scores.clamp(min=scores.detach().amax(2, True) - _HOPELESS), outputs[:, :, 1:] + self.bias
        )


class Mil(ImageAgent):
    class Settings(BackboneSettings, ImageAgent.Settings):
        scale: Annotated[float, Field(gt=0, le=1)] = 1.0
        """The share of its width and height at which the image is read."""
        widths: Widths = (12, 24, 32, 48)
        """Channels of the convolutions."""
        strides: Widths = ()
        """The stride of each; 1 for the rest."""
        pools: Widths = ()
        """The max-pool after each; none for the rest."""
        hidden: PositiveInt = 32
        """Units that describe a place to one head."""
        heads: Annotated[int, Field(ge=1, le=64)] = 4
        """Attention heads, whose answers are averaged."""
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
        """Of the feature map's channels."""
        entropy: NonNegativeFloat = 0.0
        """A bonus for attention that is spread out, so that no photo is known by one speck of its own."""

    settings: Settings
    recipes = ("object", "search")
    reads_photos = True
    tuned_as = "mil"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if paper:
            layers = {"widths": (36, 48), "pools": (2, 2), "hidden": 512, "heads": 1}
            return Preset(layers, {"rate": 1e-4, "weight_decay": 5e-4, "batch_size": 1})
        seen = shrunken(spec)
        values = {"scale": seen.symbol[0] / spec.symbol[0], "tone": tone_for(spec)}
        values |= {"strides": strides_for(seen)[:4], "pools": (1, 1, 2), "entropy": 0.02}
        return Preset(values, {"batch_size": 8, "weight_decay": 0.05})

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        values = {"scale": dense_scale(spec), "tone": "plain", "depth": 16, "dropout": 0.2, "entropy": 0.0}
        if spec.recipe == "object":
            values |= {name: backbone_recipe(spec).agent[name] for name in ("depth", "enlarge")}
        return Preset(values | dict.fromkeys(("widths", "strides", "pools"), ()), {"rate": 2e-3})

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        super().__init__(spec, settings)
        self.size = max(1, round(spec.width * settings.scale)), max(1, round(spec.height * settings.scale))
        backbone, layers = settings.make_backbone(spec.channels, joined=True), len(settings.widths)
        self.frozen = PhotoFeatures(backbone, self.size, settings.tone) if backbone else None
        channels = backbone.channels if backbone else spec.channels
        self.standardise = nn.BatchNorm2d(channels, affine=False) if backbone else nn.Identity()
        self.convolutions = convolutions(channels, settings.widths, settings.strides, settings.pools)
        self.pooling = AttentionPooling([channels, *settings.widths][-1], spec.classes, settings)
        factors = [backbone.stride if backbone else 1, *settings.strides[:layers], *settings.pools[:layers]]
        self.stride = math.prod(factors)
        self.grid = shrunk(self.size[1], factors), shrunk(self.size[0], factors)
        self.symbol = nn.Buffer(to_shares(spec.symbol, spec.width, spec.height), persistent=False)

    def read(self, images: Tensor) -> Reading:
        values = (
            self.frozen(images) if self.frozen else toned(pixels(images, self.size) / 255, self.settings.tone)
        )
        places = self.convolutions(self.standardise(values)).permute(0, 2, 3, 1).flatten(1, 2)
        return self.pooling(places)

    def boxes_at(self, images: Tensor, places: Tensor) -> Tensor:
        """Boxes of a symbol's size in the scenes, round columns and rows of the map `(batch, places, 2)`."""
        # A strided convolution centres a cell on its block's first pixel, and a pool on its middle.
        x, y = ((places + 0.25) * self.stride).unbind(2)
        centres = torch.stack([x / self.size[0], y / self.size[1]], 2).clamp(max=1) * 2 - 1
        centres = self.frozen.to_scene(images, centres) if self.frozen else centres
        return to_boxes(
            torch.cat([centres, self.symbol.expand_as(centres)], 2), self.spec.width, self.spec.height
        )

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        reading = self.read(scenes.images)
        figures, entropy = reading.loss(scenes.labels), reading.entropy()
        return figures | {"loss": figures["loss"] - self.settings.entropy * entropy, "entropy": entropy}

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        reading = self.read(images)
        logits, attention = reading.logits(), reading.attention().unflatten(1, self.grid)
        best, columns = attention.flatten(1).argmax(1, keepdim=True), attention.shape[2]
        boxes = self.boxes_at(images, torch.stack([best % columns, best // columns], 2))
        values = torch.full(
            (images.shape[0],), math.prod(self.size) * self.spec.channels, device=images.device
        )
        return self.answer(
            images, logits.mean(1, keepdim=True), boxes=boxes, maps=attention[:, None], values_read=values
        )

    def sensor_flops(self, trace: Trace) -> float:
        return 2.0 * self.spec.width * self.spec.height * self.spec.channels * (self.settings.scale < 1)
