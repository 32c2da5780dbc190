"""A frozen backbone's features of whole photos. They never change, so training reads them from a cache."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ...attention import Photos, pixels
from ...attention.photos import Store
from .backbones import Backbone
from .readers import shrunk
from .tones import Tone, toned


@dataclass
class CachedStore:
    """A store of photos that also holds the features of some."""

    store: Store
    positions: Tensor
    """For each of the store's rows, where its features are."""
    features: Mapping[str, list[np.ndarray]]
    """By `PhotoFeatures.key`: float16 `(photos, rows, columns, channels)`, then any of mirrored photos."""

    def __post_init__(self) -> None:
        self.shape = self.store.shape

    def crops(self, rows: np.ndarray, levels: np.ndarray, corners: np.ndarray, crops: np.ndarray) -> None:
        self.store.crops(rows, levels, corners, crops)


class PhotoFeatures(nn.Module):
    """From images to the map `(batch, channels, rows, columns)` that a backbone makes of them at `size`.

    Cached features are those of the photo as it is stored, or of its mirror image. So they get no other
    augmentation, and `to_scene` says where their places lie in the scene that was drawn."""

    def __init__(self, backbone: Backbone, size: tuple[int, int], tone: Tone) -> None:
        super().__init__()
        self.backbone, self.size = backbone, size
        self.tone: Tone = tone
        self.key = repr((backbone.name, backbone.used, backbone.enlarge, size, tone))
        """All that decides the features of a photo."""
        columns, rows = (shrunk(side, [backbone.stride]) for side in size)
        self.shape = rows, columns, backbone.channels

    def compute(self, images: Tensor) -> Tensor:
        return self.backbone(toned(pixels(images, self.size) / 255, self.tone))

    def cached(self, images: Tensor | Photos) -> list[np.ndarray] | None:
        if isinstance(images, Photos) and isinstance(images.store, CachedStore):
            return images.store.features.get(self.key)
        return None

    def forward(self, images: Tensor | Photos) -> Tensor:
        if not (copies := self.cached(images)):
            return self.compute(images)  # type: ignore
        assert isinstance(images, Photos) and isinstance(images.store, CachedStore)
        positions, mirrored = images.store.positions[images.rows].tolist(), (images.views[:, 0] < 0).tolist()
        chosen = np.stack(
            [copies[copy][position] for copy, position in zip(mirrored, positions, strict=True)]
        )
        return torch.from_numpy(chosen).to(images.device).float().permute(0, 3, 1, 2)

    def to_scene(self, images: Tensor | Photos, centres: Tensor) -> Tensor:
        """Centres `(batch, places, 2)` on the map, in [-1, 1], as centres in the scenes."""
        if not (isinstance(images, Photos) and self.cached(images)):
            return centres
        views = images.views.to(centres)[:, None]
        return centres * views[..., :2].abs() + views[..., 2:4]
