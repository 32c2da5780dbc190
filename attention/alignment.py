"""Where a label's symbols are, when only the label is known: sums over all the ways to lay it out.

Shapes are fixed and nothing is read on the host, which torch's own CTC loss would need.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_FAINT = 1e-8  # the floor of each factor, which keeps their products clear of denormal floats
_NEVER = -1e4  # the logarithm of zero, kept finite for the gradient's sake


class Placements(NamedTuple):
    posterior: Tensor
    """`(batch, slots, rows, columns)`: each symbol's probability of being at each cell."""
    log_likelihood: Tensor
    """`(batch,)`: of the label, summed over its placements."""


@torch.no_grad()
def place_symbols(
    log_probs: Tensor,
    labels: Tensor,
    spoken: Tensor,
    pitch: float,
    height: float,
    wraps: bool = False,
    first: Tensor | None = None,
    spread: float = 0.5,
) -> Placements:
    """The forward-backward algorithm over a label's symbols. There is no blank, and so no plateau.

    `log_probs` `(batch, symbols, rows, columns)` are each cell's. Each symbol stands to the right of the
    last, by a log-normal gap of median `pitch` and this `spread`, and within about a quarter of the
    symbols' `height` of its row; both are in cells. With `wraps`, it may instead start a lower line, further
    left. `first` `(…, rows, columns)` is a log-prior for the first symbol, which may otherwise be anywhere.
    """
    with torch.autocast("cuda" if labels.is_cuda else "cpu", enabled=False):
        scores = symbol_scores(log_probs.float(), labels, spoken)
        best = scores.amax((2, 3), keepdim=True)
        evidence = (scores - best).clamp(min=math.log(_FAINT)).exp().unbind(1)
        moves, least = _moves(scores, pitch, height, wraps, spread), scores.new_full((), _FAINT**2)

        belief = torch.ones_like(evidence[0]) if first is None else first.exp().expand_as(evidence[0])
        belief, forward, totals = _shares(belief), [], []
        for slot, seen in enumerate(evidence):
            if slot:
                belief = sum((down.T @ forward[-1] @ across for down, across in moves), least)
            totals.append((belief * seen).sum((1, 2)))
            forward.append(_shares(belief * seen))

        after, posterior = torch.ones_like(forward[0]), [forward[-1]]
        for slot in range(len(evidence) - 1, 0, -1):
            ahead = sum((down @ (after * evidence[slot]) @ across.T for down, across in moves), least)
            after = torch.where(spoken[:, slot, None, None], _shares(ahead), 1.0)
            posterior.append(_shares(forward[slot - 1] * after))
        steps = torch.stack(totals, 1).log() + best.flatten(1)
        return Placements(torch.stack(posterior[::-1], 1), (steps * spoken).sum(1))


def symbol_scores(log_probs: Tensor, labels: Tensor, spoken: Tensor) -> Tensor:
    """From `(batch, symbols, rows, columns)` to each slot's true symbol, `(batch, slots, rows, columns)`."""
    return log_probs.take_along_dim((labels * spoken)[..., None, None], 1)


def _shares(weights: Tensor) -> Tensor:
    return (weights / weights.sum((1, 2), keepdim=True)).clamp(min=_FAINT**2)


def _moves(
    like: Tensor, pitch: float, height: float, wraps: bool, spread: float
) -> list[tuple[Tensor, Tensor]]:
    """Each kind of step, as weights `(from, to)` over rows and over columns."""
    down, across = (
        (cells := torch.arange(count, device=like.device).float()) - cells[:, None]
        for count in like.shape[2:]
    )
    pitch, sway = max(pitch, 1.0), max(height / 4, 0.7)
    level = _bell(down, sway)
    right = _bell((across.clamp(min=1) / pitch).log(), spread) / across.clamp(min=1) * (across > 0)
    if not wraps:
        return [(level, right)]
    lower = (
        _bell((down.clamp(min=1) / (1.3 * height)).log(), spread) / down.clamp(min=1) * (down > height / 2)
    )
    return [(0.75 * level, right), (0.25 * lower, (across < pitch / 2) / (3 * pitch))]


def _bell(distance: Tensor, spread: float) -> Tensor:
    exponent = (-0.5 * (distance / spread).square()).clamp(min=math.log(_FAINT))
    return exponent.exp() / (spread * math.sqrt(2 * math.pi))


def ctc_log_likelihood(log_probs: Tensor, labels: Tensor, spoken: Tensor) -> Tensor:
    """CTC (Graves et al. 2006) for `log_probs` `(batch, classes, frames)`, whose last class is the blank.

    It goes a symbol at a time, and not a frame at a time: there are far fewer of those.
    """

    def dwell(entering: Tensor, scores: Tensor) -> Tensor:
        """Being in a state at each frame, from entering it at each frame and staying."""
        stayed = scores.cumsum(1)
        return stayed + (entering + scores - stayed).logcumsumexp(1)

    def later(state: Tensor, start: float = _NEVER) -> Tensor:
        return F.pad(state[:, :-1], (1, 0), value=start)

    blanks, scores = log_probs[:, -1], log_probs.take_along_dim((labels * spoken)[..., None], 1)
    blank = blanks.cumsum(1)
    symbol, total = torch.full_like(blank, _NEVER), blank[:, -1]
    for slot in range(labels.shape[1]):
        entering = later(blank, _NEVER if slot else 0.0)
        if slot:  # only a different symbol may follow with no blank between
            differs = (labels[:, slot] != labels[:, slot - 1])[:, None]
            entering = torch.logaddexp(entering, later(symbol).where(differs, _NEVER))
        symbol = dwell(entering, scores[:, slot])
        blank = dwell(later(symbol), blanks)
        total = torch.where(spoken[:, slot], torch.logaddexp(symbol[:, -1], blank[:, -1]), total)
    return total
