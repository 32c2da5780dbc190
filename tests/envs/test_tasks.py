import csv
import hashlib
import secrets
import shutil

import captcha.image
import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.attention import digest
from glimpsegym.envs import Draws, Scenes, make_task
from glimpsegym.envs.augment import augment
from glimpsegym.envs.registry import TASKS
from glimpsegym.envs.stream import SceneStream
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.envs.tasks import gtsrb, svhn
from glimpsegym.envs.tasks.mnist import ClutteredMnist, ScaledMnist

BUILT_IN = list(TASKS)


@pytest.mark.parametrize("name", BUILT_IN)
def test_scenes_fit_their_spec_and_are_frozen(name, small_task):
    task = small_task(name)
    spec, frozen = task.spec, FrozenScenes(task, "test")
    images, labels, boxes = frozen.take(slice(16))
    assert images.shape == (16, spec.channels, spec.height, spec.width) and images.dtype == torch.uint8
    assert labels.shape == (16, spec.slots) and spec.spoken(labels)[:, 0].all()
    assert (boxes is not None) == spec.boxes
    if spec.boxes:
        assert boxes.shape[1] == max(spec.slots, spec.objects)
        assert spec.objects > 1 or torch.equal(boxes[..., 2] > 0, spec.spoken(labels))
        assert (boxes[..., :2] >= 0).all() and (
            boxes[..., :2] + boxes[..., 2:] <= torch.tensor([spec.width, spec.height]) + 1e-3
        ).all()
    torch.manual_seed(99)
    assert digest(frozen.take(slice(5, 7)).images) == digest(images[5:7])


def test_a_stream_depends_on_its_seed_and_not_on_the_batch_size(marks):
    whole, parts = SceneStream(marks, 1).next(12), SceneStream(marks, 1)
    assert torch.equal(torch.cat([parts.next(4).images for _ in range(3)]), whole.images)
    assert not torch.equal(SceneStream(marks, 2).next(12).images, whole.images)


def test_each_pass_takes_every_item_once_in_a_new_order(marks, noise_task):
    stream = SceneStream(noise_task(marks.spec), 0)
    first, second = (stream.next(16).images.flatten(1).sum(1) for _ in range(2))
    assert len(first.unique()) == 16 and torch.equal(first.sort().values, second.sort().values)
    assert not torch.equal(first, second)


def test_draws_are_even_and_unrelated():
    values = Draws(torch.arange(20_000)).uniform(0, 1, 3)
    assert values.histc(10, 0, 1).sub(6000).abs().max() < 300
    assert torch.corrcoef(torch.cat([values[1:], values[:-1]], 1).T).fill_diagonal_(0).abs().max() < 0.03


def flat_sprites(*levels):
    sprites = torch.tensor(levels, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 1, 28, 28)
    return Scenes(sprites, torch.zeros(len(levels), 1, dtype=torch.long))


@pytest.mark.parametrize(("size", "pieces"), [(100, 8), (200, 32), (1000, 800)])
def test_clutter_comes_from_other_digits_and_grows_with_the_area(size, pieces):
    task = ClutteredMnist(ClutteredMnist.Settings(size=size))
    scenes = task.compose(flat_sprites(0, 1), torch.zeros(3, dtype=torch.long), Draws(torch.arange(3)), True)
    assert scenes.images.sum((1, 2, 3)).tolist() == [64 * pieces] * 3


def test_pixels_are_added_and_clipped_and_the_box_holds_the_digit():
    task = ClutteredMnist(ClutteredMnist.Settings())
    scenes = task.compose(
        flat_sprites(200, 100), torch.zeros(40, dtype=torch.long), Draws(torch.arange(40)), True
    )
    assert scenes.images.unique().tolist() == [0, 100, 200, 255]
    for image, (left, top, _, _) in zip(scenes.images, scenes.boxes[:, 0].long().tolist(), strict=True):
        assert image[0, top : top + 28, left : left + 28].min() >= 200


def test_scaled_digits_are_log_uniform_and_fill_their_boxes():
    task = ScaledMnist(ScaledMnist.Settings())
    scenes = task.compose(
        flat_sprites(200, 0), torch.zeros(600, dtype=torch.long), Draws(torch.arange(600)), True
    )
    sides = scenes.boxes[:, 0, 2]
    assert 14 <= sides.min() < 16 and 80 < sides.max() <= 84
    assert sides.median() == pytest.approx((14 * 84) ** 0.5, abs=3)
    assert torch.equal((scenes.images > 0).sum((1, 2, 3)), sides.square().long())


def test_the_cluttered_test_set_is_the_ten_thousand_test_digits(small_task):
    task = small_task("cluttered-mnist")
    assert [len(FrozenScenes(task, split)) for split in ("train", "val", "test")] == [55_000, 5_000, 10_000]
    assert FrozenScenes(task, "test").take(slice(5)).labels.flatten().tolist() == [7, 2, 1, 0, 4]


@pytest.mark.parametrize("name", ["captcha", "captcha-stock"])
def test_captchas_are_drawn_the_same_each_time(name, tmp_path, monkeypatch):
    drawn = []
    for place in "ab":
        monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / place))
        drawn.append(make_task(name, scenes=6).load("train").images[:])
    assert torch.equal(*drawn) and not torch.equal(drawn[0], make_task(name, scenes=6).load("test").images[:])
    assert captcha.image.secrets is secrets


