"""A start for the reader of a text, while its windows seldom lie on the symbols that they are meant for."""

import torch
from torch import Tensor

from ..base import masked_mean

_LEAST = 1e-4


def bag_loss(logits: Tensor, labels: Tensor, spoken: Tensor) -> Tensor:
    """Asks only that each window shows some symbol of its label, whichever that is.

    `logits` is `(batch, slots, classes)`, with END last, and `spoken` marks the slots before END. Each
    probability is divided by its mean over the batch, so that always naming a common letter earns nothing.
    A window counts for less, the better it reads its own symbol already.
    """
    beliefs = logits[..., :-1].softmax(-1)
    usual = (beliefs * spoken[..., None]).sum((0, 1)) / spoken.sum().clamp(min=1)
    symbols = torch.arange(beliefs.shape[2], device=labels.device)
    counts = ((labels[..., None] == symbols) & spoken[..., None]).sum(1, keepdim=True)
    bag = counts / counts.sum(2, keepdim=True).clamp(min=1)
    gains = (bag * beliefs / (usual + _LEAST**2)).sum(2)
    unread = 1 - logits.detach().softmax(-1).gather(2, labels[..., None])[..., 0]
    return masked_mean(-(gains + _LEAST).log() * unread, spoken)
