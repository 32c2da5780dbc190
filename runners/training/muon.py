"""Muon (Jordan et al. 2024): a matrix moves equally far along each direction of its momentum.

Under Adam, a reader that sees its symbol in few windows can sit at chance for hundreds of steps, while its
policy settles on noise. The directions that tell symbols apart are faint there, and Muon lifts them."""

import math

import torch
from torch import Tensor

_QUINTIC = 3.4445, -4.7750, 2.0315  # lifts small singular values, and keeps large ones near 1
_ROUNDS = 3  # five learn no faster
_MOMENTUM = 0.9
_SIZE = 0.2  # of a typical AdamW update, so that the two share a rate and a decay (Liu et al. 2025)
_FEWEST = 8  # directions; a thinner matrix is left to Adam


def suits(weights: Tensor) -> bool:
    return weights.ndim > 1 and min(weights.flatten(1).shape) >= _FEWEST


def levelled(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values brought towards 1. The Newton-Schulz rounds run on the Gram matrix
    of its shorter side, so the longer one is in two products only."""
    if matrix.shape[0] > matrix.shape[1]:
        return levelled(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    gram, whole = matrix @ matrix.T, None
    for left in reversed(range(_ROUNDS)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        whole = factor if whole is None else factor @ whole
        if left:
            gram = factor @ gram @ factor
    assert whole is not None
    return whole @ matrix


@torch.no_grad()
def step_matrices(optimiser: torch.optim.Optimizer, *_: object) -> None:
    """A hook before an optimiser's step. It moves the groups marked `muon`, and spends their gradients, so
    that the optimiser moves only the rest."""
    for group in (group for group in optimiser.param_groups if group.get("muon")):
        rate = group["lr"]
        kept = 1 - rate * group["weight_decay"]
        for weights in (weights for weights in group["params"] if weights.grad is not None):
            state = optimiser.state[weights]
            if not state:
                state["momentum"] = torch.zeros_like(weights)
            ahead = weights.grad.lerp(
                state["momentum"].lerp_(weights.grad, 1 - _MOMENTUM), _MOMENTUM
            ).flatten(1)
            move = levelled(ahead).reshape(weights.shape)
            weights.mul_(kept).addcmul_(move, rate, value=-_SIZE * math.sqrt(max(ahead.shape)))
            weights.grad = None