def test_a_captcha_is_painted_when_it_is_taken_and_only_its_plan_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path))
    items = make_task("captcha", scenes=50).load("test")
    whole, some = items.take(slice(None)).images, torch.tensor([7, 3, 7])
    assert (
        hashlib.sha256(whole.numpy()).hexdigest().startswith("fe6fe399cc53")
    )  # as format 2 runs were scored on
    assert torch.equal(items.take(some).images, whole[some]) and torch.equal(items.images[-1], whole[-1])
    assert items.to("meta").images.shape == whole.shape
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < whole.nbytes / 20


def test_long_captchas_widen_at_the_pitch_of_six():
    six, long = (
        make_task("captcha", min_length=low, max_length=high, scenes=60) for low, high in ((6, 6), (7, 10))
    )
    assert (six.spec.width, long.spec.width) == (200, 333)
    pitches = [
        boxes[..., 2][boxes[..., 2] > 0].mean() for boxes in (six.load("test").boxes, long.load("test").boxes)
    ]
    assert pitches[1] == pytest.approx(float(pitches[0]), rel=0.07)
    assert long.spec.spoken(long.load("test").labels).sum(1).unique().tolist() == [7, 8, 9, 10]


def test_the_captchas_start_and_drift_are_those_of_their_boxes():
    task = make_task("captcha", scenes=300)
    first = task.load("train").boxes[:, 0]
    centres = first[:, :2] + first[:, 2:] / 2
    assert centres.median(0).values.tolist() == pytest.approx(task.spec.start, abs=1)
    assert centres.std(0).tolist() == pytest.approx(task.spec.drift, abs=0.5)


def test_boxes_move_with_augmented_pixels():
    images = torch.zeros(8, 1, 40, 80, dtype=torch.uint8)
    images[..., 10:20, 50:70] = 200
    moved = augment(
        Scenes(images, torch.zeros(8, 1), torch.tensor([50.0, 10, 20, 10]).repeat(8, 1, 1)),
        Draws(torch.arange(8)),
        0.05,
        0.1,
    )
    for image, box in zip(moved.images, moved.boxes[:, 0], strict=True):
        rows, columns = (image[0] > image.max() // 2).nonzero().T
        found = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert (found - torch.cat([box[:2], box[:2] + box[2:]])).abs().max() <= 0.6


def test_the_svhn_reader_agrees_with_the_official_boxes(real_data):
    originals = real_data("originals") / "originals/svhn"
    official = {}
    with (originals / "train_digitStruct.csv").open() as file:
        for row in csv.DictReader(file, delimiter=";"):
            box = [float(row[side]) for side in ("left", "top", "width", "height")]
            official.setdefault(row["name"], []).append([int(row["label"]) % 10, *box])
    entries = list(svhn.read_entries(originals / "train", range(svhn.count_entries(originals / "train"))))
    assert {1, 2} <= {len(digits) for _, digits, _ in entries}
    for name, digits, boxes in entries:
        assert np.column_stack([digits, boxes]).tolist() == official[name]
    for part in ("train", "test", "extra"):
        assert [pixels.shape for pixels, _, _ in svhn.read_numbers(originals / part, range(3), 32)] == [
            (32, 32, 3)
        ] * 3


def test_the_svhn_crop_grows_by_thirty_per_cent_and_stops_at_the_edge():
    _, boxes = svhn.crop_number(
        Image.new("RGB", (200, 200)), np.array([[50.0, 50, 50, 20], [100, 50, 50, 20]]), 65
    )
    np.testing.assert_allclose(boxes, [[7.5, 7.5, 25, 50], [32.5, 7.5, 25, 50]])
    _, boxes = svhn.crop_number(Image.new("RGB", (20, 20)), np.array([[-3.0, 0, 30, 20]]), 64)
    np.testing.assert_allclose(boxes, [[0, 0, 64, 64]])


def test_svhn_extra_adds_to_training_alone(real_data, tmp_path, monkeypatch):
    shutil.copytree(real_data("originals") / "originals/svhn", tmp_path / "svhn")
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path))
    monkeypatch.setattr(svhn, "count_entries", lambda folder: 3)  # the samples hold three images each
    assert [len(make_task("svhn", extra=extra).load("train").labels) for extra in (False, True)] == [3, 6]
    assert len(make_task("svhn", extra=True).load("test").labels) == 3


def test_no_physical_sign_is_in_both_training_and_validation(real_data):
    root = real_data("gtsrb") / "gtsrb"
    train, val = (
        {(label, file.name[:5]) for file, label in gtsrb.list_signs(root, split)}
        for split in ("train", "val")
    )
    assert not train & val and len(val) == pytest.approx(len(train) / 9, abs=2)
    assert len(gtsrb.list_signs(root, "test")) == 12_630


def test_original_gtsrb_files_are_read(real_data):
    folder = real_data("originals") / "originals/gtsrb/00021"
    signs = [
        (file, label) for file, label in gtsrb.read_table(folder / "GT-00021.csv", folder) if file.exists()
    ]
    assert [(gtsrb.read_sign(file).shape, label) for file, label in signs] == [((15, 15, 3), 21)] * 3
