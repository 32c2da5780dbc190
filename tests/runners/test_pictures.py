from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.agents import Agent, Trace
from glimpsegym.attention import Photos
from glimpsegym.envs import Scenes, TaskSpec
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners.scoring import pictures
from glimpsegym.runners.scoring.mistakes import Mistake, sheet_of_mistakes
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.store.replay import Replay, load_replay, mistakes, replay_of, sample, save_replay


class Constant(Agent):
    def forward(self, images, boxes=None):
        count = len(images)
        return Trace(torch.zeros(count, 1, dtype=torch.long), torch.ones(count, 1), torch.ones(count))


def frozen(noise_task, labels):
    task = noise_task(TaskSpec(8, 8, 1, tuple("abc"), (4, 4)))
    task.items = Scenes(torch.zeros(len(labels), 1, 8, 8, dtype=torch.uint8), torch.tensor(labels)[:, None])
    return FrozenScenes(task, "test")


def test_the_first_scenes_kept_take_every_class_in_turn(noise_task):
    kept = sample(frozen(noise_task, [0] * 900 + [1] * 96 + [2] * 4))
    assert Counter(kept.labels[:12, 0].tolist()) == {0: 4, 1: 4, 2: 4} and len(kept.labels) == 128


def test_mistakes_are_wrong_answers_of_every_class_or_none(noise_task, tmp_path):
    scenes = frozen(noise_task, [0] * 50 + [1] * 200 + [2] * 2)
    agent = Constant(scenes.task.spec, None)
    assert sorted(mistakes(agent, scenes, 4).scenes.labels[:, 0].tolist()) == [1, 1, 2, 2]
    save_replay(RunFolder(tmp_path), mistakes(agent, frozen(noise_task, [0] * 5), 4), "none")
    assert load_replay(RunFolder(tmp_path), agent.spec, "none").size == 0


def test_batches_that_end_early_join_into_one_replay():
    class Stopping(Constant):
        def forward(self, images, boxes=None):
            trace, turns = super().forward(images), int(images[0, 0, 0, 0])
            trace.windows, trace.used = torch.ones(1, turns, 4), torch.tensor([turns])
            trace.glimpses = [torch.ones(1, 1, 2, 2)] * turns
            return trace

    images = torch.tensor([1, 3], dtype=torch.uint8)[:, None, None, None].expand(2, 1, 2000, 2000)
    agent = Stopping(TaskSpec(2000, 2000, 1, ("a",), (4, 4)), None)
    trace = replay_of(agent, Scenes(images, torch.zeros(2, 1, dtype=torch.long))).trace
    assert trace.windows.shape == (2, 3, 4) and [len(seen) for seen in trace.glimpses] == [2, 2, 2]


def test_a_belief_has_the_probability_of_all_that_is_read():
    spec = TaskSpec(20, 10, 1, tuple("ab"), (4, 4), max_length=2)
    trace = Trace(
        torch.tensor([[0, 1, 2]]),
        torch.tensor([[0.5, 0.8, 0.9]]),
        torch.ones(1),
        used=torch.tensor([6]),
        guesses=torch.tensor([[[0, 2, 2], [0, 2, 2], [0, 1, 2], [0, 1, 2], [0, 1, 2], [0, 1, 2]]]),
        certainties=torch.tensor([[0.3, 0.5, 0.6, 0.8, 0.7, 0.9]]),  # two glimpses for each of a, b and END
    )
    texts, sure = zip(
        *(pictures.belief(Replay(spec, None, trace), 0, step) for step in range(6)), strict=True
    )
    assert texts == ("a", "a", "ab", "ab", "ab", "ab")
    assert sure == pytest.approx([0.3, 0.5, 0.5 * 0.6, 0.5 * 0.8, 0.4 * 0.7, 0.4 * 0.9])


@pytest.mark.parametrize("direction", ["ltr", "rtl", "ttb"])
def test_heat_lies_on_the_pixel_that_a_strided_reader_saw(direction):
    class Strided(Constant):
        def forward(self, images, boxes=None):
            trace = super().forward(images)
            trace.maps = images[:, :, ::8, ::8].float()
            return trace

    spec = TaskSpec(64, 48, 1, ("a",), (8, 8), direction=direction)
    image = torch.zeros(1, 1, 48, 64, dtype=torch.uint8)
    x, y = 23 if direction == "rtl" else 24, 16
    image[..., y, x] = 255
    maps = Strided(spec.turned(), None).see(image).maps
    rows, columns = (mask := np.array(pictures.heat(maps[0, 0], (64, 48), direction))).nonzero()
    assert [columns.mean(), rows.mean()] == pytest.approx([x, y], abs=0.6) and mask.max() < 128


