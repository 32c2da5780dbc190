"""The objective of the hard-attention agents: cross-entropy for the reader, REINFORCE (Williams 1992)
with a learned baseline for the moves."""

from typing import Literal

import torch
from torch import Tensor

from .base import masked_mean, reading_loss

Reward = Literal["dense", "final", "symbol"]


def returns(
    logits: Tensor, labels: Tensor, scored: Tensor, reward: Reward, discount: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Each move's return, which moves count, and after which the reader is trained.

    `logits` is `(batch, slots, glimpses, classes)`, and the results `(batch, slots, glimpses)`.

    - `dense`: the probability of the true symbol after the move, discounted within the symbol's slot.
      On a sequence it is the log-probability, scaled into 0..1, and the move to END earns nothing.
    - `final`: 1 for every move if the whole label is right, else 0 (RAM, CRAM).
    - `symbol`: the right symbols still to come; nothing is learned past the first wrong one (DRAM).
    """
    shape, glimpses = logits.shape[:3], logits.shape[2]
    turn = torch.arange(glimpses, device=logits.device)
    if reward == "dense":
        counted = moves = scored[..., None].expand(shape)
        truth = logits.log_softmax(-1).gather(3, labels[..., None, None].expand(*shape, 1))[..., 0]
        rewards = truth.exp()
        if shape[1] > 1:
            # END is learned long before any symbol, and its rewards would drown theirs.
            rewards, moves = 1 + truth.clamp(min=-6) / 6, counted & (labels != logits.shape[3] - 1)[..., None]
        later = turn[:, None] - turn  # [reward, move]
        weights = (later >= 0) * discount ** later.clamp(min=0)
        return (rewards[..., None] * weights / weights.sum(0)).sum(2), moves, counted
    wrong = (logits[:, :, -1].argmax(-1) != labels) & scored
    if reward == "final":
        total = (~wrong.any(1, keepdim=True)).float()
    else:
        scored = scored & (wrong.cumsum(1) - wrong.long() == 0)
        total = (scored & ~wrong).float().flip(1).cumsum(1).flip(1)
    counted = scored[..., None].expand(shape)
    return total[..., None].expand(shape), counted, counted & (turn == glimpses - 1)


def policy_loss(log_probs: Tensor, advantages: Tensor, counted: Tensor, normalise: bool) -> Tensor:
    """Its gradient is the REINFORCE estimate. No gradient reaches the advantages."""
    advantages = advantages.detach()
    if normalise:
        advantages = advantages - masked_mean(advantages, counted)
        advantages = advantages / (masked_mean(advantages.square(), counted).sqrt() + 1e-4)
    return -masked_mean(log_probs * advantages, counted)


def objective(
    logits: Tensor,
    log_probs: Tensor,
    baselines: Tensor,
    labels: Tensor,
    scored: Tensor,
    reward: Reward,
    discount: float,
) -> dict[str, Tensor]:
    """The three terms, and the figures to log. `log_probs` and `baselines` belong to the move that led
    to the glimpse whose `logits` stand at the same place."""
    earned, counted, read = returns(logits.detach(), labels, scored, reward, discount)
    return {
        "reading": reading_loss(logits, labels[..., None], read)["loss"],
        "policy": policy_loss(log_probs, earned - baselines, counted, normalise=reward == "dense"),
        "baseline": masked_mean((earned - baselines).square(), counted),
        "reward": masked_mean(earned, counted),
        "accuracy": masked_mean(logits[:, :, -1].argmax(-1) == labels, scored),
    }
