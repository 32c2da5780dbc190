"""The soft-attention reader (Baeenh 2020, chapter 4): at each step it weighs the cells of a feature map,
and gives a symbol and its box, until the symbol is END."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from ..attention import (
    AdditiveAttention,
    SpatialTransformer,
    bumps,
    cell_offsets,
    to_boxes,
    to_shares,
    to_windows,
)
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.settings import Extent, Kernels, Layers, Widths
from .base import ImageAgent, Trace, masked_mean, reading_loss
from .parts import Placer, View, ViewSettings, convolutions, shrunk, surprise, view_of, whitened
from .recipes import Preset, backbone_recipe, image_recipe, line_recipe

_CELLS = 6  # along each side of the spatial transformer's output
_SURPRISE_CELLS = 4
_UNREAD = -60.0  # a logit


class Features(NamedTuple):
    early: View
    """The map that the spatial transformer reads."""
    last: View
    prior: Tensor | None
    """`(batch, rows, columns)`: added to the attention's logits."""


class Reading(NamedTuple):
    logits: Tensor
    """`(batch, steps, classes)`."""
    log_maps: Tensor
    """`(batch, steps, rows, columns)`."""
    windows: Tensor | None
    """`(batch, steps, 4)`."""


class Transcript:
    """What has been read of some images so far."""

    def __init__(self, agent: "Soft", images: Tensor, features: Features) -> None:
        self.agent, self.images, self.values_read = agent, images, features.early.values
        self.slot = torch.zeros_like(self.values_read)
        self.done, self.logits, self.windows = self.slot.bool(), None, None
        self.log_maps: list[Tensor] = []
        self.state: Any = None

    def add(self, reading: Reading, state: Any) -> None:
        spec = self.agent.spec
        here = (torch.arange(spec.slots, device=self.slot.device) == self.slot[:, None])[..., None]
        self.logits = torch.where(here, reading.logits, 0 if self.logits is None else self.logits)
        if reading.windows is not None:
            self.windows = torch.where(here, reading.windows, 0 if self.windows is None else self.windows)
        self.slot, self.state = self.slot + 1, state
        self.done = self.done | (reading.logits[:, 0].argmax(1) == spec.end) | (self.slot == spec.slots)
        self.log_maps.append(reading.log_maps)

    def carried(self) -> Any:
        return self.state, self.slot, self.done, self.logits, self.windows

    def trace(self) -> Trace:
        agent, spec, maps = self.agent, self.agent.spec, torch.cat(self.log_maps, 1).exp()
        columns = maps.shape[3]
        if agent.settings.trim:
            columns = max(columns, shrunk(spec.width, [agent.stride[0]]))
        maps = F.pad(maps, (0, columns - maps.shape[3], 0, 0, 0, spec.slots - maps.shape[1]))
        found = None if self.windows is None else to_boxes(self.windows, spec.width, spec.height)
        assert self.logits is not None
        return agent.answer(self.images, self.logits, boxes=found, maps=maps, values_read=self.values_read)


