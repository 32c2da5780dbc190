"""DRAW's differentiable read (Gregor et al. 2015): a grid of Gaussian filters."""

import torch
from torch import Tensor

from .geometry import cell_offsets


def gaussian_read(images: Tensor, centre: Tensor, size: Tensor, blur: Tensor, patch: int) -> Tensor:
    """`(batch, channels, patch, patch)` weighted means of float `images`.

    The filters tile the window `centre`, `size` `(batch, 2)`. `blur` `(batch, 1)` is their
    standard deviation, in cells. Outside the image reads as zero.
    """
    rows = _filters(centre[:, 1:], size[:, 1:], blur, patch, images.shape[2])
    columns = _filters(centre[:, :1], size[:, :1], blur, patch, images.shape[3])
    return rows[:, None] @ images @ columns[:, None].mT


def _filters(centre: Tensor, size: Tensor, blur: Tensor, patch: int, pixels: int) -> Tensor:
    means = (centre + size * cell_offsets(patch, centre)) * pixels / 2  # pixels from the middle
    spread = (blur * size * pixels / patch).clamp(min=0.5)[..., None]  # narrower falls between pixels
    distance = (cell_offsets(pixels, centre) * pixels / 2 - means[..., None]) / spread
    # The clamp keeps the tails clear of denormal floats, which are slow.
    return torch.exp(-0.5 * distance.square().clamp(max=60)) / (spread * (2 * torch.pi) ** 0.5)
