"""The DRAW classifier (Gregor et al. 2015): an LSTM steers a grid of Gaussian filters, and learns to by
backpropagation alone."""

from collections.abc import Iterator
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from ..attention import gaussian_read, to_boxes
from ..attention.geometry import to_shares
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.settings import Extent, Widths
from .base import ImageAgent, Trace, all_done, reading_loss
from .parts import BackboneSettings, Classifier, Patch, Pointer, Reader
from .recipes import Preset, image_recipe, tone_for, window_for
from .retina import text_opening


class Draw(ImageAgent):
    class Settings(BackboneSettings, ImageAgent.Settings):
        glimpses: Annotated[int, Field(ge=1, le=64)] = 3
        """Reads per symbol."""
        patch: Patch = 16
        """Filters along each side of the grid."""
        hidden: PositiveInt = 128
        """Units in the LSTM."""
        reader: Widths = (16, 32, 64)
        """Channels of the convolutions that read a patch."""
        shrink: PositiveInt = 1
        """The image is first made this many times smaller, each way."""
        head: Literal["pointer", "linear"] = "pointer"
        """The next centre is a soft choice among the last read's cells (ours), or linear in the state."""
        reach: Extent = (100, 100)
        """A symbol's first read, in pixels."""
        window: Extent = (100, 100)
        """Its last read. Those between narrow evenly, and the state adjusts each."""
        pitch: NonNegativeFloat = 0.0
        """How far to the right, in pixels, the next symbol's first read starts."""
        salience: NonNegativeFloat = 0.0
        """The weight of the pointer's prior for non-blank places."""

    settings: Settings
    reads_photos = True
    tuned_as = "draw"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        whole = (spec.width, spec.height)
        if paper:
            reads = {"glimpses": 3 if spec.sequence else 8, "patch": 12, "reach": whole, "window": whole}
            return Preset(
                reads | {"hidden": 256, "reader": (), "head": "linear"}, {"rate": 1e-3, "batch_size": 128}
            )
        values = {"window": window_for(spec), "reach": whole, "tone": tone_for(spec)}
        if spec.recipe == "text":
            values |= {"glimpses": 2, "pitch": spec.spacing, "reach": (2.2 * spec.spacing, spec.height)}
        return Preset(values | {"shrink": image_recipe(spec).agent["shrink"]}, {"weight_decay": 0.05})

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return Preset({"patch": 32, "depth": 4, "reader": (48, 64), "tone": "standard"}, {"batch_size": 16})

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        super().__init__(spec, settings)
        ours = settings.head == "pointer"
        # Wide and close reads look unlike each other, so no statistics are shared across the batch.
        layers = settings.patch, settings.reader, settings.hidden, settings.tone, "group"
        self.reader = Reader(spec.channels, *layers, backbone=settings.make_backbone(spec.channels))
        self.lstm = nn.LSTMCell(settings.hidden, settings.hidden)
        self.grid = nn.Linear(settings.hidden, 5)  # centre x and y, log stride, log width, log gain
        nn.init.zeros_(self.grid.weight)
        nn.init.zeros_(self.grid.bias)
        cell = settings.reach[0] / settings.patch
        self.pointer = (
            Pointer(spec, settings.hidden, (8, 8), settings.pitch, settings.salience, cell)
            if ours and settings.glimpses > 1
            else None
        )
        self.classifier = Classifier(settings.hidden, settings.hidden, spec.classes, direct=ours)
        narrowing = torch.linspace(1, 0, settings.glimpses).flip(0)[:, None]  # a lone read is the last
        sizes = torch.tensor(settings.reach) ** (1 - narrowing) * torch.tensor(settings.window) ** narrowing
        self.sizes = nn.Buffer(to_shares(sizes, spec.width, spec.height), persistent=False)
        self.opening = nn.Buffer(
            torch.tensor(text_opening(spec) if settings.pitch else (0.0, 0.0)), persistent=False
        )

    def rates(self) -> dict[nn.Module, float]:
        return {self.grid: 0.1}

    def reads(self, images: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each read's features, window and patch."""
        settings, pixels = self.settings, self.shrunk_pixels(images, self.settings.shrink)
        hidden, state = pixels.new_zeros((images.shape[0], settings.hidden)), None
        centre = self.opening.expand(images.shape[0], 2)
        pitch = F.pad(pixels.new_full((1, 1), 2 * settings.pitch / self.spec.width), (0, 1))
        patch = size = None
        for turn in range(self.spec.slots * settings.glimpses):
            look = turn % settings.glimpses
            shift, stride, width, gain = self.grid(hidden).float().split([2, 1, 1, 1], 1)
            if settings.head == "linear":
                centre = shift
            elif look and self.pointer and patch is not None and size is not None:
                cells = self.pointer.cells(patch.detach(), centre, size)
                logits = self.pointer.logits(cells, hidden, centre, advance=False)
                weights = logits.flatten(1).softmax(1).view_as(logits)
                x, y = (weights.sum(1) * cells.x).sum(1), (weights.sum(2) * cells.y).sum(1)
                centre = torch.stack([x, y], 1)
            else:
                centre = centre.detach() + pitch + shift * self.sizes[-1]
            size = self.sizes[look] * stride.clamp(-3, 1).exp()
            patch = gaussian_read(pixels, centre, size, 0.4 * width.exp(), settings.patch)
            what = self.reader(patch * gain.exp()[..., None, None])
            state = self.lstm(what, state)
            hidden = state[0]
            yield torch.cat([hidden, what], 1), torch.cat([centre, size], 1), patch

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        features = torch.stack([features for features, _, _ in self.reads(scenes.images)], 1)
        logits = self.classifier(features).unflatten(1, (self.spec.slots, -1))
        scored = self.spec.scored(scenes.labels)
        figures = reading_loss(logits[:, :, -1], scenes.labels, scored)
        if self.pointer and self.settings.glimpses > 2:  # ours: the reads on the way are graded too
            between = logits[:, :, 1:-1]
            counted = scored[..., None].expand(between.shape[:3])
            on_the_way = reading_loss(between, scenes.labels[..., None], counted)
            figures["loss"] = figures["loss"] + on_the_way["loss"]
        return figures

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        spec, glimpses = self.spec, self.settings.glimpses
        logits, windows, patches, ended = [], [], [], False
        for features, window, patch in self.reads(images):
            logits.append(self.classifier(features).float())
            windows.append(to_boxes(window, spec.width, spec.height))
            patches.append(patch.clamp(0, 1))
            if len(logits) % glimpses == 0 and all_done(ended := ended | (logits[-1].argmax(1) == spec.end)):
                break
        every, path = torch.stack(logits, 1), torch.stack(windows, 1)
        answers = slice(glimpses - 1, None, glimpses)
        trace = self.answer(images, every[:, answers], boxes=path[:, answers], windows=path, glimpses=patches)
        trace.used = glimpses * spec.scored(trace.symbols).sum(1)
        trace.values_read = trace.used * patches[0][0].numel()
        trace.certainties, guess = (every + self.prior_shift).softmax(-1).max(-1)
        slots, reads = (torch.arange(count, device=guess.device) for count in (spec.slots, len(logits)))
        ahead = slots - reads[:, None] // glimpses  # of the slot that each read serves
        settled = trace.symbols[:, None].masked_fill(ahead > 0, spec.end)
        trace.guesses = torch.where(ahead == 0, guess[..., None], settled)
        return trace
