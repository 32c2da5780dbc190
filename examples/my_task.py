"""A new task: one of four small shapes, somewhere on a dim, noisy ground.

glimpsegym --plugin examples/my_task.py compare shapes --agents soft,scout --minutes 0.5
"""

import torch
from torch import Tensor

from glimpsegym.envs import Draws, Scenes, Task, TaskSpec, register_task

NAMES, SIDE = ("square", "ring", "cross", "diamond"), 13


@register_task("shapes")
class Shapes(Task):
    """a square, ring, cross or diamond in noise"""

    class Settings(Task.Settings):
        size: int = 48  # --set task.size=96

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.spec = TaskSpec(settings.size, settings.size, 1, NAMES, symbol=(SIDE, SIDE), boxes=True)

    def load(self, split: str) -> Scenes:
        """The stored items. These scenes need no pictures, only a label each."""
        labels = torch.arange(1000)[:, None] % len(NAMES)
        return Scenes(torch.zeros((len(labels), 1, 1, 1), dtype=torch.uint8), labels)

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        """All randomness comes from `draws`, so that every agent gets the same scenes."""
        size, labels = self.spec.width, items.labels[rows]
        corner = draws.integers(size - SIDE + 1, 2)
        x, y = (torch.arange(size, device=rows.device) - corner[..., None] - SIDE // 2).abs().unbind(1)
        x, y = x[:, None], y[:, :, None]
        shapes = torch.stack(
            [torch.maximum(x, y) == 6, (x**2 + y**2 - 31).abs() < 7, (x * y == 0) & (x + y < 7), x + y == 6],
            1,
        )
        ink = shapes.take_along_dim(labels[..., None, None], 1)
        ground = draws.integers(80, size * size).view(-1, 1, size, size)
        boxes = torch.cat([corner, torch.full_like(corner, SIDE)], 1)[:, None].float()
        return Scenes(ground.masked_fill(ink, 255).byte(), labels, boxes)
