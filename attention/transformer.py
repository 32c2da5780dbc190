"""The spatial transformer (Jaderberg et al. 2015)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .geometry import cell_offsets


class SpatialTransformer(nn.Module):
    """Resamples a window of a feature map through a learned affine warp, which starts as the identity."""

    def __init__(self, cue: int, cells: int) -> None:
        super().__init__()
        self.cells = cells
        self.localisation = nn.Linear(cue, 6)
        nn.init.zeros_(self.localisation.weight)
        nn.init.zeros_(self.localisation.bias)

    def forward(self, features: Tensor, cue: Tensor, windows: Tensor) -> Tensor:
        """`(batch, steps, channels, cells, cells)`: one warp per `cue` and window `(batch, steps, ·)`."""
        offsets = cell_offsets(self.cells, features)
        y, x = torch.meshgrid(offsets, offsets, indexing="ij")
        points = torch.stack([x, y, torch.ones_like(x)], -1).flatten(0, 1)  # (cells², 3)
        # Bounded, so that the warp cannot throw the window off the map, where no gradient brings it back.
        warp = 0.5 * self.localisation(cue).tanh().unflatten(-1, (3, 2))
        grid = windows[..., None, :2] + windows[..., None, 2:] * (points[:, :2] + points @ warp)
        sampled = F.grid_sample(features.float(), grid.float(), align_corners=False)
        return sampled.transpose(1, 2).unflatten(-1, (self.cells, self.cells))
