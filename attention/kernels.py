"""The sensor's inner loops for the CPU, where torch's `cumsum` and `grid_sample` would take as long
as all the rest of a training step. Numba builds them in about a second on first use, and keeps them."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from torch import Tensor

from .compiling import kernel

MAX_PIXELS = 2**31 // 255
"""What an int32 table can sum."""


@kernel()
def _running_sums(images: np.ndarray, rows: np.ndarray, table: np.ndarray) -> None:
    """Fills `table[rows]` `(batch, channels, height + 1, width + 1)` from uint8 `images`."""
    count, channels, height, width = images.shape
    for image in range(count):
        for channel in range(channels):
            pixels, sums = images[image, channel], table[rows[image], channel]
            sums[0] = 0
            for y in range(height):
                line, above, here, total = pixels[y], sums[y], sums[y + 1], 0
                here[0] = 0
                for x in range(width):
                    total += line[x]
                    here[x + 1] = above[x + 1] + total


@kernel(inline="always")
def _edges(centre: float, size: float, pixels: int, whole: np.ndarray, part: np.ndarray) -> None:
    """Where a window's cell edges fall: each in which pixel, and how far into it."""
    start, step = (centre + 1 - size) * pixels / 2, size * pixels / (len(whole) - 1)
    for edge in range(len(whole)):
        place = start + edge * step
        place = min(place, pixels) if place > 0 else 0.0  # NaN goes to 0 as well
        whole[edge] = min(int(place), pixels - 1)
        part[edge] = place - whole[edge]


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    """Asks the processor for the cache line at an address, and does not wait for it."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])

    return numba.void(numba.int64), emit


@kernel(error_model="numpy", fastmath={"contract"})
def _cell_means(table: np.ndarray, centres: np.ndarray, sizes: np.ndarray, means: np.ndarray) -> None:
    """Fills `means` `(batch, scales, channels, rows, columns)`."""
    count, scales, channels, rows, columns = means.shape
    height, width, one = table.shape[2] - 1, table.shape[3] - 1, np.uint64(1)
    # Unsigned indices spare each access a check for negative ones.
    xs, ys = np.empty((count, scales, columns + 1), np.uint64), np.empty((count, scales, rows + 1), np.uint64)
    across, down, corners = np.empty(xs.shape), np.empty(ys.shape), np.empty((rows + 1, columns + 1))
    for image, scale in np.ndindex(count, scales):
        _edges(
            centres[image, scale, 0], sizes[image, scale, 0], width, xs[image, scale], across[image, scale]
        )
        _edges(centres[image, scale, 1], sizes[image, scale, 1], height, ys[image, scale], down[image, scale])
    for image, scale, channel in np.ndindex(count, scales, channels):
        after = min(image + 1, count - 1)
        first, last = xs[after, scale, 0], xs[after, scale, columns] + one
        stride = max(np.uint64(16), (last - first) // np.uint64(columns))  # 16 sums fill a cache line
        for j in range(rows + 1):
            # Large tables outgrow the caches, so the next image's rows are fetched during this one's sums.
            for line in (ys[after, scale, j], ys[after, scale, j] + one):
                start = table.ctypes.data + 4 * (width + 1) * (
                    (after * channels + channel) * (height + 1) + np.int64(line)
                )
                for x in range(first, last + stride, stride):
                    _prefetch(start + 4 * np.int64(min(x, last)))  # type: ignore
            y, fy = ys[image, scale, j], down[image, scale, j]
            for i in range(columns + 1):
                x = xs[image, scale, i]
                a, b = table[image, channel, y, x], table[image, channel, y, x + one]
                left = a + fy * (table[image, channel, y + one, x] - a)
                right = b + fy * (table[image, channel, y + one, x + one] - b)
                corners[j, i] = left + across[image, scale, i] * (right - left)
        share = columns * rows / (255 * sizes[image, scale, 0] * width * sizes[image, scale, 1] * height)
        for j in range(rows):
            for i in range(columns):
                total = corners[j + 1, i + 1] - corners[j + 1, i] - corners[j, i + 1] + corners[j, i]
                means[image, scale, channel, j, i] = min(max(total * share, 0.0), 1.0)


@kernel(error_model="numpy")
def _window_slopes(
    table: np.ndarray, centres: np.ndarray, sizes: np.ndarray, upstream: np.ndarray, slopes: np.ndarray
) -> None:
    """Adds the gradient of `upstream · means` to `slopes` `(batch, scales, 4)`: centre, then size."""
    count, scales, channels, rows, columns = upstream.shape
    height, width, one = table.shape[2] - 1, table.shape[3] - 1, np.uint64(1)
    xs, ys = np.empty(columns + 1, np.uint64), np.empty(rows + 1, np.uint64)
    across, down, padded = np.empty(columns + 1), np.empty(rows + 1), np.zeros((rows + 2, columns + 2))
    for image, scale in np.ndindex(count, scales):
        (w, h), slope = sizes[image, scale], slopes[image, scale]
        _edges(centres[image, scale, 0], w, width, xs, across)
        _edges(centres[image, scale, 1], h, height, ys, down)
        by_x, by_y, total = np.zeros(columns + 1), np.zeros(rows + 1), 0.0
        for channel in range(channels):
            sums = table[image, channel]
            for j, i in np.ndindex(rows, columns):
                padded[j + 1, i + 1] = upstream[image, scale, channel, j, i]
            for j in range(rows + 1):
                y, fy = ys[j], down[j]
                for i in range(columns + 1):
                    pull = padded[j, i] - padded[j, i + 1] - padded[j + 1, i] + padded[j + 1, i + 1]
                    x, fx = xs[i], across[i]
                    a, b, c, d = sums[y, x], sums[y, x + one], sums[y + one, x], sums[y + one, x + one]
                    rightward = b - a + fy * (d - c - b + a)
                    by_x[i] += pull * rightward
                    by_y[j] += pull * (c - a + fx * (d - c - b + a))
                    total += pull * (a + fy * (c - a) + fx * rightward)
        share = columns * rows / (255 * w * width * h * height)
        _follow_edges(by_x, xs + across, width, share, slope[0::2])
        _follow_edges(by_y, ys + down, height, share, slope[1::2])
        slope[2] -= total * share / w  # a larger cell divides its sum by more
        slope[3] -= total * share / h


@kernel(inline="always")
def _follow_edges(
    by_edge: np.ndarray, places: np.ndarray, pixels: int, share: float, slope: np.ndarray
) -> None:
    """From the gradients of one axis's edges to those of its centre and size. Edges outside stay put."""
    for edge in range(len(places)):
        if 0 < places[edge] < pixels:
            slope[0] += by_edge[edge] * share * pixels / 2
            slope[1] += by_edge[edge] * share * pixels / 2 * (2 * edge / (len(places) - 1) - 1)


