"""Photos kept at every halving of their size, one record of bytes each, in memory or in a mapped file."""

import numpy as np

from .areas import top_level
from .compiling import kernel


class Pyramid:
    """A record holds each level in turn as `(height, width, channels)`. The photo's last row and column
    are repeated, until every level has a whole number of pixels."""

    def __init__(self, records: np.ndarray, channels: int, height: int, width: int) -> None:
        self.records, self.shape = records, (channels, height, width)
        self._levels = _levels(channels, height, width)

    def crops(self, rows: np.ndarray, levels: np.ndarray, corners: np.ndarray, crops: np.ndarray) -> None:
        _copy_crops(self.records, rows, self._levels[levels], corners, crops)


def record_bytes(channels: int, height: int, width: int) -> int:
    start, rows, columns, *_ = _levels(channels, height, width)[-1].tolist()
    return start + rows * columns * channels


def fill_record(record: np.ndarray, photo: np.ndarray) -> None:
    """The one pass over a new photo, which is uint8 `(height, width, channels)`."""
    height, width, channels = photo.shape
    sums, *coarser = (
        record[start : start + rows * columns * channels].reshape(rows, columns, channels)
        for start, rows, columns, *_ in _levels(channels, height, width).tolist()
    )
    if photo.flags.c_contiguous:
        sums[:height, :width] = photo
    else:  # NumPy would move three bytes at a time
        for channel in range(channels):
            sums[:height, :width, channel] = photo[..., channel]
    sums[:height, width:] = sums[:height, width - 1 : width]
    sums[height:] = sums[height - 1]
    for level, pixels in enumerate(coarser, 1):
        sums = _halve(sums, 2 * level, pixels)


def _levels(channels: int, height: int, width: int) -> np.ndarray:
    """Where each level starts in a record, its height and width there, and those of the photo."""
    top = top_level(width, height)
    filled = -(-np.array([height, width], np.int64) >> np.arange(top + 1)[:, None])  # rounded up
    sides = filled[-1] << np.arange(top, -1, -1)[:, None]
    sizes = sides.prod(1) * channels
    return np.column_stack([sizes.cumsum() - sizes, sides, filled])


@kernel()
def _halve(finer: np.ndarray, shift: int, pixels: np.ndarray) -> np.ndarray:
    """Returns the sums of 2×2 of `finer`, and writes their means. Carrying sums keeps each level exact."""
    rows, columns, channels = pixels.shape
    lines, means = finer.reshape(2 * rows, -1), pixels.reshape(rows, -1)
    sums, line = np.empty(means.shape, np.uint32), np.empty(lines.shape[1], np.uint32)
    step, two = np.uint64(channels), np.uint64(2)
    for y in range(rows):
        above, below, total, mean = lines[2 * y], lines[2 * y + 1], sums[y], means[y]
        for x in range(len(line)):
            line[x] = above[x] + below[x]
        for channel in range(step):
            for x in range(np.uint64(columns)):
                at = two * x * step + channel
                total[x * step + channel] = line[at] + line[at + step]
        for x in range(len(total)):
            mean[x] = (total[x] + (1 << shift - 1)) >> shift
    return sums.reshape(pixels.shape)


@kernel()
def _copy_crops(
    records: np.ndarray, rows: np.ndarray, levels: np.ndarray, corners: np.ndarray, crops: np.ndarray
) -> None:
    count, tall, wide, channels = crops.shape
    lines = crops.reshape(count, tall, -1)
    for crop in range(count):
        (start, _, stride, height, width), (left, top) = levels[crop], corners[crop]
        first, last = min(max(-left, 0), wide), min(max(width - left, 0), wide)  # the columns inside
        outside = np.concatenate((np.arange(first), np.arange(last, wide)))
        mirrored = np.array([_mirror(left + x, width) for x in outside])
        for y in range(tall):
            source = records[rows[crop], start + _mirror(top + y, height) * stride * channels :]
            target = lines[crop, y]
            inside, into = source[max(left, 0) * channels :], target[first * channels : last * channels]
            for x in range(len(into)):
                into[x] = inside[x]
            for channel in range(channels):
                for x in range(len(outside)):
                    target[outside[x] * channels + channel] = source[mirrored[x] * channels + channel]


@kernel(inline="always")
def _mirror(place: int, pixels: int) -> int:
    """Repeating the edge instead would turn a photo's thin frame into a band that draws the eye."""
    place %= 2 * pixels
    return min(place, 2 * pixels - 1 - place)
