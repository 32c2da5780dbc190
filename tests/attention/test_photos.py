from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from glimpsegym.attention import Photos, SummedArea, digest, pixels
from glimpsegym.attention.collage import Collage
from glimpsegym.envs import Draws, Scenes, TaskSpec, UsageError
from glimpsegym.envs.augment import augment
from glimpsegym.envs.photos import read_photos, write_photos

WHOLE = (0, 0, 1, 1)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def windows(batch, count):
    """From a few pixels to more than the image, some past its edges."""
    return 2.4 * torch.rand(batch, count, 2) - 1.2, 1.5 * torch.rand(batch, count, 2) ** 2 + 0.02


def changed(images, boxes=None):
    scenes = Scenes(images, torch.zeros(len(images), 1), boxes)
    return augment(scenes, Draws(torch.arange(len(images))), 0.05, flip=True, zoom=0.2)


@given(
    st.tuples(st.sampled_from([1, 3]), st.integers(40, 150), st.integers(40, 150)),
    st.tuples(st.floats(-1.5, 1.5), st.floats(-1.5, 1.5)),
    st.tuples(st.floats(0.1, 2.8), st.floats(0.1, 8)),
    st.tuples(st.integers(1, 20), st.integers(1, 20)),
    st.booleans(),
)
def test_fine_cells_equal_the_summed_areas(shape, centre, cell, cells, gradients):
    image, centre = noise(1, *shape), torch.tensor([centre])
    sizes = (torch.tensor(cell) * torch.tensor(cells) / torch.tensor(shape[:0:-1]))[None, None]
    seen = Photos.of(image).read(centre.clone().requires_grad_(gradients), sizes, *cells)
    torch.testing.assert_close(seen, SummedArea(image).read(centre, sizes, *cells), atol=1e-4, rtol=0)


def test_coarse_cells_are_close_to_them():
    images = F.interpolate(noise(4, 3, 9, 12).float(), (301, 403), mode="bilinear").byte()
    window = windows(4, 20)
    errors = (Photos.of(images).read(*window, 9, 7) - SummedArea(images).read(*window, 9, 7)).abs()
    assert 0 < errors.mean() < 0.002 and errors.max() < 0.05


def test_gradients_equal_the_summed_areas_and_point_up_a_ramp_at_every_level():
    images, upstream = noise(3, 3, 70, 90), torch.randn(3, 6, 12, 16)
    window = (2 * torch.rand(3, 2) - 1).requires_grad_(), (0.1 + 0.3 * torch.rand(3, 2, 2)).requires_grad_()
    ours, exact = (
        torch.autograd.grad(source(images).read(*window, 16, 12), window, upstream)
        for source in (Photos.of, SummedArea)
    )
    torch.testing.assert_close(ours, exact, atol=2e-3, rtol=1e-3)
    ramp = Photos.of(torch.arange(256).byte().expand(1, 1, 128, 256))
    for size in (1 / 32, 1 / 8, 1 / 2):  # whose edges all lie between pixels
        centre = torch.zeros(1, 2, requires_grad=True)
        ramp.read(centre, torch.full((1, 1, 2), size), 4, 4).mean().backward()
        assert centre.grad[0].tolist() == pytest.approx([128 / 255, 0], abs=1e-4)


