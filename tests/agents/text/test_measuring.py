"""What is measured of a text, with or without boxes, and how its lines are dealt and augmented."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

from glimpsegym.attention.lines import line_ends
from glimpsegym.envs import Draws, from_tensors
from glimpsegym.envs.line_augment import augment_lines
from glimpsegym.envs.own import measuring
from glimpsegym.envs.stream import SceneStream
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import train


def test_start_pitch_and_size_are_measured_from_labels_and_shown(margins):
    spec = margins.spec
    assert spec.pitch == pytest.approx(13, abs=1.5) and spec.start == pytest.approx((40, 12), abs=3)
    assert spec.symbol == pytest.approx((11, 12), abs=4) and (spec.direction, spec.rows) == ("ltr", 1)
    assert any("pitch of 13" in line for line in margins.describe())


@pytest.mark.slow
def test_short_lines_among_long_ones_start_where_they_do():
    random = np.random.default_rng(0)
    labels = ["".join(random.choice(list("ACEHKT2347"), 3 if row % 4 else 40)) for row in range(200)]
    images = [
        Image.fromarray(random.integers(225, 256, (24, 6 + 11 * len(text)), np.uint8)) for text in labels
    ]
    for image, text in zip(images, labels, strict=True):
        ImageDraw.Draw(image).text((3, 12), text, 0, ImageFont.load_default(16), anchor="lm")
    spec = from_tensors(images, labels).spec
    assert (spec.width, spec.height) == (446, 24) and spec.start[0] == pytest.approx(8, abs=3)


def test_it_is_measured_once_and_no_pilot_runs_if_the_symbol_is_given(margins, monkeypatch, drawn):
    monkeypatch.setattr(measuring, "survey", None)
    assert drawn("margins").spec == margins.spec
    spec = drawn("margins", symbol="9x20").spec
    assert spec.symbol == (9, 20) and spec.pitch == pytest.approx(13, abs=2)
    assert spec.start == pytest.approx((40, 12), abs=3)
    assert drawn("two rows", symbol="10x14").spec.rows == 2


def test_lines_that_are_cut_out_are_measured_by_their_ink_and_augmented_as_they_vary(words, margins):
    spec = words[False].spec
    assert spec.pitch == pytest.approx(13, abs=1.5) and spec.symbol[1] == pytest.approx(12, abs=2)
    assert spec.variety[0] > 2 * margins.spec.variety[0] and spec.variety[1] > margins.spec.variety[1] == 0


def test_augmented_boxes_stay_on_their_symbols_and_a_scene_is_the_same_in_any_batch(words):
    task, rows = words[True], torch.arange(64)
    items = task.load("train")
    images, _, boxes = scenes = task.compose(items, rows, Draws(rows), True)
    alone = task.compose(items, rows[5:6], Draws(rows[5:6]), True)
    assert (alone.images.int() - images[5:6].int()).abs().max() <= 1
    assert not torch.allclose(boxes, items.take(rows).boxes, atol=1)
    ink = (images.float() - images[:, :, :1, -1:].float()).abs()[:, 0] > 70
    x, y = torch.arange(images.shape[3]) + 0.5, torch.arange(images.shape[2])[:, None] + 0.5
    left, top, width, height = boxes[..., None, None].unbind(2)
    covered = (
        ((x - left - width / 2).abs() < width / 2 + 2) & ((y - top - height / 2).abs() < height / 2 + 2)
    ).any(1)
    assert (ink & covered).sum() > 0.98 * ink.sum() and torch.equal(scenes.labels, items.take(rows).labels)


def test_batches_hold_lines_of_like_length_and_a_pass_holds_the_same_scenes_at_any_batch_size(words):
    def taken(size):
        stream = SceneStream(words[False], 0)
        return [stream.next(size) for _ in range(128 // size)]

    small, large = taken(8), taken(16)
    ends = torch.stack([line_ends(batch.images) for batch in large]).float()
    assert ends.std(1).mean() < ends.std() / 2
    labels = [sorted(torch.cat([batch.labels for batch in batches]).tolist()) for batches in (small, large)]
    assert labels[0] == labels[1]


def test_the_lines_of_a_large_set_are_warped_less(words):
    spec, scenes = (
        replace(words[True].spec, variety=(1.0, 0.0)),
        FrozenScenes(words[True], "val").take(slice(32)),
    )
    changed = (augment_lines(scenes, Draws(torch.arange(32)), spec, lines) for lines in (500, 50_000))
    few, many = ((one.boxes - scenes.boxes)[..., 2:].abs().mean() for one in changed)
    assert 0 < many < few / 10


def test_task_case_ignore_makes_one_symbol_of_a_letters_two_cases_in_new_data_too(tmp_path):
    random = np.random.default_rng(0)
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        for number in range(30):
            image = Image.fromarray(random.integers(256, size=(16, 48), dtype=np.uint8))
            image.save(tmp_path / folder / f"{''.join(random.choice(list('aAbBß'), 4))}_{number}.png")
    settings = {"task.case": "ignore", "task.labels": "text"}
    run = train("ctc", tmp_path / "old", steps=1, out=tmp_path / "run", settings=settings)
    assert run.agent.spec.alphabet == ("A", "B", "ß") and run.evaluate(tmp_path / "new")["scenes"] == 30


@pytest.mark.parametrize(
    ("layout", "direction", "pitch", "rows", "start"),
    [
        ("leftwards", "rtl", 13, 1, (54, 12)),
        ("downwards", "ttb", 16, 1, (12, 10)),
        ("two rows", "ltr", 14, 2, (11, 11)),
    ],
)
def test_boxes_give_direction_pitch_start_and_rows(layout, direction, pitch, rows, start, drawn):
    spec = drawn(layout, count=30, boxes=True).spec
    assert (spec.direction, spec.pitch, spec.rows, spec.start) == (direction, pitch, rows, start)


def test_without_boxes_the_script_gives_the_direction_unless_the_user_does(drawn):
    hebrew = "\u05d0\u05d1\u05d2\u05d3\u05d4"
    assert drawn("leftwards", hebrew, 30).spec.direction == "rtl"
    assert drawn("leftwards", hebrew, 30, direction="ltr").spec.direction == "ltr"
