"""The thesis's baseline (Baeenh 2020, section 5.2): a classifier of each true box's crop. It is given the
answer's place and length, so it shows how hard the reading is once the finding is done."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ..attention import source_of, to_windows
from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.settings import Widths
from .base import ImageAgent, Trace, reading_loss
from .parts import BackboneSettings, Patch, Reader
from .recipes import Preset, tone_for
from .tracing import sensor_flops


class Crop(ImageAgent):
    class Settings(BackboneSettings, ImageAgent.Settings):
        patch: Patch = 20
        """Each box is averaged down to this many cells a side."""
        reader: Widths = (16, 32, 64)
        """Channels of the convolutions."""
        dense: Widths = (128,)
        """Units of the fully connected layers."""

    given_boxes = True

    settings: Settings
    reads_photos = True
    tuned_as = "crop"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if paper:
            values = {"patch": 32, "reader": (64, 96, *[128] * 4), "dense": (1024, 1024)}
            return Preset(values, {"rate": 1e-4, "batch_size": 64})
        return Preset({"tone": tone_for(spec)}, {"weight_decay": 0.05})

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return Preset({"patch": 32, "depth": 4, "reader": (48, 64), "tone": "standard"}, {"batch_size": 16})

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        super().__init__(spec, settings)
        units = settings.dense or (128,)
        layers = settings.patch, settings.reader, units[0], settings.tone
        self.reader = Reader(spec.channels, *layers, backbone=settings.make_backbone(spec.channels))
        self.shape = nn.Linear(2, units[0])  # a crop loses its size, which alone tells `c` from `C`
        self.classifier = nn.Sequential()
        for before, after in pairwise(units):
            self.classifier.extend([nn.Linear(before, after), nn.ReLU()])
        self.classifier.append(nn.Linear(units[-1], len(spec.alphabet)))

    def read(self, images: Tensor, boxes: Tensor) -> Tensor:
        """Logits `(batch, boxes, symbols)`."""
        spec, patch = self.spec, self.settings.patch
        sums = source_of(images, spec.native)
        sizes = boxes[..., 2:].clamp(min=1)
        windows = to_windows(torch.cat([boxes[..., :2], sizes], -1), spec.width, spec.height)
        crops = [sums.read(window[:, :2], window[:, None, 2:], patch, patch) for window in windows.unbind(1)]
        features = self.reader(torch.stack(crops, 1).flatten(0, 1)).unflatten(0, boxes.shape[:2])
        return self.classifier(features + self.shape(4 * (sizes / max(spec.symbol)).log()))

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        assert scenes.boxes is not None
        labels = scenes.labels[:, : self.spec.max_length]
        spoken = self.spec.spoken(labels)
        # Padding repeats the first box, so that BatchNorm sees real symbols only.
        boxes = torch.where(spoken[..., None], scenes.boxes[:, : self.spec.max_length], scenes.boxes[:, :1])
        return reading_loss(self.read(scenes.images, boxes), labels, spoken)

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        assert boxes is not None
        if not self.spec.sequence:  # the first object's box, which is empty if there is none
            read = torch.full_like(boxes[:, 0, 0], self.settings.patch**2 * self.spec.channels).long()
            return self.answer(images, self.read(images, boxes[:, :1]), boxes=boxes[:, :1], values_read=read)
        counts = (boxes[..., 2] > 0).sum(1)
        some = boxes[:, : max(1, int(counts.max()))]
        logits = torch.cat([self.read(images, some).float(), torch.where(some[..., 2:3] > 0, -1e4, 1e4)], -1)
        return self.answer(
            images, logits, boxes=boxes, values_read=counts * self.settings.patch**2 * self.spec.channels
        )

    def sensor_flops(self, trace: Trace) -> float:
        return sensor_flops(self.spec, trace)
