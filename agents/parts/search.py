"""Looking for small objects in a large image: a map of the opening glance says where to try next."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...attention.geometry import cell_offsets
from .pointer import Cells
from .policies import HOPELESS, CellChoice

_LIFT = 20  # how strongly the logarithm lifts the shadows


def whitened(glance: Tensor, stride: int) -> Tensor:
    """How each pixel differs from those round it, on axes along which this image's pixels vary by one.

    So a colour that is rare in the image stands out, on any background and in any light. The glance has a
    multiple of `stride` pixels each way.
    """
    lifted = (glance.float() + 1 / _LIFT).log_()  # `log1p` takes ten times as long
    nearby = F.avg_pool2d(F.avg_pool2d(lifted, stride), 3, 1, 1, count_include_pad=False)
    nearby = F.interpolate(nearby, (nearby.shape[2], lifted.shape[3]), mode="bilinear")
    detail = lifted.unflatten(2, (-1, stride)).sub_(nearby[:, :, :, None]).flatten(2, 3)
    inside = F.pad(detail.new_ones((detail.shape[2] - 2, detail.shape[3] - 2)), (1, 1, 1, 1))
    detail = detail.mul_(inside).flatten(2)  # many cameras leave a thin frame, which would stand out
    covariance = detail @ detail.mT / detail.shape[2]
    # Gram-Schmidt, since a library's factorisation neither exports nor spares a GPU the wait.
    axes: list[Tensor] = []
    for axis in torch.eye(glance.shape[1], device=glance.device).split(1):
        for before in axes:
            axis = axis - (axis @ covariance @ before.mT) * before
        axes.append(axis * (axis @ covariance @ axis.mT + 1e-4).rsqrt())
    return (torch.cat(axes, 1) @ detail).unflatten(2, glance.shape[2:])


def surprise(white: Tensor, stride: int) -> Tensor:
    """`(batch, rows, columns)`, one for every `stride` pixels of a `whitened` glance: 0 where it is plain."""
    energy = white.square().sum(1, keepdim=True)
    return F.avg_pool2d(energy, 2 * stride, stride, stride // 2, count_include_pad=False)[:, 0].log1p()


def moved_inside(centre: Tensor, size: Tensor) -> Tensor:
    """The nearest centre whose window shows nothing past the image's edge."""
    room = (1 - size).clamp(min=0)
    return centre.minimum(room).maximum(-room)


class _InsideChoice(CellChoice):
    def window(self, action: Tensor) -> tuple[Tensor, Tensor]:
        centre, size = super().window(action)
        return moved_inside(centre, size), size


class SearchMap(nn.Module):
    """Gives each place a logit: `weight` times its surprise, plus what convolutions of `widths` learn to add.
    In training, windows vary in size by `jitter`."""

    def __init__(
        self, channels: int, widths: tuple[int, ...], stride: int, weight: float, jitter: float
    ) -> None:
        super().__init__()
        self.stride, self.weight, self.jitter, self.layers = stride, weight, jitter, nn.Sequential()
        halvings = round(math.log2(stride))
        for layer, (inputs, width) in enumerate(zip((channels, *widths), widths, strict=False)):
            self.layers.extend(
                [nn.Conv2d(inputs, width, 3, 2 if layer < halvings else 1, 1), nn.ReLU(inplace=True)]
            )
        if widths:  # with none, the prior alone chooses
            rest = 2 ** max(0, halvings - len(widths))
            self.layers.append(last := nn.Conv2d(widths[-1], 1, rest, rest, bias=False))
            nn.init.zeros_(last.weight)

    def cells(self, glance: Tensor, centre: Tensor, size: Tensor) -> Cells:
        """`glance` has a multiple of `stride` cells each way."""
        with torch.autocast("cuda" if glance.is_cuda else "cpu", enabled=False):
            white = whitened(glance, self.stride)
            prior = self.weight * surprise(white, self.stride)
        learned = torch.zeros_like(prior[:, None])
        if len(self.layers):
            learned = self.layers(white.contiguous(memory_format=torch.channels_last)).float()
            learned = learned * (self.weight / 4 or 1)  # a sharper prior takes more to overrule
        x = torch.addcmul(centre[:, :1], size[:, :1], cell_offsets(prior.shape[2], centre))
        y = torch.addcmul(centre[:, 1:], size[:, 1:], cell_offsets(prior.shape[1], centre))
        return Cells(learned, prior, x, y)

    def policy(self, cells: Cells, size: Tensor, inside: bool = False) -> CellChoice:
        assert isinstance(cells.salience, Tensor)
        prior, log_prior = cells.salience.flatten(1), None
        if self.training:
            size = size * (self.jitter * (2 * torch.rand_like(size[:, :1]) - 1)).exp()
            log_prior = prior.log_softmax(1).clamp(min=HOPELESS)
        choice = _InsideChoice if inside else CellChoice
        return choice((prior + cells.keys.flatten(1)).log_softmax(1), cells.x, cells.y, size, log_prior)
