"""Additive soft attention (Baeenh 2020, equation 4.1)."""

import torch
from torch import Tensor, nn


class AdditiveAttention(nn.Module):
    """Weighs the cells of a feature map by how well their keys suit a recurrent state."""

    def __init__(self, state: int, keys: int) -> None:
        super().__init__()
        self.query = nn.Linear(state, keys)
        self.score = nn.Linear(keys, 1, bias=False)  # a bias would cancel in the softmax

    def forward(self, keys: Tensor, state: Tensor, prior: Tensor | float = 0.0) -> Tensor:
        """Log-weights `(batch, rows, columns)` for `keys` `(batch, rows, columns, keys)`."""
        energy = self.score(torch.relu(keys + self.query(state)[:, None, None]))[..., 0].float() + prior
        return energy.flatten(1).log_softmax(1).view_as(energy)