def fill(table: Tensor, rows: Tensor, images: Tensor) -> None:
    _running_sums(images.contiguous().numpy(), rows.contiguous().numpy(), table.numpy())


def _table_shape(images: Tensor) -> tuple[int, ...]:
    return *images.shape[:2], images.shape[2] + 1, images.shape[3] + 1


def _table_of(images: Tensor) -> Tensor:
    table = torch.from_numpy(np.empty(_table_shape(images), np.int32))  # NumPy asks for huge pages
    fill(table, torch.arange(len(images)), images)
    return table


def _means_shape(table: Tensor, sizes: Tensor, columns: int, rows: int) -> tuple[int, ...]:
    return *sizes.shape[:2], table.shape[1], rows, columns


def _means_of(table: Tensor, centre: Tensor, sizes: Tensor, columns: int, rows: int) -> Tensor:
    if centre.shape != sizes.shape or sizes.shape[::2] != (table.shape[0], 2):  # the loops check no bounds
        raise ValueError("give one centre, and one set of sizes, for each image")
    means = np.empty(_means_shape(table, sizes, columns, rows), np.float32)
    _cell_means(table.numpy(), _doubles(centre), _doubles(sizes), means)
    return torch.from_numpy(means)


def _slopes_of(table: Tensor, centre: Tensor, sizes: Tensor, upstream: Tensor) -> Tensor:
    slopes = np.zeros((*sizes.shape[:2], 4))
    _window_slopes(table.numpy(), _doubles(centre), _doubles(sizes), upstream.contiguous().numpy(), slopes)
    return torch.from_numpy(slopes)


def _doubles(values: Tensor) -> np.ndarray:
    return np.ascontiguousarray(values.detach().double().numpy())


def _traceable(function: Callable[..., Tensor], empty: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function`, which `torch.compile` sees as one operation whose result is shaped like `empty`'s."""
    operation = torch.library.custom_op(f"glimpsegym::{function.__name__[1:]}", function, mutates_args=())
    operation.register_fake(empty)
    return lambda *arguments: (operation if torch.compiler.is_compiling() else function)(*arguments)


table_of = _traceable(_table_of, lambda images: images.new_empty(_table_shape(images), dtype=torch.int32))
means_of = _traceable(
    _means_of, lambda table, _, *rest: table.new_empty(_means_shape(table, *rest), dtype=torch.float32)
)
slopes_of = _traceable(
    _slopes_of, lambda table, _, sizes, __: table.new_empty((*sizes.shape[:2], 4), dtype=torch.float64)
)


class DifferentiableMeans(torch.autograd.Function):
    """`means_of`, with gradients for the centres and sizes that read the table only where it did."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, centre: Tensor, sizes: Tensor, columns: int, rows: int) -> Tensor:
        ctx.save_for_backward(table, centre, sizes)
        return means_of(table, centre, sizes, columns, rows)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, *slopes_of(*ctx.saved_tensors, upstream[0].detach()).split(2, -1), None, None
