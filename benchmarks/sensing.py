"""The time of a glimpse, and of the set-up before it, on small and large images."""

from collections.abc import Callable

import torch
from pages import table
from timing import alternate, ratio, spread

from glimpsegym.attention import Sensor, SummedArea

BATCH, SIDES = 128, (100, 1000)


def measure() -> str:
    def glimpses(images: torch.Tensor, pixels: int, scales: int) -> Callable[[], object]:
        sizes = Sensor(12, scales).sizes(torch.full((BATCH, 2), pixels / images.shape[-1]))
        sums = tables[images.shape[-1]]
        return lambda: sums.read(2 * torch.rand(BATCH, 2) - 1, sizes, 12, 12)  # new places, so no warm cache

    batches = {side: torch.randint(256, (BATCH, 1, side, side), dtype=torch.uint8) for side in SIDES}
    tables = {side: SummedArea(images) for side, images in batches.items()}
    kinds = {
        "glimpse: 4 scales, 12 to 96 pixels": lambda images: glimpses(images, 12, 4),
        "glimpse: 1 scale, 12 pixels": lambda images: glimpses(images, 12, 1),
        "set-up, once per image": lambda images: lambda: SummedArea(images),
    }
    rows = []
    for name, make in kinds.items():
        small, large = alternate(
            {str(side): make(images) for side, images in batches.items()}, rounds=7, seconds=0.3
        ).values()
        rows.append(
            [
                name,
                *(spread([1e6 * t / BATCH for t in times], ",.1f") for times in (small, large)),
                ratio(large, small),
            ]
        )
    return table(["sensor, µs per image", "100×100", "1000×1000", "ratio"], rows)
