import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from glimpsegym.attention import (
    AdditiveAttention,
    SpatialTransformer,
    gaussian_read,
    iou,
    to_boxes,
    to_windows,
)


def test_the_whole_window_is_the_whole_image():
    assert to_boxes(torch.tensor([0.0, 0, 1, 1]), 200, 64).tolist() == [0, 0, 200, 64]


@given(st.lists(st.floats(1, 100), min_size=4, max_size=4))
def test_windows_and_boxes_convert_both_ways(box):
    assert to_boxes(to_windows(torch.tensor(box).double(), 200, 64), 200, 64).tolist() == pytest.approx(
        box, abs=1e-4
    )


def test_iou_matches_cases_worked_by_hand():
    a = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2], [0, 0, 2, 2], [0, 0, 0, 0]])
    b = torch.tensor([[1.0, 1, 2, 2], [0, 0, 2, 2], [5, 5, 1, 1], [0, 0, 0, 0]])
    assert iou(a, b).tolist() == pytest.approx([1 / 7, 1, 0, 0])


def test_attention_is_a_distribution_that_follows_the_state():
    attention, keys = AdditiveAttention(4, 8), torch.randn(1, 3, 5, 8).expand(2, -1, -1, -1)
    weights = attention(keys, 3 * torch.randn(2, 4)).exp()
    assert weights.sum((1, 2)).tolist() == pytest.approx([1, 1])
    assert not torch.allclose(weights[0], weights[1])


def test_the_transformer_starts_as_a_plain_crop():
    features = torch.randn(1, 2, 4, 8)
    right_half = torch.tensor([[[0.5, 0, 0.5, 1]]])
    torch.testing.assert_close(
        SpatialTransformer(3, 4)(features, torch.randn(1, 1, 3), right_half)[:, 0], features[..., 4:]
    )


def test_the_gaussian_read_finds_a_pixel_and_keeps_brightness():
    image = torch.zeros(1, 1, 20, 60)
    image[0, 0, 5, 45] = 1
    window = to_windows(torch.tensor([[41.0, 3, 5, 5]]), 60, 20)
    read = gaussian_read(image, window[:, :2], window[:, 2:], torch.ones(1, 1), 5)
    assert divmod(int(read.argmax()), 5) == (2, 4)
    flat = gaussian_read(torch.ones_like(image), window[:, :2], window[:, 2:], torch.ones(1, 1), 5)
    assert flat.mean() == pytest.approx(1, abs=1e-3)
