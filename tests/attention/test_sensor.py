from itertools import pairwise
from unittest.mock import Mock

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from glimpsegym.attention import Sensor, SummedArea, to_boxes
from glimpsegym.attention.compiling import kernel


def reference(image, box, patch):
    """Each cell as the overlap-weighted mean of the pixels under it, the slow way."""

    def overlaps(start, length, pixels):
        edges = start + length * np.arange(patch + 1) / patch
        return np.array(
            [[max(0, min(b, p + 1) - max(a, p)) / (b - a) for p in range(pixels)] for a, b in pairwise(edges)]
        )

    left, top, width, height = box
    return overlaps(top, height, image.shape[1]) @ (image / 255) @ overlaps(left, width, image.shape[2]).T


@given(
    st.tuples(st.sampled_from([1, 3]), st.integers(5, 40), st.integers(5, 40)),
    st.tuples(st.floats(-1, 1), st.floats(-1, 1), st.floats(0.05, 1), st.floats(0.05, 1)),
    st.integers(1, 9),
    st.integers(1, 3),
    st.booleans(),
)
def test_sensor_equals_a_plain_reference(shape, window, patch, scales, gradients):
    image = torch.randint(256, (1, *shape), dtype=torch.uint8)
    centre, size = torch.tensor([window]).split(2, 1)
    sizes = Sensor(patch, scales, zoom=(2, 1.5)).sizes(size)
    seen = SummedArea(image).read(centre.clone().requires_grad_(gradients), sizes, patch, patch)[0].detach()
    boxes = [to_boxes(torch.cat([centre[0], one]).double(), shape[2], shape[1]).tolist() for one in sizes[0]]
    expected = np.concatenate([reference(image[0].numpy(), box, patch) for box in boxes])
    np.testing.assert_allclose(seen, expected, atol=1e-6)


def test_the_table_of_other_devices_reads_as_the_cpus_does(monkeypatch):
    images, centre, sizes = (
        torch.randint(256, (4, 3, 21, 34), dtype=torch.uint8),
        torch.randn(4, 2),
        torch.rand(4, 2, 2) + 0.1,
    )
    native = SummedArea(images).read(centre, sizes, 7, 5)
    monkeypatch.setattr("glimpsegym.attention.kernels.MAX_PIXELS", 0)
    torch.testing.assert_close(SummedArea(images).read(centre, sizes, 7, 5), native)


def test_the_cpus_gradients_are_those_of_plain_torch(monkeypatch):
    images, upstream = torch.randint(256, (6, 3, 21, 34), dtype=torch.uint8), torch.randn(6, 6, 5, 7)
    window = (2 * torch.rand(6, 2) - 1).requires_grad_(), (torch.rand(6, 2, 2) + 0.1).requires_grad_()
    native = torch.autograd.grad(SummedArea(images).read(*window, 7, 5), window, upstream)
    monkeypatch.setattr("glimpsegym.attention.kernels.MAX_PIXELS", 0)
    plain = torch.autograd.grad(SummedArea(images).read(*window, 7, 5), window, upstream)
    torch.testing.assert_close(native, plain, atol=1e-4, rtol=1e-4)


def test_kernels_compile_where_nothing_can_be_written(monkeypatch):
    monkeypatch.setattr(
        "numba.core.caching._CacheLocator.ensure_cache_path", Mock(side_effect=PermissionError)
    )
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(lambda x: x + 1)
    assert kernel()(lambda x: x + 1)(1) == 2


def test_no_module_asks_numba_for_a_cache_itself(root):
    files = [
        file for part in ("attention", "envs", "agents", "runners") for file in (root / part).rglob("*.py")
    ]
    assert [file.name for file in files if "njit(" in file.read_text("utf-8")] == ["compiling.py"]


def test_x_runs_right_and_y_down():
    image = torch.zeros(1, 1, 10, 30, dtype=torch.uint8)
    image[0, 0, 2, 25] = 255
    seen = SummedArea(image).read(torch.tensor([[0.7, -0.5]]), torch.tensor([[[0.1, 0.3]]]), 3, 3)
    torch.testing.assert_close(
        seen[0, 0], torch.tensor([[0.0, 0, 0], [0, 1, 0], [0, 0, 0]]), atol=1e-5, rtol=0
    )


def test_a_wide_window_keeps_a_thin_stroke():
    image = torch.zeros(1, 1, 90, 120, dtype=torch.uint8)
    image[..., 37] = 255
    assert SummedArea(image).read(torch.zeros(1, 2), torch.ones(1, 1, 2), 4, 4).mean() == pytest.approx(
        1 / 120
    )


def test_a_glimpse_is_exact_in_the_far_corner_of_a_megapixel_image():
    image = torch.randint(200, 256, (1, 1, 1000, 1000), dtype=torch.uint8)
    centre, size = (
        torch.full((1, 2), 0.988, dtype=torch.float64),
        torch.full((1, 1, 2), 0.012, dtype=torch.float64),
    )
    torch.testing.assert_close(
        SummedArea(image).read(centre, size, 12, 12), image[..., -12:, -12:] / 255, atol=1e-6, rtol=0
    )


def test_the_gradient_points_up_a_ramp():
    ramp = torch.arange(100, dtype=torch.uint8).expand(1, 1, 50, 100)
    centre = torch.tensor([[0.013, 0.0]], requires_grad=True)
    SummedArea(ramp).read(centre, torch.full((1, 1, 2), 0.2), 4, 4).mean().backward()
    assert centre.grad[0].tolist() == pytest.approx([50 / 255, 0], abs=1e-5)
