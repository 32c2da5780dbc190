import math

import pytest
import torch

from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.heads import Gaussian, Pointer
from glimpsegym.agents.networks import HeldNorm, holding_statistics
from glimpsegym.agents.registry import AGENTS
from glimpsegym.agents.reinforce import objective, policy_loss, returns


def test_the_gaussian_estimate_matches_the_analytic_gradient():
    # The expected reward -(a - 0.5)² has the gradient 1 in the mean, at a mean of 0.
    head, count = Gaussian(1, spread=0.2, bound=1), 200_000
    sample, log_prob = head(torch.zeros(count, 1))
    reward = -(sample[:, 0] - 0.5).square()
    policy_loss(log_prob, reward - reward.mean(), torch.ones(count, dtype=torch.bool), False).backward()
    assert (-head.mean.bias.grad).tolist() == pytest.approx([1, 0], abs=0.02)


def test_the_pointer_estimate_matches_the_analytic_gradient():
    pointer, count = Pointer(SPECS[0], 1, widths=(2,)), 40_000
    patch, state, centre = (
        torch.rand(1, 1, 2, 3).expand(count, -1, -1, -1),
        torch.zeros(count, 1),
        torch.zeros(count, 2),
    )
    cells = pointer.cells(patch, centre, centre + 1)
    move = pointer(cells, state, centre, centre + 1)
    loss = policy_loss(move.log_prob, move.centre[:, 0], torch.ones(count, dtype=torch.bool), False)
    (estimate,) = torch.autograd.grad(-loss, pointer.query.bias, retain_graph=True)
    expected = (pointer.logits(cells, state, centre)[0].flatten().softmax(0).view(2, 3) * cells.x[0]).sum()
    torch.testing.assert_close(
        estimate, torch.autograd.grad(expected, pointer.query.bias)[0], atol=0.01, rtol=0.05
    )


def test_the_log_probability_is_of_the_raw_sample():
    sample, log_prob = Gaussian(1, spread=3, bound=1)(torch.zeros(50, 1))
    assert sample.abs().max() > 1 and not sample.requires_grad
    torch.testing.assert_close(log_prob, torch.distributions.Normal(0, 3).log_prob(sample).sum(1))


@pytest.mark.parametrize("head", ["pointer", "gaussian"])
@pytest.mark.parametrize("name", ["ram", "cram", "dram", "scout"])
def test_each_term_trains_its_own_part_alone(name, head):
    cls, spec = AGENTS.find(name), SPECS[0]
    agent = cls.build(spec, cls.configure(spec, "small", {"head": head})[0])
    figures = agent.loss(random_scenes(spec, 8))

    def trained_by(term):
        named = dict(agent.named_parameters())
        gradients = torch.autograd.grad(
            figures[term], list(named.values()), retain_graph=True, allow_unused=True
        )
        return {
            name
            for name, gradient in zip(named, gradients, strict=True)
            if gradient is not None and gradient.any()
        }

    assert trained_by("baseline") <= {"baseline.weight", "baseline.bias"}
    assert trained_by("policy") and all(
        any(word in name for word in ("pointer", "gaussian", "size_head")) for name in trained_by("policy")
    )
    assert not {
        name
        for name in trained_by("reading")
        if any(word in name for word in ("pointer", "gaussian", "size_head", "baseline"))
    }


def test_the_advantage_does_not_train_the_baseline_or_the_reader():
    logits, log_probs, baselines = (
        torch.randn(4, 1, 2, *more, requires_grad=True) for more in ((3,), (), ())
    )
    objective(logits, log_probs, baselines, torch.zeros(4, 1).long(), torch.ones(4, 1).bool(), "dense", 0.5)[
        "policy"
    ].backward()
    assert logits.grad is None and baselines.grad is None and log_probs.grad.any()


def test_returns_match_cases_worked_by_hand():
    dense = torch.tensor([[0.2, 0.8], [0.8, 0.2]]).log().view(1, 1, 2, 2)
    earned, _, _ = returns(dense, torch.tensor([[0]]), torch.tensor([[True]]), "dense", 0.5)
    assert earned.flatten().tolist() == pytest.approx([(0.2 + 0.5 * 0.8) / 1.5, 0.8])

    labels, scored = torch.tensor([[0, 1, 2, 2], [0, 1, 2, 2]]), torch.tensor([[True, True, True, False]] * 2)
    logits = torch.eye(3)[torch.tensor([[0, 1, 2, 0], [0, 0, 2, 2]])][:, :, None]
    assert returns(logits, labels, scored, "final", 0)[0][:, 0, 0].tolist() == [1, 0]
    earned, counted, _ = returns(logits, labels, scored, "symbol", 0)
    assert earned[..., 0].tolist() == [[3, 2, 1, 0], [1, 0, 0, 0]]
    assert counted[..., 0].tolist() == [[True, True, True, False], [True, True, False, False]]
    earned, counted, read = returns(logits, labels, scored, "dense", 0)
    assert earned[0, 0, 0] == pytest.approx(1 + math.log(math.e / (math.e + 2)) / 6)
    assert (counted[0, :, 0].tolist(), read[0, :, 0].tolist()) == (
        [True, True, False, False],
        [True, True, True, False],
    )


def test_a_rollout_is_normalised_by_its_first_glimpse():
    norm, first = HeldNorm(3), 2 + torch.randn(8, 3, 4, 4)
    with holding_statistics([norm]):
        torch.testing.assert_close(norm(first), torch.nn.BatchNorm2d(3)(first))
        assert norm(torch.zeros_like(first)).max() < -1.5
    assert norm.held is None
