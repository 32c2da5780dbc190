"""Cluttered MNIST's shapes and scene making with generated digits, so that nothing is downloaded."""

import torch

from glimpsegym.envs import Scenes
from glimpsegym.envs.tasks.mnist import ClutteredMnist


class Blots(ClutteredMnist):
    def __init__(self, size: int = 100) -> None:
        super().__init__(self.Settings(size=size))
        random = torch.Generator().manual_seed(0)
        pixels = torch.randint(-1024, 256, (55_000, 1, 28, 28), generator=random, dtype=torch.int16)
        self.digits = Scenes(pixels.clamp_(min=0).byte(), torch.randint(10, (55_000, 1), generator=random))

    def load(self, split: str) -> Scenes:
        return self.digits
