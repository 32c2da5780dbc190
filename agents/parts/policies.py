"""Policies as distributions over the next window. A learning rule needs no more of a policy than this."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...attention import bumps

HOPELESS = -40.0
"""The floor of a cell's log-probability. It keeps such cells clear of denormal floats, which are slow."""
_AIM = 0.15  # how closely a taught centre should hit a box's, as a share of the box


class Move(NamedTuple):
    """The next window, cut off from the graph. `reinforce` needs its `log_prob`, and other rules the
    `policy` that it was drawn from. With a centre and size of `(batch, windows, 2)`, it reads several windows
    at once, and is charged for each."""

    centre: Tensor
    size: Tensor
    log_prob: Tensor
    """`(batch,)`, of the raw sample."""
    entropy: Tensor | None = None
    policy: "Policy | None" = None
    action: Any = None
    """The raw sample."""


class Policy:
    """A distribution over actions, one for each scene, and the window that an action stands for."""

    drawn: Tensor | None = None
    """The `log_prob` of the move that it gave."""

    def action(self, sample: bool) -> Any:
        """A random action, or else the likeliest. It carries no gradient."""
        raise NotImplementedError

    def log_prob(self, action: Any) -> Tensor:
        raise NotImplementedError

    def window(self, action: Any) -> tuple[Tensor, Tensor]:
        """Centre and size."""
        raise NotImplementedError

    def relaxed(self, action: Any) -> tuple[Tensor, Tensor]:
        """The same window, as a differentiable function of the distribution's parameters."""
        raise NotImplementedError

    def miss(self, targets: Tensor) -> Tensor:
        """`(batch,)`: a loss for not looking at one of the windows `(batch, targets, 4)`. Those of no size
        are padding."""
        raise NotImplementedError

    def entropy(self) -> Tensor | None:
        """None where learning cannot change it."""
        return None

    def move(self, sample: bool) -> Move:
        action = self.action(sample)
        self.drawn = self.log_prob(action)
        return Move(*self.window(action), self.drawn, self.entropy(), self, action)


