"""Random changes to lines of text that keep them legible. Boxes move with the pixels."""

from dataclasses import replace
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from ..attention.lines import line_ends, may_trim
from .draws import Draws, mix
from .scenes import Scenes, TaskSpec

_FEW_LINES = 2000  # a larger set shows more of its own variety, and is not soon learned by heart
_KNOTS = 64  # of the warp along a line, one for each pitch; a longer line repeats them
_NOISE = 257  # the side of the table from which each scene takes its noise


def augment_lines(scenes: Scenes, draws: Draws, spec: TaskSpec, lines: int) -> Scenes:
    """Each line is scaled, slanted, tilted, shifted and gently warped, as far as `spec.variety` says that the
    lines themselves differ, and less in a set of many `lines`. Then its colours change, and it may be blurred
    and get noise. Its flat end stays flat, and no symbol leaves the scene."""
    assert spec.variety
    variety = spec.variety[0] * min(1, _FEW_LINES / lines), spec.variety[1]
    spec = replace(spec, variety=variety)
    (images, labels, boxes), line = spec.turn_scenes(scenes), spec.turned()
    ends = line_ends(images)
    width = min(line.width, int(1.1 * ends.max()) + 8) if may_trim(ends) else line.width
    bend = _Bend(draws, line, ends.float()[:, None, None])
    x = torch.arange(width, device=ends.device) + 0.5
    y = torch.arange(line.height, device=ends.device)[:, None] + 0.5
    across, down = bend.source(x.expand(len(ends), 1, -1), y.expand(len(ends), -1, 1))
    grid = torch.stack([across * (2 / width) - 1, down * (2 / line.height) - 1], -1)
    pixels = F.grid_sample(images[..., :width].float(), grid, padding_mode="border", align_corners=False)
    flat = images[:, :, :1, -1:].float()
    pixels, flat = _recoloured(pixels, flat, draws, variety)
    inside = (x < bend.end)[:, None]
    changed = flat.round().byte().repeat(1, 1, line.height, line.width)
    changed[..., :width] = torch.where(inside, pixels, flat).round_().byte()
    return spec.turn_scenes(Scenes(changed, labels, None if boxes is None else bend.moved(boxes)))


class _Bend:
    """A map from a changed line's pixels back to the stored line's. Parameters are `(batch, 1, 1)`."""

    def __init__(self, draws: Draws, line: TaskSpec, ends: Tensor) -> None:
        assert line.variety
        strength, height = line.variety[0], line.symbol[1]

        def between(low: float, high: float) -> Tensor:
            return strength * draws.uniform(low, high)[..., None]

        self.pitch, self.middle = line.spacing, (ends / 2, line.height / 2)
        # Even text at a fixed place is shifted, or it is learned by heart.
        loose = max(strength, 0.7) / strength
        self.shift = loose * between(-0.1, 0.5) * self.pitch, loose * between(-0.1, 0.1) * height
        room = (line.width - self.shift[0].clamp(min=0) / 2) / ends
        self.scale = torch.minimum(between(-0.22, 0.08).exp(), room), between(-0.22, 0.13).exp()
        self.slant = between(-0.3, 0.3) * height / max(height, line.height / 1.5)
        self.tilt = between(-1, 1) * (0.3 * height / ends).clamp(max=0.12)
        self.knots = strength * 0.07 * height * draws.uniform(-1, 1, 4 * _KNOTS).unflatten(1, (4, _KNOTS))
        self.end = ends * self.scale[0] + self.shift[0]

    def source(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """For places `x` `(batch, 1, n)`, and a `y` that broadcasts with them."""
        knot = x / self.pitch
        before = knot.floor().long().expand(-1, 4, -1)
        warps = self.knots.gather(2, before % _KNOTS).lerp(
            self.knots.gather(2, (before + 1) % _KNOTS), knot % 1
        )
        x, y = (x - self.shift[0]) / self.scale[0], (y - self.middle[1] - self.shift[1]) / self.scale[1]
        top = y / self.middle[1]  # the warp differs between the top of the line and its bottom
        across = x + warps[:, :1] + (self.slant * y + warps[:, 1:2] * top)
        down = self.middle[1] + self.tilt * (x - self.middle[0]) + warps[:, 2:3] + (y + warps[:, 3:] * top)
        return across, down

    def moved(self, boxes: Tensor) -> Tensor:
        """The centres go where the pixels do, found by a few rounds of correction."""
        wanted = (boxes[..., :2] + boxes[..., 2:] / 2).mT
        centres, scale = wanted, torch.cat(self.scale, 1)
        for _ in range(4):
            centres = centres + (wanted - torch.cat(self.source(*centres.split(1, 1)), 1)) * scale
        sizes = boxes[..., 2:] * scale.mT
        return torch.cat([centres.mT - sizes / 2, sizes], -1) * (boxes[..., 2:3] > 0)


def _recoloured(
    pixels: Tensor, flat: Tensor, draws: Draws, variety: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Of a line and of its flat end."""
    (strength, negatives), (_, channels, height, width) = variety, pixels.shape

    def between(low: float, high: float) -> Tensor:
        return draws.uniform(low, high)[..., None, None]

    blurred = F.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
    pixels = pixels.lerp(blurred, between(1 - 4 / strength, 1).ge(0) * between(0.5, 1))
    corner = draws.integers(_NOISE, 2)
    rows, columns = (
        (corner[:, axis, None] + torch.arange(side, device=corner.device)) % _NOISE
        for axis, side in enumerate((height, width))
    )
    noise = _noise(pixels.device)[rows[:, :, None], columns[:, None]][:, None]
    pixels = pixels.addcmul(noise, between(-12, 12).clamp(min=0) * strength)
    # A set that has light text and dark text has text of any colour too.
    grey, turn = (
        between(0, 1) * (2 * negatives),
        draws.integers(channels) * (draws.uniform(0, 0.5) < negatives),
    )
    order = ((torch.arange(channels, device=turn.device) + turn) % channels)[..., None, None]
    gain, inverted = between(0.8, 1.2), between(0, 1) < negatives

    def coloured(values: Tensor) -> Tensor:
        values = (values.take_along_dim(order, 1).lerp(values.mean(1, keepdim=True), grey) * gain).clamp_(
            0, 255
        )
        return torch.where(inverted, 255 - values, values)

    return coloured(pixels), coloured(flat)


@cache
def _noise(device: torch.device) -> Tensor:
    """Uniform, with a standard deviation of 1."""
    return ((mix(torch.arange(_NOISE**2)) / 2**30 - 1) * 3**0.5).view(_NOISE, _NOISE).to(device)