def test_whole_images_come_back_exactly_or_as_rounded_means():
    images = noise(2, 3, 72, 100)
    photos = Photos.of(images)
    assert pixels(images) is images and torch.equal(pixels(photos), images)
    assert torch.equal(photos[1], images[1])
    for factor in (2, 4):
        means = (F.avg_pool2d(images.float(), factor) + 0.5).byte()
        assert torch.equal(pixels(photos, (100 // factor, 72 // factor)), means)
        assert torch.equal(pixels(images, (100 // factor, 72 // factor)), means)


def test_the_cache_reads_as_the_pixels_do_and_a_short_one_is_refused(tmp_path):
    images, spec, window = noise(3, 3, 67, 101), TaskSpec(101, 67, 3, ("a",), (5, 5)), windows(2, 9)
    write_photos(tmp_path, spec, images.permute(0, 2, 3, 1).contiguous().numpy())
    cached, fresh = read_photos(tmp_path, spec, 3).index_select(0, torch.tensor([2, 0])), images[[2, 0]]
    assert torch.equal(cached.read(*window, 5, 5), Photos.of(fresh).read(*window, 5, 5))
    assert digest(cached) == digest(Photos.of(fresh[:1])) + digest(Photos.of(fresh[1:]))
    assert digest(cached[:1]) != digest(cached[1:])
    with pytest.raises(UsageError, match="damaged"):
        read_photos(tmp_path, spec, 4)


def test_a_collage_reads_as_its_painted_canvas():
    sprites, canvas = noise(4, 9, 7, 1).numpy(), np.zeros((2, 1, 70, 90), np.uint8)
    layouts = np.random.default_rng(0).integers([4, 90 - 7, 70 - 9], size=(2, 40, 3))
    for scene, piece in np.ndindex(2, 40):
        sprite, x, y = layouts[scene, piece]
        canvas[scene, 0, y : y + 9, x : x + 7] = sprites[sprite, ..., 0]
    collage, window = Photos.stored(Collage(sprites, layouts, 70, 90), 2), windows(2, 20)
    assert torch.equal(collage.read(*window, 6, 6), Photos.of(torch.from_numpy(canvas)).read(*window, 6, 6))


def test_changed_photos_look_like_changed_tensors_and_boxes_follow():
    images = torch.full((8, 1, 80, 160), 40, dtype=torch.uint8)
    images[..., 20:40, 100:130] = 200
    boxes = torch.tensor([100.0, 20, 30, 20]).repeat(8, 1, 1)
    moved, redrawn = changed(Photos.of(images), boxes), changed(images, boxes)
    assert (pixels(moved.images).float() - redrawn.images).abs().mean() < 0.2
    assert 0 < (moved.boxes[:, 0, 0] < 80).sum() < 8  # some are mirrored
    for image, box in zip(pixels(moved.images), moved.boxes[:, 0], strict=True):
        rows, columns = (image[0] > 0.6 * image.max()).nonzero().T
        found = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert (found - torch.cat([box[:2], box[:2] + box[2:]])).abs().max() <= 0.6
    centres, sizes = windows(8, 5)
    learning = moved.images.read(centres.clone().requires_grad_(), sizes, 6, 6)
    torch.testing.assert_close(learning, moved.images.read(centres, sizes, 6, 6), atol=1e-4, rtol=0)


def test_an_object_that_leaves_the_view_gives_way_to_one_that_stays():
    boxes = torch.tensor([[0.0, 0, 2, 2], [78, 38, 4, 4], [0, 0, 0, 0]]).repeat(32, 1, 1)
    widths = changed(Photos.of(noise(32, 1, 80, 160)), boxes).boxes[..., 2]
    assert set((widths > 0).sum(1).tolist()) == {1, 2} and (widths[:, 0] > 0).all()


def test_a_thin_frame_does_not_grow_into_a_band():
    framed = F.pad(torch.zeros(1, 1, 78, 158, dtype=torch.uint8), (1, 1, 1, 1), value=255)
    shrunk = Photos.of(framed).changed(torch.full((1, 2), 0.8), torch.zeros(1, 2), torch.ones(1, 1))
    assert pixels(shrunk).float().mean() < 2 * framed.float().mean()


@pytest.mark.parametrize("direction", ["rtl", "ttb"])
def test_photos_turn_as_tensors_do(direction):
    spec = TaskSpec(50, 40, 3, ("a",), (5, 5), direction=direction)
    photos = changed(Photos.of(noise(2, 3, 40, 50))).images
    assert (pixels(spec.turn(photos)).int() - spec.turn(pixels(photos))).abs().max() <= 1


def test_a_step_takes_as_many_pixels_from_a_huge_photo_as_from_a_small_one():
    class Counting:
        def __init__(self, height, width):
            self.shape, self.taken = (3, height, width), 0

        def crops(self, rows, levels, corners, crops):
            self.taken += crops.size

    stores = Counting(480, 640), Counting(30_720, 40_960)
    for store in stores:
        photos = changed(Photos.stored(store, 4)).images
        photos.overview(WHOLE, 160, 120)
        photos.read(torch.zeros(4, 2), (70 / torch.tensor(store.shape[:0:-1])).expand(4, 8, 2), 32, 32)
        digest(photos)
    assert stores[1].taken == pytest.approx(stores[0].taken, rel=0.1)


@pytest.mark.parametrize("gradients", [False, True])
def test_only_what_is_read_goes_to_the_device(gradients, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which this device lacks
    photos = Photos.of(noise(2, 3, 40, 50)).to("meta")
    seen = photos.read(torch.zeros(2, 2, requires_grad=gradients), torch.ones(2, 1, 2), 4, 3)
    assert (seen.device.type, seen.shape, seen.requires_grad) == ("meta", (2, 3, 3, 4), gradients)
    assert pixels(photos.cpu()).is_cpu


@pytest.mark.parametrize("value", [0.0, -1.0, 1e30, float("nan"), float("inf")])
def test_a_diverged_policy_reads_nothing_out_of_bounds(value):
    wild = torch.full((1, 1, 2), value)
    seen = Photos.of(noise(1, 3, 40, 50)).read(wild, wild, 4, 4)
    assert 0 <= seen.min() <= seen.max() <= 1


@pytest.mark.slow
def test_a_compiled_step_reads_the_mapped_cache(tmp_path):
    spec = TaskSpec(50, 40, 3, ("a",), (5, 5))
    write_photos(tmp_path, spec, noise(2, 40, 50, 3).numpy())

    def step(photos, centres, sizes):
        return photos.read(centres.tanh(), sizes, 4, 4).sum() + pixels(pixels(photos), (25, 20)).sum()

    inputs = read_photos(tmp_path, spec, 2), *windows(2, 3)
    assert torch.compile(step, backend="eager")(*inputs) == step(*inputs)
