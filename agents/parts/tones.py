"""Fixed changes of brightness and contrast, made before a network sees a patch or an image."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Tone = Literal["plain", "standard", "local", "colour"]


def toned(patch: Tensor, tone: Tone) -> Tensor:
    """`standard` removes each patch's brightness and contrast. `local` lifts its dark parts and does so
    round every cell, blank ones aside: for small, badly lit objects on black. `colour` lifts the dark parts
    too, and gives hue as much contrast as brightness, which in a photo has several times more."""
    if tone == "standard":
        patch = F.layer_norm(patch, patch.shape[1:], eps=1e-3)
    elif tone == "colour":
        lifted = (patch + 0.05).log()
        lifted = lifted - lifted.mean((2, 3), keepdim=True)
        grey = lifted.mean(1, keepdim=True)
        patch = toned(grey, "standard") + toned(lifted - grey, "standard")
    elif tone == "local":
        filled = non_blank(patch)
        down, across = (_blur(side, patch) for side in patch.shape[2:])
        weight = down @ filled @ across + 1e-3

        def nearby(values: Tensor) -> Tensor:
            return down @ (values.mean(1, keepdim=True) * filled) @ across / weight

        patch = (20 * patch + 1).log()
        patch = patch - nearby(patch)
        patch = patch * (filled * (nearby(patch.square()) + 1e-3).rsqrt())
    return patch.contiguous(memory_format=torch.channels_last)


def non_blank(patch: Tensor) -> Tensor:
    return (patch.amax(1, keepdim=True) > 0.5 / 255).float()


def _blur(side: int, like: Tensor) -> Tensor:
    cells = torch.arange(side, device=like.device)
    return torch.exp(-(cells[:, None] - cells).square().clamp(max=160) / 8)
