"""Random numbers that are a function of a scene's key, and of nothing else."""

import torch
from torch import Tensor

_RANGE = 2**31


def mix(keys: Tensor) -> Tensor:
    """Scrambles int64 keys into 0 ≤ n < 2³¹, with the multipliers of SplitMix64 (Steele et al. 2014)."""
    keys = keys * -0x61C8864680B583EB
    keys = (keys ^ (keys >> 30)) * -0x40A7B892E31B1A47
    keys = (keys ^ (keys >> 27)) * -0x6B2FB644ECCEEE15
    return (keys >> 32) & (_RANGE - 1)


class Draws:
    """A stream of random numbers per scene.

    They are integer hashes, so a scene is the same on every device, in a batch of any size, and
    whatever an agent does with torch's own generator.
    """

    def __init__(self, keys: Tensor) -> None:
        self._keys = keys[:, None] * 1_000_003
        self._drawn = 0

    def integers(self, high: int | Tensor, count: int = 1) -> Tensor:
        """`(batch, count)` integers from 0 to `high - 1`."""
        columns = torch.arange(self._drawn, self._drawn + count, device=self._keys.device)
        self._drawn += count
        return mix(self._keys + columns) % high

    def uniform(self, low: float, high: float, count: int = 1) -> Tensor:
        """`(batch, count)` floats strictly between `low` and `high`."""
        return low + (high - low) / 2**22 * (self.integers(2**22, count) + 0.5)