@dataclass
class CellChoice(Policy):
    """The centre is one cell of a grid."""

    log_probs: Tensor
    """`(batch, rows * columns)`."""
    x: Tensor
    """`(batch, columns)`: the cells' centres."""
    y: Tensor
    size: Tensor
    log_prior: Tensor | None = None
    """With it, `entropy` is relative to this prior: its bonus then holds the policy near the prior."""

    def __post_init__(self) -> None:
        self.log_probs = self.log_probs.clamp(min=HOPELESS)
        self.probs = self.log_probs.exp()

    def action(self, sample: bool) -> Tensor:
        if not sample:
            return self.log_probs.argmax(1, keepdim=True)
        running = self.probs.detach().cumsum(1)
        return (running < torch.rand_like(running[:, :1]) * running[:, -1:]).sum(1, keepdim=True)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(1, action)[:, 0]

    def window(self, action: Tensor) -> tuple[Tensor, Tensor]:
        columns = self.x.shape[1]
        cells = torch.arange(self.log_probs.shape[1], device=action.device)
        places = torch.stack([cells % columns, columns + cells // columns], 1)  # an export folds this table
        return torch.cat([self.x, self.y], 1).gather(1, F.embedding(action[:, 0], places)), self.size

    def relaxed(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient is that of the mean of the cells near the chosen one. The sensor's gradient says
        which way to go from there, and nothing of far cells."""
        centre, size = self.window(action)
        near = bumps(self.x, self.y, centre[:, None], 0.5 * size[:, None])[:, 0]
        weights = (self.log_probs + near).softmax(1).unflatten(1, (self.y.shape[1], -1))
        x, y = (weights.sum(1) * self.x.detach()).sum(1), (weights.sum(2) * self.y.detach()).sum(1)
        mean = torch.stack([x, y], 1)
        return centre.detach() + (mean - mean.detach()), size

    def miss(self, targets: Tensor) -> Tensor:
        """Cross-entropy against a bump on each target. Cells that the policy has ruled out do not count."""
        present = targets[..., 2:3] > 0
        cell = torch.cat([spacing(self.x), spacing(self.y)], 1)[:, None]
        spread = torch.maximum(2 * _AIM * targets[..., 2:], cell / 2)
        wanted = (
            bumps(self.x, self.y, targets[..., :2], spread).log_softmax(2).clamp(min=HOPELESS).exp() * present
        ).sum(1)
        wanted = wanted / present.sum(1).clamp(min=1) * (self.log_probs > HOPELESS)
        return -(wanted * self.log_probs).sum(1)

    def entropy(self) -> Tensor:
        surprise = self.log_probs if self.log_prior is None else self.log_probs - self.log_prior
        return -(self.probs * surprise).sum(1)


def spacing(places: Tensor) -> Tensor:
    return ((places[:, -1:] - places[:, :1]) / max(1, places.shape[1] - 1)).clamp(min=1e-3)


class Normal(NamedTuple):
    """Two independent numbers of fixed spread. Whoever clamps a sample does so after `log_prob`."""

    mean: Tensor
    spread: float

    def draw(self, sample: bool) -> Tensor:
        mean = self.mean.detach()
        return mean.add(torch.randn_like(mean), alpha=self.spread) if sample else mean

    def log_prob(self, value: Tensor) -> Tensor:
        squares = F.mse_loss(self.mean, value, reduction="none").sum(1)
        return torch.rsub(squares, -math.log(2 * math.pi * self.spread**2), alpha=0.5 / self.spread**2)

    def relaxed(self, value: Tensor) -> Tensor:
        return value + (self.mean - self.mean.detach())

    def miss(self, values: Tensor, present: Tensor) -> Tensor:
        """The squared distance in spreads, halved, to the nearest present one of `values` `(batch, ·, 2)`."""
        squares = (values - self.mean[:, None]).square().sum(2).masked_fill(~present, 1e4).amin(1)
        return squares * present.any(1) * (0.5 / self.spread**2)


class Gaussian(nn.Module):
    """A `Normal` whose mean is linear in the state, squashed to within `bound`."""

    def __init__(self, state: int, spread: float, bound: float = 1.0) -> None:
        super().__init__()
        self.mean, self.spread, self.bound = nn.Linear(state, 2), spread, bound
        nn.init.zeros_(self.mean.weight)
        nn.init.zeros_(self.mean.bias)

    def forward(self, state: Tensor) -> Normal:
        mean = self.mean(state).float()
        return Normal(
            mean.tanh() if self.bound == 1 else self.bound * torch.tanh(mean / self.bound), self.spread
        )


@dataclass
class NormalCentre(Policy):
    """The centre is drawn from a `Normal`, as in the papers."""

    centre: Normal
    size: Tensor

    def action(self, sample: bool) -> Tensor:
        return self.centre.draw(sample)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.centre.log_prob(action)

    def window(self, action: Tensor) -> tuple[Tensor, Tensor]:
        return action, self.size

    def relaxed(self, action: Tensor) -> tuple[Tensor, Tensor]:
        return self.centre.relaxed(action), self.size

    def miss(self, targets: Tensor) -> Tensor:
        return self.centre.miss(targets[..., :2], targets[..., 2] > 0)


@dataclass
class Resized(Policy):
    """Another policy's window, grown by a `Normal` in log width and log height."""

    inner: Policy
    growth: Normal
    typical: Tensor
    """The size of a symbol that the inner policy's window suits."""
    free: Tensor | bool = True
    """While false, the size is held."""

    def action(self, sample: bool) -> tuple[Any, Tensor]:
        return self.inner.action(sample), self.growth.draw(sample)

    def log_prob(self, action: tuple[Any, Tensor]) -> Tensor:
        return self.inner.log_prob(action[0]) + self.growth.log_prob(action[1]) * self.free

    def window(self, action: tuple[Any, Tensor]) -> tuple[Tensor, Tensor]:
        centre, size = self.inner.window(action[0])
        return centre, size * (action[1] * self.free).exp()

    def relaxed(self, action: tuple[Any, Tensor]) -> tuple[Tensor, Tensor]:
        centre, size = self.inner.relaxed(action[0])
        return centre, size * (self.growth.relaxed(action[1]) * self.free).exp()

    def miss(self, targets: Tensor) -> Tensor:
        growth = (targets[..., 2:].clamp(min=1e-4) / self.typical).log()
        return self.inner.miss(targets) + self.growth.miss(growth, targets[..., 2] > 0) * self.free

    def entropy(self) -> Tensor | None:
        return self.inner.entropy()
