import itertools

import pytest
import torch
from torch.nn import functional as F

from glimpsegym.attention import ctc_log_likelihood, place_symbols
from glimpsegym.attention.alignment import _moves

LABELS, LENGTHS = torch.tensor([[0, 1, 1], [2, 2, 3], [1, 3, 3]]), torch.tensor([3, 2, 1])
SPOKEN = torch.arange(3) < LENGTHS[:, None]


def test_ctc_and_its_gradient_equal_torchs():
    logits = torch.randn(3, 4, 9, requires_grad=True)
    ours = ctc_log_likelihood(logits.log_softmax(1), LABELS, SPOKEN)
    frames = logits.log_softmax(1).permute(2, 0, 1)
    theirs = -F.ctc_loss(frames, LABELS * SPOKEN, [9] * 3, LENGTHS.tolist(), blank=3, reduction="none")
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(total.sum(), logits) for total in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("wraps", [False, True])
def test_the_posterior_is_the_sum_over_every_placement(wraps):
    log_probs = torch.randn(3, 4, 2, 4).log_softmax(1)
    posterior, likelihood = place_symbols(log_probs, LABELS, SPOKEN, 1.5, 1.0, wraps)
    moves, cells = _moves(log_probs, 1.5, 1.0, wraps, 0.5), list(itertools.product(range(2), range(4)))
    for row, length in enumerate(LENGTHS.tolist()):
        summed = torch.zeros(length, 2, 4)
        for places in itertools.product(cells, repeat=length):
            weight = (
                sum(log_probs[row, LABELS[row, slot], y, x] for slot, (y, x) in enumerate(places)).exp() / 8
            )
            for (y, x), (below, beyond) in itertools.pairwise(places):
                weight = weight * sum(down[y, below] * across[x, beyond] for down, across in moves)
            summed[(range(length), *zip(*places, strict=True))] += weight
        torch.testing.assert_close(posterior[row, :length], summed / summed[0].sum(), atol=1e-5, rtol=1e-3)
        assert likelihood[row].item() == pytest.approx(summed[0].sum().log().item(), abs=1e-3)


def test_a_repeated_symbol_is_placed_in_reading_order():
    log_probs = torch.full((1, 2, 1, 12), -12.0)
    log_probs[0, 1, 0, [3, 7]] = 0
    posterior, _ = place_symbols(log_probs, torch.ones(1, 2).long(), torch.ones(1, 2).bool(), 3, 1)
    assert posterior.flatten(2).argmax(2).tolist() == [[3, 7]]
