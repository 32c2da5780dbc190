"""Finds the symbols in images that have only their text, with a small network trained for seconds.

It learns by summing over each label's placements, and so learns where the symbols are as it learns to
read them. It is thrown away afterwards: the agents get its measurements, and none of its weights.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...attention.alignment import Placements, place_symbols, symbol_scores
from ..usage.console import progress

_PITCH, _STRIDE = 13.0, 4  # pixels of the pilot's own, to which the guessed pitch is scaled
_STEPS, _PASSES, _ROUND = 800, 60, 50  # the most steps, the most passes, and the steps between checks
_BATCH_SYMBOLS = 96
_ENOUGH, _LEAST = 0.85, 0.4  # shares of held-out symbols read: to stop, and to be believed
_SURVEYED, _FEWEST, _MOST_VALUES = 400, 80, 60_000_000


class Survey(NamedTuple):
    centres: Tensor
    """`(images, slots, 2)` in pixels, for the first few hundred images."""
    symbol: tuple[float, float]
    fit: float
    """The log-likelihood a symbol of held-out labels."""


def survey(images: Tensor, labels: Tensor, spoken: Tensor, pitch: float, wraps: bool) -> Survey | None:
    """Where the symbols are in uint8 `images` that read left to right, or None if it could not learn them.

    `pitch` is a guess, good to a factor of two.
    """
    size = torch.tensor(images.shape[:1:-1])
    scaled = (size * _PITCH / pitch).round().clamp(min=2 * _STRIDE).long()
    shape = scaled.flip(0).tolist()
    most = max(_FEWEST, _MOST_VALUES // (images.shape[1] * math.prod(shape)))
    images, labels, spoken = images[:most], labels[:most], spoken[:most]
    pixels = torch.cat(
        [
            _standard(F.interpolate(some.float(), shape, mode="bilinear", antialias=True))
            for some in images.split(64)
        ]
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # so that one machine always measures the same
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            pilot = _Pilot(pixels, (labels * spoken), spoken, wraps)
            right, fit = pilot.learn()
    finally:
        torch.set_num_threads(threads)
    if right < _LEAST:
        return None
    centres, *_ = pilot.find(slice(_SURVEYED))
    some = slice(len(centres))
    centres, extent = _on_the_ink(pixels[some], centres, labels[some], spoken[some], pilot.pitch)
    width, height = (extent * size / scaled).tolist()
    return Survey(centres * size / scaled, (width, height), fit)


def _standard(pixels: Tensor) -> Tensor:
    return F.layer_norm(pixels / 255, pixels.shape[1:], eps=1e-3).contiguous(
        memory_format=torch.channels_last
    )


class _Pilot:
    def __init__(self, pixels: Tensor, labels: Tensor, spoken: Tensor, wraps: bool) -> None:
        self.pixels, self.labels, self.spoken, self.wraps = pixels, labels, spoken, wraps
        self.pitch, layers, channels = _PITCH, [], pixels.shape[1]
        # It sees about two symbols across, so that it cannot read one from far beside it.
        for width, kernel, stride in ((16, 5, 2), (32, 3, 2), (48, 3, 1), (48, 3, 1)):
            convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            channels = width
        head = nn.Conv2d(channels, int(labels.max()) + 1, 1)
        self.network = nn.Sequential(*layers, head, nn.LogSoftmax(1)).to(memory_format=torch.channels_last)  # type: ignore

    def place(self, log_probs: Tensor, labels: Tensor, spoken: Tensor) -> Placements:
        cells = self.pitch / _STRIDE
        return place_symbols(log_probs, labels, spoken, cells, 1.3 * cells, self.wraps)

    def learn(self) -> tuple[float, float]:
        """The share of held-out symbols that it reads in the end, and their log-likelihood."""
        count, held = len(self.labels), min(100, len(self.labels) // 5)
        batch = max(2, min(16, round(_BATCH_SYMBOLS / float(self.spoken.sum(1).float().mean()))))
        optimiser = torch.optim.AdamW(self.network.parameters(), 6e-3, (0.9, 0.98), fused=True)
        scores, fit = [0.0], 0.0
        rounds = math.ceil(min(_STEPS, _PASSES * count / batch) / _ROUND)
        for _ in progress(range(rounds), rounds, "Measuring the text from its labels, once"):
            self.network.train()
            for rows in torch.randint(held, count, (_ROUND, batch)):
                # A shift of up to a cell keeps it from learning the images by heart.
                log_probs = self.network(self.pixels[rows].roll(torch.randint(-2, 2, (2,)).tolist(), (2, 3)))
                text = self.labels[rows], self.spoken[rows]
                found = self.place(log_probs, *text).posterior * symbol_scores(log_probs, *text)
                loss = -found.sum((2, 3))[text[1]].mean()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            centres, right, fit = self.find(slice(held))
            scores.append(right)
            steps = centres[..., 0].diff()[self.spoken[:held, 1:]]
            if right > _LEAST and (steps > 0).any():
                self.pitch = float(steps[steps > 0].median())
            begun = len(scores) > 4 and scores[-5] > _LEAST / 2
            if min(scores[-2:]) > _ENOUGH or (begun and max(scores[-4:]) < scores[-5] + 0.05):
                break
        return scores[-1], fit

    @torch.no_grad()
    def find(self, rows: slice) -> tuple[Tensor, float, float]:
        """The centres, the share of symbols read beyond chance, and the fit."""
        log_probs = torch.cat([self.network.eval()(some) for some in self.pixels[rows].split(32)])
        labels, spoken, likeliest = self.labels[rows], self.spoken[rows], log_probs.argmax(1, keepdim=True)

        def read(labels: Tensor, spoken: Tensor) -> tuple[Placements, float]:
            placed = self.place(log_probs, labels, spoken)
            hits = (placed.posterior * (likeliest == labels[..., None, None])).sum((2, 3))
            return placed, float(hits[spoken].mean())

        # Any symbol is the likeliest somewhere: other images' labels say what that is worth.
        ((posterior, fit), right), lucky = read(labels, spoken), read(labels.roll(1, 0), spoken.roll(1, 0))[1]
        x, y = (_STRIDE * torch.arange(count) + 0.5 for count in posterior.shape[:1:-1])
        # The little chance that lies along a short line's long blank end would pull a plain mean that way.
        across = posterior.sum(2)
        across = F.normalize(across * ((x - x[across.argmax(2, keepdim=True)]).abs() <= self.pitch), 1, 2)
        centres = torch.stack([across @ x, posterior.sum(3) @ y], -1)
        return centres, (right - lucky) / max(1 - lucky, 1e-3), float(fit.sum() / spoken.sum())


def _on_the_ink(
    pixels: Tensor, centres: Tensor, labels: Tensor, spoken: Tensor, pitch: float
) -> tuple[Tensor, Tensor]:
    """`centres` moved to the symbols' true middles, and the symbols' width and height."""
    across, down = round(0.7 * pitch), round(2.5 * pitch)
    strokes = F.pad(pixels.diff(dim=3).abs().mean(1), (across + 1, across, down, down), "replicate")
    x, y = centres[spoken].long().T[..., None]
    x, y = x + torch.arange(2 * across + 1), y + torch.arange(2 * down + 1)
    patches = strokes[spoken.nonzero()[:, :1, None], y[:, :, None], x[:, None]]
    top, bottom = _bump(patches.mean((0, 2)), down)

    # A text's first and last symbols are read most easily from beside it, so each has an offset of its own.
    first, last = torch.arange(spoken.shape[1]) == 0, ~F.pad(spoken[:, 1:], (0, 1))
    height, moved = bottom - top, centres + torch.tensor([0, (top + bottom - 1) / 2 - down])
    for group in (spoken & first, spoken & ~first & ~last, spoken & ~first & last):
        if group.sum() > 1:
            moved[..., 0] += group * _own_ink(patches[group[spoken], top:bottom], labels[group])
    return moved, torch.tensor([min(pitch, height), height])


def _own_ink(patches: Tensor, symbols: Tensor) -> Tensor:
    """How far right of the middle of `patches` their symbols are. Along a row ink is everywhere: a symbol's
    own is that which depends on which symbol it is."""
    counts, across = symbols.bincount(), patches.shape[2] // 2
    sums = patches.new_zeros(len(counts), *patches.shape[1:]).index_add_(
        0, symbols, patches - patches.mean(0)
    )
    between = (sums.square() / counts.clamp(min=1)[:, None, None]).sum(0) - patches.var(0) * (
        counts > 0
    ).sum()
    own = between.clamp(min=1e-9).sum(0)
    return own @ torch.arange(-across, across + 1.0) / own.sum()


def _bump(profile: Tensor, near: int) -> tuple[int, int]:
    """Where the bump of `profile` nearest to `near` starts and stops, at about a third of its height."""
    profile = profile - profile.min()
    peak = int(
        (profile * torch.exp(-0.5 * ((torch.arange(len(profile)) - near) / (near / 4)).square())).argmax()
    )
    low = [-1, *(profile < 0.35 * profile[peak]).nonzero()[:, 0].tolist(), len(profile)]
    return max(row for row in low if row < peak) + 1, min(row for row in low if row > peak)
