"""Attention sampling's estimator, against the exact expectation."""

from itertools import permutations

import pytest
import torch

from glimpsegym.agents.ats import Ats, draw, expectation
from glimpsegym.agents.checks import SPECS, random_scenes


def chance_of(order, attention):
    """Of drawing these places in this order, without replacement."""
    drawn = attention.detach()[torch.as_tensor(order)]
    return (drawn / (1 - drawn.cumsum(0) + drawn)).prod()


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_the_estimate_and_its_gradients_are_unbiased(count):
    logits = torch.randn(5, dtype=torch.float64, requires_grad=True)
    features, direction = torch.randn(5, 3, dtype=torch.float64, requires_grad=True), torch.randn(3).double()
    attention, orders = logits.softmax(0), torch.tensor(list(permutations(range(5), count)))
    chances = torch.stack([chance_of(order, attention) for order in orders])
    mean, exact = chances @ expectation(attention.log()[orders], features[orders]), attention @ features
    torch.testing.assert_close(mean, exact)
    slopes = [
        torch.autograd.grad(one @ direction, (logits, features), retain_graph=True) for one in (mean, exact)
    ]
    torch.testing.assert_close(*slopes)


def test_places_are_drawn_by_the_attention_without_replacement():
    attention = torch.tensor([0.5, 0.3, 0.15, 0.05])
    drawn = draw(attention.log().expand(40_000, -1), 2, sample=True)
    assert (drawn[:, 0] != drawn[:, 1]).all()
    for order in permutations(range(4), 2):
        share = (drawn == torch.tensor(order)).all(1).float().mean()
        assert float(share) == pytest.approx(float(chance_of(order, attention)), abs=0.01)
    assert draw(attention.log()[None], 2, sample=False).tolist() == [[0, 1]]


def test_every_window_is_a_new_place_and_is_charged_for():
    agent = Ats.build(SPECS[2], Ats.configure(SPECS[2], "small", {"glimpses": 2, "samples": 3})[0])
    trace = agent.trace(random_scenes(SPECS[2], 2))
    assert trace.used.tolist() == [7, 7] and len(trace.windows[0].unique(dim=0)) == 7
