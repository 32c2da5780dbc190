"""RAM as it is usually written: pad the image, slice one patch per image per scale, pool and stack.

It has the networks, scenes and loss of ours. Only the sensor and the plain Adam differ.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from glimpsegym.agents import Agent
from glimpsegym.agents.ram import Ram
from glimpsegym.envs import Observation
from glimpsegym.envs.stream import SceneStream


class LoopEpisode:
    def __init__(self, images: Tensor, patch: int, scales: int) -> None:
        self.patch, self.scales, self.side = patch, scales, images.shape[-1]
        self.margin = patch * 2 ** (scales - 1) // 2
        self.padded = F.pad(images / 255, [self.margin] * 4)  # once, for every glimpse and scale
        size = torch.full((len(images), 2), patch / self.side)
        self.look(2 * torch.rand(len(images), 2) - 1, size)

    def look(self, centre: Tensor, size: Tensor) -> Observation:
        centre = centre.clamp(-1, 1)
        pixels = ((centre + 1) * self.side / 2).long() + self.margin
        scales = []
        for scale in range(self.scales):
            half = self.patch * 2**scale // 2
            start, stop = pixels - half, pixels + half
            patches = [
                self.padded[i, :, start[i, 1] : stop[i, 1], start[i, 0] : stop[i, 0]]
                for i in range(len(centre))
            ]
            scales.append(F.avg_pool2d(torch.stack(patches), 2**scale))
        self.observation = Observation(torch.cat(scales, 1), centre, size)
        return self.observation


class LoopRam(Ram):
    def open(self, images: Tensor) -> LoopEpisode:
        return LoopEpisode(images, self.settings.patch, self.settings.scales)


def loop_step(agent: Agent, stream: SceneStream, batch: int) -> Callable[[], object]:
    optimiser = torch.optim.Adam(agent.parameters(), 3e-4)
    return lambda: agent.update(stream.next(batch), optimiser)
