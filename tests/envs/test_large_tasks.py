from collections import Counter

import pytest
import torch

from glimpsegym.attention import iou, pixels
from glimpsegym.envs import make_task
from glimpsegym.envs.stream import SceneStream
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.envs.tasks import gtsdb, mnist


def test_road_signs_keep_the_official_split_and_validate_on_runs_of_neighbours(real_data):
    photos = gtsdb.list_photos(real_data("road-signs") / "gtsdb/FullIJCNN2013")
    assert Counter(photo.split for photo in photos) == {"train": 476, "val": 74, "test": 285}
    runs = {(int(photo.file.stem) // 10, photo.split) for photo in photos}
    assert len(runs) == len(dict(runs))
    assert all(bool(photo.boxes) == (photo.kind < 3) for photo in photos)


def test_the_road_signs_spec_is_that_of_the_boxes(real_data):
    photos = gtsdb.list_photos(real_data("road-signs") / "gtsdb/FullIJCNN2013")
    spec = make_task("road-signs").spec
    sizes = torch.tensor([box[2:] for photo in photos if photo.split == "train" for box in photo.boxes])
    assert sizes.median(0).values.tolist() == pytest.approx(spec.symbol, abs=1)
    assert max(len(photo.boxes) for photo in photos) == spec.objects


def test_road_signs_change_in_training_alone(small_task):
    task = small_task("road-signs")
    stored = task.load("train").boxes[:, 0, 2]
    assert torch.equal(FrozenScenes(task, "train").take(slice(None)).boxes[:, 0, 2], stored)
    widths = SceneStream(task, 0).next(16).boxes[:, 0, 2]
    assert not torch.isin(widths[widths > 0], stored).any()


def test_three_of_five_separate_digits_show_the_label(real_data):
    real_data("mnist")
    images, labels, boxes = make_task("megapixel-mnist").load("test")
    digits, layouts = mnist.load_digits("test"), torch.from_numpy(images.store.layouts)
    assert layouts.shape == (1000, 55, 3)
    assert ((digits.labels[layouts[:, :5, 0], 0] == labels) == (torch.arange(5) < 3)).all()
    squares = torch.nn.functional.pad(layouts[:, :5, 1:], (0, 2), value=28).float()
    assert torch.equal(iou(squares[:, :, None], squares[:, None]), torch.eye(5).expand(1000, 5, 5))
    left, top, _, _ = boxes[0, 0].long()
    assert torch.equal(
        pixels(images[:1])[0, :, top : top + 28, left : left + 28], digits.images[layouts[0, 0, 0]]
    )
