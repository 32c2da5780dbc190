import torch
from hypothesis import given
from hypothesis import strategies as st

from glimpsegym.envs.tasks.pasting import paste, scatter_squares


@given(st.integers(0, 2**31), st.integers(1, 3), st.integers(1, 9), st.integers(1, 8))
def test_the_cpu_kernel_and_plain_torch_paste_the_same(seed, channels, squares, side):
    torch.manual_seed(seed)
    canvas = torch.randint(256, (3, channels, 11, 14), dtype=torch.uint8)
    sprites = torch.randint(256, (5, channels, 9, 10), dtype=torch.uint8)
    arguments = [
        torch.randint(5, (3, squares)),
        torch.randint(10 - side, (3, squares, 2)),
        torch.randint(12 - side, (3, squares, 2)),
    ]
    other = canvas.clone()
    paste(canvas, sprites, *arguments, side)
    scatter_squares(other, sprites, *arguments, side)
    assert torch.equal(canvas, other)


def test_a_black_margin_may_pass_the_edge():
    sprite = torch.zeros(1, 1, 6, 6, dtype=torch.uint8)
    sprite[..., :2, :2] = 200
    for add in (paste, scatter_squares):
        canvas = torch.full((1, 1, 4, 4), 100, dtype=torch.uint8)
        add(canvas, sprite, torch.tensor([[0]]), torch.tensor([[[0, 0]]]), torch.tensor([[[2, 2]]]), 6)
        assert canvas[0, 0].tolist() == [[100] * 4] * 2 + [[100, 100, 255, 255]] * 2