class Soft(ImageAgent):
    class Settings(ViewSettings, ImageAgent.Settings):
        widths: Layers = (16, 32, 48, 48, 48)
        """Channels of the feature extractor's convolutions."""
        strides: Widths = (2, 2, 2)
        """The stride of each; 1 for the rest."""
        kernels: Kernels = ()
        """The kernel's side of each; 3 for the rest."""
        branch: PositiveInt = 2
        """The convolution whose output the spatial transformer reads."""
        transformer: Literal["symbol", "image", "off"] = "symbol"
        """It warps a window round each attended symbol (ours), or the whole map once (the thesis)."""
        span: Extent = (1.25, 1.25)
        """That window, in symbols."""
        hidden: PositiveInt = 64
        """Units in the LSTM."""
        keys: PositiveInt = 32
        """Units in the attention's hidden layer."""
        features: PositiveInt = 192
        """Units in the hidden layer of the classification and box heads."""
        symbol: Extent = (32, 32)
        """A typical symbol in pixels: boxes are predicted relative to it."""
        pitch: NonNegativeFloat = 0.0
        """With it, attention knows its last place, and expects the next symbol this far to the right.
        Without it, the keys of a sequence carry their absolute position."""
        boxes: bool = True
        """Whether to learn from the true boxes, where the task has them."""
        placement: bool = True
        """Ours: without boxes, the sum over the label's placements teaches the attention where to look."""
        box_loss: Literal["l1", "mse"] = "l1"
        """The error of a box: absolute (ours) or squared (the thesis)."""
        surprise: NonNegativeFloat = 0.0
        """Ours: the weight of the attention's prior for places that stand out, as in a search."""
        attention_loss: NonNegativeFloat = 1.0
        """The weight of the loss that draws the attention to the true box, or to the likely places."""

        @model_validator(mode="after")
        def _branch_exists(self) -> Self:
            if self.branch > len(self.widths):
                raise ValueError(
                    f"agent.branch is {self.branch}, but there are {len(self.widths)} convolutions"
                )
            return self

    settings: Settings
    reads_photos = True
    tuned_as = "soft"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        shared = {"symbol": spec.symbol, "boxes": spec.boxes}
        if paper:  # listing B.1
            layers = {"widths": (64, 96, *[128] * 6), "strides": (1, 1, 2, 1, 1, 2), "kernels": [5] * 7}
            heads = {"hidden": 512, "keys": 128, "features": 1024, "box_loss": "mse"}
            warp = {"transformer": "image", "branch": 4}
            return Preset(shared | layers | heads | warp, {"rate": 1e-4, "batch_size": 64})
        own = Preset()
        if spec.recipe == "search":  # most of the map is background, so it is narrow, and a prior leads
            own = Preset({"widths": (12, 24, 32, 32), "keys": 16, "surprise": 4.0})
        if spec.recipe == "text":
            pitch = spec.spacing if spec.rows == 1 else 0.0  # a new row is no step to the right
            own = line_recipe(spec) | Preset({"span": (1.5, 1.3), "pitch": pitch})
        return Preset(shared) | image_recipe(spec) | own

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        own = {"widths": (64, 64)}
        if spec.recipe == "object":  # its map has few cells, which leaves little to find
            own = {"kernels": (1,), "transformer": "off", "placement": False}
        return backbone_recipe(spec) | Preset(own | {"branch": 1})

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        super().__init__(spec, settings)
        channels, backbone = settings.widths[-1], settings.make_backbone(spec.channels)
        reduction = math.prod(
            settings.strides[: len(settings.widths)], start=backbone.stride if backbone else 1
        )
        self.stride = settings.stride(reduction)
        self.early_stride = settings.stride(math.prod(settings.strides[: settings.branch]))[0]
        self.branch = settings.branch + bool(backbone)
        self.scale = nn.Buffer(to_shares(settings.symbol, spec.width, spec.height), persistent=False)
        self.span = nn.Buffer(torch.tensor(settings.span) * self.scale, persistent=False)
        layers = spec.channels, settings.widths, settings.strides
        self.feature_extractor = convolutions(*layers, kernels=settings.kernels, leak=0.1, backbone=backbone)

        # The localisation network, section 4.3.
        self.keys = nn.Linear(channels, settings.keys)
        self.attention = AdditiveAttention(settings.hidden, settings.keys)
        self.start = nn.Parameter(0.1 * torch.randn(1 + spec.sequence, 1, settings.hidden))
        self.lstm = nn.LSTMCell(channels, settings.hidden) if spec.sequence else None
        self.position = (
            nn.Linear(2, settings.keys, bias=False) if spec.sequence and not settings.pitch else None
        )
        self.location = None
        if spec.sequence and settings.pitch:  # location-aware attention (Chorowski et al. 2015)
            self.reach = math.ceil(2 * settings.pitch / self.stride[0])
            self.location = nn.Conv1d(1, settings.keys, 2 * self.reach + 1, bias=False)

        # The classification network, section 4.4.
        self.transformer, inputs = None, channels
        if settings.transformer != "off":
            branch = settings.widths[settings.branch - 1]
            cue = channels if settings.transformer == "symbol" else branch * _CELLS**2
            self.transformer, inputs = SpatialTransformer(cue, _CELLS), channels + branch * _CELLS**2
        self.describe = nn.Sequential(
            nn.Linear(inputs, settings.features), nn.LayerNorm(settings.features), nn.ReLU()
        )
        self.classifier = nn.Linear(settings.features, spec.classes)
        self.box_head = nn.Linear(settings.features, 4) if settings.boxes else None
        self.placer = (
            Placer(spec, channels, self.stride) if settings.placement and not settings.boxes else None
        )

    @property
    def supervision(self) -> str:
        return "labels and boxes" if self.box_head else "labels"

    def extract(self, images: Tensor) -> Features:
        settings, prior = self.settings, None
        early = view_of(images, self.spec, settings).through(self.feature_extractor[: self.branch])
        view = early.through(self.feature_extractor[self.branch :])
        last = view.pixels
        if settings.surprise:  # on a glance of two cells to each of the map's
            sides = [_SURPRISE_CELLS * math.ceil(2 * side / _SURPRISE_CELLS) for side in last.shape[2:]]
            glance = F.interpolate(self.shrunk_pixels(images, settings.shrink), sides, mode="bilinear")
            prior = settings.surprise * surprise(whitened(glance, _SURPRISE_CELLS), _SURPRISE_CELLS)
            prior = F.interpolate(prior[:, None], last.shape[2:], mode="bilinear")[:, 0]
        return Features(early, view, prior)

    def read(self, features: Features, slots: int) -> Reading:
        """For training. The heads feed nothing back, so they run once over all slots."""
        contexts, log_maps, _ = zip(*islice(self.attend(features), slots), strict=True)
        return self.heads(features.early, torch.stack(contexts, 1), torch.stack(log_maps, 1))

    def attend(self, extracted: Features) -> Iterator[tuple[Tensor, Tensor, Any]]:
        """Each slot's attended features and log attention map, and all that the next slot takes from it."""
        features, standing = extracted.last.pixels.permute(0, 2, 3, 1), extracted.prior
        if (unread := extracted.last.unread()) is not None:
            standing = _UNREAD * unread[:, None] + (0 if standing is None else standing)
        batch, rows, columns, _ = features.shape
        keys = self.keys(features)
        if self.position:
            x, y = torch.meshgrid(cell_offsets(columns, keys), cell_offsets(rows, keys), indexing="xy")
            keys = keys + self.position(torch.stack([x, y], -1))
        state = tuple(self.start.expand(-1, batch, -1))
        last = None
        for _ in range(self.spec.slots):
            shift, prior = self.after(last, keys) if self.location else (0.0, 0.0)
            log_map = self.attention(keys + shift, state[0], prior if standing is None else prior + standing)
            weights = log_map.clamp(min=-40).exp()
            context = (weights.flatten(1)[:, None] @ features.flatten(1, 2))[:, 0]
            last = weights.sum(1)
            yield context, log_map, (state, context, last)
            if self.lstm:
                state = self.lstm(context, state)

    def after(self, last: Tensor | None, keys: Tensor) -> tuple[Tensor, Tensor]:
        """What the last map's column sums add to the keys, and a prior that is a bump one pitch on.
        Before the first symbol, the last map is a marker one pitch before the text's start."""
        assert self.location
        columns, reach, stride = keys.shape[2], self.reach, self.stride[0]
        if last is None and self.spec.start:
            places = (torch.arange(columns + 2 * reach, device=keys.device) - reach) * stride
            away = (places + self.settings.pitch - self.spec.start[0]) / max(stride / 2, self.spec.drift[0])
            line = (-0.5 * away.square()).clamp(min=-40).softmax(0)[None]
        elif last is None:
            line = (torch.arange(columns + 2 * reach, device=keys.device) == reach - 1).float()[None]
        else:
            line = F.pad(last, (reach, reach))
        behind = line.unfold(1, 2 * reach + 1, 1)  # (batch, columns, 2 * reach + 1)
        pitches = torch.arange(reach, -reach - 1, -1, device=keys.device) * (stride / self.settings.pitch)
        prior = torch.log((behind * torch.exp(-2 * (pitches - 1).square())).sum(-1) + 1e-4)
        return (behind @ self.location.weight[:, 0].T)[:, None], prior[:, None]

    def heads(self, view: View, contexts: Tensor, log_maps: Tensor) -> Reading:
        early, maps = view.pixels, log_maps.clamp(min=-40).exp()
        x, y = self.cell_centres(maps)
        centres = torch.stack([(maps.sum(2) * x).sum(-1), (maps.sum(3) * y).sum(-1)], -1)
        if self.transformer:
            if self.settings.transformer == "symbol":
                cue, around = contexts, torch.cat([centres.detach(), self.span.expand_as(centres)], -1)
                if self.settings.trim:  # the map spans only a part of the scene
                    share = early.shape[3] * self.early_stride / self.spec.width
                    left, down, wide, tall = around.unbind(-1)
                    around = torch.stack([(left + 1) / share - 1, down, wide / share, tall], -1)
            else:
                cue = F.adaptive_avg_pool2d(early, _CELLS).flatten(1)[:, None]
                around = F.pad(torch.zeros_like(centres[:, :1]), (0, 2), value=1.0)
            warped = self.transformer(early, cue, around).flatten(2)
            contexts = torch.cat([contexts, warped.expand(-1, contexts.shape[1], -1)], -1)
        described, windows = self.describe(contexts), None
        if self.box_head:
            shift, growth = (0.25 * self.box_head(described).float()).split(2, -1)
            windows = torch.cat([centres + 2 * shift * self.scale, growth.exp() * self.scale], -1)
        elif self.placer:
            windows = torch.cat([centres, self.scale.expand_as(centres)], -1)
        return Reading(self.classifier(described), log_maps, windows)

    def cell_centres(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Where in the image each column and row of the feature map is centred."""
        x, y = (
            torch.arange(maps.shape[3 - axis], device=maps.device) * self.stride[axis] + 0.5
            for axis in (0, 1)
        )
        return 2 * x / self.spec.width - 1, 2 * y / self.spec.height - 1

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        """Equation 4.3: classification, box and attention losses."""
        scenes, features = self.spec.trimmed(scenes), self.extract(scenes.images)
        logits, log_maps, windows = self.read(features, scenes.labels.shape[1])
        figures = reading_loss(logits, scenes.labels, self.spec.scored(scenes.labels))
        terms = {}
        if self.placer:  # ours
            spoken = self.spec.spoken(scenes.labels)[:, : self.spec.max_length]
            where, errors = self.placer(features.last, scenes.labels, features.prior)
            missed = -(where * log_maps[:, : self.spec.max_length]).sum((2, 3))
            terms = {"cells": masked_mean(errors, spoken), "attention": masked_mean(missed, spoken)}
        elif windows is not None and scenes.boxes is not None:
            terms = self.box_losses(scenes.boxes, windows, log_maps)
        weights = {"cells": 1, "box": 2, "attention": self.settings.attention_loss}
        total = sum((weights[name] * term for name, term in terms.items()), figures["loss"])
        return figures | terms | {"loss": total, "reading": figures["loss"]}

    def box_losses(self, boxes: Tensor, windows: Tensor, log_maps: Tensor) -> dict[str, Tensor]:
        true = to_windows(boxes[:, : windows.shape[1]], self.spec.width, self.spec.height)
        boxed = true[..., 2] > 0  # a class may have no box, or several: the first is taught
        miss = (windows - true) / torch.cat([2 * self.scale, self.scale])  # in symbols
        box = (miss.square() if self.settings.box_loss == "mse" else miss.abs()).sum(-1)
        # The true mask is a bump in the box, not the whole box: its edge cells see the neighbours as well.
        x, y = self.cell_centres(log_maps)
        mask = bumps(x[None], y[None], true[..., :2], (0.35 * true[..., 2:]).clamp(min=1e-2))
        mask = mask.log_softmax(2).clamp(min=-40)
        attention = F.kl_div(log_maps.flatten(2), mask, reduction="none", log_target=True).sum(2)
        return {"box": masked_mean(box, boxed), "attention": masked_mean(attention, boxed)}

    def exit_points(self, images: Tensor, boxes: Tensor | None = None) -> Iterator[Transcript]:
        features = self.extract(images)
        transcript = Transcript(self, images, features)
        for context, log_map, state in self.attend(features):
            transcript.add(self.heads(features.early, context[:, None], log_map[:, None]), state)
            yield transcript
