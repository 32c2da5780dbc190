"""Large black canvases with a few sprites on each, which are painted only where they are read."""

import numpy as np

from .compiling import kernel


class Collage:
    """`sprites` are uint8 `(count, height, width, channels)`. `layouts` are `(scenes, pieces, 3)`: a sprite's
    index, left and top. Later pieces cover earlier ones, and none may touch the last row or column."""

    def __init__(self, sprites: np.ndarray, layouts: np.ndarray, height: int, width: int) -> None:
        self.sprites, self.layouts, self.shape = sprites, layouts, (sprites.shape[3], height, width)

    def crops(self, rows: np.ndarray, levels: np.ndarray, corners: np.ndarray, crops: np.ndarray) -> None:
        crops.fill(0)
        _paint_crops(self.sprites, self.layouts[rows], levels, corners, crops)


@kernel()
def _paint_crops(
    sprites: np.ndarray, layouts: np.ndarray, levels: np.ndarray, corners: np.ndarray, crops: np.ndarray
) -> None:
    _, tall, wide, channels = sprites.shape
    for crop, piece in np.ndindex(layouts.shape[:2]):
        level, (left, top), (_, x, y) = levels[crop], corners[crop], layouts[crop, piece]
        # The pixels of the crop that this piece touches, which are then painted at full size and averaged.
        x0, x1 = max(x >> level, left), min((x + wide - 1 >> level) + 1, left + crops.shape[2])
        y0, y1 = max(y >> level, top), min((y + tall - 1 >> level) + 1, top + crops.shape[1])
        if x0 >= x1 or y0 >= y1:
            continue
        block = np.zeros((y1 - y0 << level, x1 - x0 << level, channels), np.uint8)
        for other in range(layouts.shape[1]):
            sprite, x, y = layouts[crop, other]
            _paste(block, sprites[sprite], x - (x0 << level), y - (y0 << level))
        side = 1 << level
        for j, i, channel in np.ndindex(y1 - y0, x1 - x0, channels):
            total = side * side // 2
            for v in range(j * side, (j + 1) * side):
                for u in range(i * side, (i + 1) * side):
                    total += block[v, u, channel]
            crops[crop, y0 - top + j, x0 - left + i, channel] = total >> 2 * level


@kernel(inline="always")
def _paste(block: np.ndarray, sprite: np.ndarray, left: int, top: int) -> None:
    for y in range(max(top, 0), min(top + sprite.shape[0], block.shape[0])):
        for channel in range(block.shape[2]):
            for x in range(max(left, 0), min(left + sprite.shape[1], block.shape[1])):
                block[y, x, channel] = sprite[y - top, x - left, channel]