@pytest.fixture
def photo():
    """A grey photo with three looks, of which two touch."""
    spec = TaskSpec(2048, 1024, 3, ("a",), (64, 64), native=True)
    images = Photos.of(torch.full((1, 3, 1024, 2048), 90, dtype=torch.uint8))
    windows = torch.tensor([[[0.0, 0, 2048, 1024], [400, 400, 64, 64], [400, 480, 64, 64], [0, 0, 64, 64]]])
    seen = [torch.full((1, 3, 16, 16), shade / 255) for shade in (90, 11, 22, 33)]
    one = torch.zeros(1, 1, dtype=torch.long)
    trace = Trace(one, one + 1.0, torch.ones(1), windows=windows, used=torch.tensor([4]), glimpses=seen)
    return Replay(spec, Scenes(images, one), trace)


def test_a_short_line_is_drawn_larger_without_its_padding_and_a_full_one_whole():
    spec = TaskSpec(400, 32, 1, tuple("ab"), (16, 20), 20)
    images, labels = (
        torch.full((2, 1, 32, 400), 200, dtype=torch.uint8),
        torch.full((2, spec.slots), spec.end),
    )
    images[0, :, 8:24, 4:100], images[1, :, 8:24, 4:390] = 0, 0
    windows, ones = torch.tensor([[0.0, 0, 400, 32], [4, 4, 20, 24]]).expand(2, -1, -1), torch.ones(2)
    trace = Trace(labels, labels * 0.0, ones, windows=windows, used=2 * ones.long())
    short, full = (pictures.scene_picture(Replay(spec, Scenes(images, labels), trace), row) for row in (0, 1))
    assert short.size == (320, 64) and full.size == (400, 32)
    assert short.getpixel((195, 44)) == (0, 0, 0) and short.getpixel((205, 44)) == (200, 200, 200)


def test_a_replay_keeps_photos_shrunken_and_draws_them_alike(photo, tmp_path):
    save_replay(RunFolder(tmp_path), photo)
    kept = load_replay(RunFolder(tmp_path), photo.spec)
    assert kept.scenes.images.shape == (1, 3, 256, 512)
    assert pictures.contact_sheet(kept) == pictures.contact_sheet(photo)


def test_a_photos_windows_are_left_clear_and_enlarged_beside_it(photo, tmp_path):
    drawn = np.array(pictures.scene_picture(photo, 0))
    for left, top, width, height in (photo.trace.windows[0, 1:] / 4).long().tolist():
        assert (drawn[top : top + height, left : left + width] == 90).all()
        assert (drawn[top + height, left : left + width] != 90).any(1).all()  # the outline
    assert [(drawn[:, 512:] == shade).all(2).sum() >= 80 * 80 for shade in (11, 22, 33, 90)] == [1, 1, 1, 0]
    pictures.save_animation({"a": photo}, [0], tmp_path / "a.gif")
    assert Image.open(tmp_path / "a.gif").n_frames == 4


@pytest.mark.parametrize(
    ("deciding", "used", "cause"),
    [
        (2, 3, "looked and misread"),
        (1, 3, "looked, but answered from elsewhere"),
        (1, 2, "never looked there"),
    ],
)
def test_a_mistake_says_whether_the_agent_looked_at_the_object(photo, deciding, used, cause, tmp_path):
    photo.trace.boxes, photo.trace.used = photo.trace.windows[:, deciding, None], torch.tensor([used])
    scenes = Scenes(
        photo.scenes.images, photo.scenes.labels + 1, torch.tensor([[[410.0, 490, 40, 40], [0] * 4]])
    )
    spec = replace(photo.spec, alphabet=("a", "b"))
    save_replay(RunFolder(tmp_path), photo._replace(spec=spec, scenes=scenes, names=("road/7.jpg",)))
    (mistake,) = sheet_of_mistakes([load_replay(RunFolder(tmp_path), spec)]).info["mistakes"]
    window = photo.trace.windows[0, deciding].tolist()
    assert mistake == Mistake("road/7.jpg", "b", "a", 1.0, [[410, 490, 40, 40]], window, cause)


def test_long_names_that_differ_at_their_end_keep_different_titles():
    name = "scout:glimpses=4:tolerance=0.001:train.weight_decay=0.1"
    lines = pictures.title_lines(name, 16)
    assert "".join(lines) == name and max(map(len, lines)) <= 16 and lines[0] == "scout:glimpses=4"
