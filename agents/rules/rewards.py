"""What a move earns."""

from typing import Literal

import torch
from torch import Tensor

Reward = Literal["dense", "final", "symbol", "marginal"]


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


def marginal_returns(logits: Tensor, without: Tensor, labels: Tensor) -> Tensor:
    """The probability of the true symbol at the end of its slot, less that `without` each look. Where a slot
    has several looks, their mean is taken off. Both sets of logits are `(batch, slots, glimpses,
    classes)`."""
    ending, lacking = (
        each.softmax(-1).take_along_dim(labels[..., None, None], 3)[..., 0]
        for each in (logits[:, :, -1:], without)
    )
    worth = ending - lacking
    return worth - worth.mean(2, keepdim=True) if worth.shape[2] > 1 else worth
