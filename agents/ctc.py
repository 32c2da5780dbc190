"""The usual reader of text (after Shi et al. 2017): convolutions turn the image into a row of frames, each
frame gives a symbol or a blank, and CTC sums over the ways in which those spell the label."""

import math
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional as F

from ..attention.alignment import ctc_log_likelihood
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.settings import Kernels, Layers, Widths
from .base import ImageAgent, Trace, masked_mean, reading_loss
from .parts import Placer, View, ViewSettings, convolutions, in_one_line, view_of
from .recipes import Preset, backbone_recipe, image_recipe, line_recipe, strides_for

_CERTAIN, _BLANK = 1e4, 30.0  # logits


class Ctc(ImageAgent):
    class Settings(ViewSettings, ImageAgent.Settings):
        widths: Layers = (16, 32, 64, 64, 96)
        """Channels of the convolutions."""
        strides: Widths = ()
        """The stride of each."""
        pools: Widths = ()
        """The max-pool after each."""
        kernels: Kernels = ()
        """The kernel's side of each; 3 for the rest."""
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
        """Of the frames."""
        context: NonNegativeInt = 1
        """Ours: residual convolutions along the frames, which learn sooner than an LSTM does."""
        hidden: NonNegativeInt = 0
        """Units each way in the paper's two bidirectional LSTM layers; 0 for none."""
        placement: bool = True
        """Ours: the sum over the label's placements also trains the network. It has no blank, and so
        none of the long plateau on which CTC starts."""

    settings: Settings
    reads_photos = True
    tuned_as = "ctc"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if not paper:
            return (
                line_recipe(spec) | Preset({"dropout": 0.1}) if spec.recipe == "text" else image_recipe(spec)
            )
        layers = {"widths": (64, 128, 256, 256, 512, 512, 512), "pools": strides_for(spec)}
        return Preset(
            layers | {"context": 0, "hidden": 256, "placement": False}, {"rate": 1e-3, "batch_size": 64}
        )

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return backbone_recipe(spec)

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        super().__init__(spec, settings)
        channels, backbone = settings.widths[-1], settings.make_backbone(spec.channels)
        self.convolutions = convolutions(
            spec.channels,
            settings.widths,
            settings.strides,
            settings.pools,
            settings.kernels,
            backbone=backbone,
        )
        layers = len(settings.widths)
        factors = [*settings.strides[:layers], *settings.pools[:layers]]
        self.stride = settings.stride(math.prod(factors, start=backbone.stride if backbone else 1))
        self.placer = Placer(spec, channels, self.stride) if settings.placement and spec.sequence else None
        self.context = nn.ModuleList(
            nn.Sequential(nn.Conv1d(channels, channels, 3, padding=1), nn.ReLU())
            for _ in range(settings.context)
        )
        self.lstm = None
        if settings.hidden:
            self.lstm = nn.LSTM(channels, settings.hidden, 2, batch_first=True, bidirectional=True)
        self.classifier = nn.Linear(2 * settings.hidden or channels, spec.classes)  # END serves as the blank

    def extract(self, images: Tensor) -> View:
        return view_of(images, self.spec, self.settings).through(self.convolutions)

    def frames(self, view: View) -> Tensor:
        """Logits `(batch, frames, classes)`. Those past a line's end are blank."""
        line, unread = in_one_line(view.pixels, self.spec.rows), view.unread()
        line = F.dropout(line, self.settings.dropout, self.training)
        for layer in self.context:
            line = line + layer(line)
        logits = self.classifier(self.lstm(line.mT)[0] if self.lstm else line.mT).float()
        if unread is None:
            return logits
        blank = _BLANK * (torch.arange(self.spec.classes, device=logits.device) == self.spec.end)
        return torch.where(unread.repeat(1, self.spec.rows)[..., None], blank, logits)

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        view, labels = (
            self.extract(scenes.images),
            self.spec.trimmed(scenes).labels[:, : self.spec.max_length],
        )
        logits, spoken = self.frames(view), self.spec.spoken(labels)
        if not self.spec.sequence:  # one symbol needs no alignment
            return reading_loss(logits.logsumexp(1, keepdim=True), labels, spoken)
        likelihood = ctc_log_likelihood(logits.log_softmax(2).mT, labels, spoken)
        spellable = likelihood > -_CERTAIN / 2  # a label may need more frames than there are
        loss = -masked_mean(likelihood, spellable) / spoken.sum(1).float().mean().clamp(min=1)
        if not self.placer:
            return {"loss": loss}
        where, errors = self.placer(view, labels)
        # The likely frames are taught their symbol, blank aside, so that CTC need only find the gaps.
        frames = F.normalize(in_one_line(where, self.spec.rows), 1, 2)
        scores = logits[..., :-1].log_softmax(2).mT.take_along_dim((labels * spoken)[..., None], 1)
        cells = masked_mean(errors - (frames * scores).sum(2), spoken)
        return {"loss": loss + cells, "reading": loss, "cells": cells}

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        spec, logits = self.spec, self.frames(view := self.extract(images))
        if not spec.sequence:
            return self.answer(images, logits.logsumexp(1, keepdim=True))
        # The likeliest path, with repeats merged and blanks dropped.
        certainty, path = logits.softmax(2).max(2)
        inked = path != spec.end
        slot = (inked & (path != F.pad(path[:, :-1], (1, 0), value=spec.end))).cumsum(1) - 1
        owns = (slot[:, None] == torch.arange(spec.max_length, device=path.device)[:, None]) & inked[:, None]
        # Each symbol is answered by its surest frame, and END is as sure as the least sure blank.
        surest, frame = (certainty[:, None] * owns).max(2)
        symbols = F.pad(path.gather(1, frame).masked_fill(surest == 0, spec.end), (0, 1), value=spec.end)
        blanks = certainty.masked_fill(inked, 1).amin(1, keepdim=True)
        confidences = torch.where(symbols == spec.end, blanks, F.pad(surest, (0, 1)))
        return Trace(symbols, confidences, view.values)
