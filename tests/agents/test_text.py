"""Text with labels and no boxes: what is measured of it, and that the agents then read it."""

import importlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

from glimpsegym.envs import from_tensors, make_task
from glimpsegym.envs.own import measuring
from glimpsegym.runners import train

FONT, GLYPHS = ImageFont.load_default(16), "AHKO7"


def drawn(size, place, names=GLYPHS, count=400, boxes=False, **settings):
    """Three or four glyphs an image, number `n` centred at `place(n)`."""
    random, images, labels, all_boxes = np.random.default_rng(0), [], [], []
    for _ in range(count):
        image = Image.fromarray(random.integers(220, 256, size[::-1], np.uint8))
        picks = random.integers(5, size=random.integers(3, 5))
        for number, pick in enumerate(picks):
            ImageDraw.Draw(image).text(place(number), GLYPHS[pick], 0, FONT, anchor="mm")
        images.append(np.asarray(image))
        labels.append("".join(names[pick] for pick in picks))
        all_boxes.append([(place(n)[0] - 5, place(n)[1] - 6, 10, 12) for n in range(len(picks))])
    return from_tensors(
        images, labels, boxes=all_boxes if boxes else None, settings={"labels": "text"} | settings
    )


def in_margins(number):
    return 40 + 13 * number, 12


def leftwards(number):
    return 54 - 13 * number, 12


def downwards(number):
    return 12, 10 + 16 * number


def in_two_rows(number):
    return 11 + 14 * (number % 2), 11 + 20 * (number // 2)


@pytest.fixture(scope="module")
def margins():
    return drawn((120, 36), in_margins)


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
        ImageDraw.Draw(image).text((3, 12), text, 0, FONT, anchor="lm")
    spec = from_tensors(images, labels).spec
    assert (spec.width, spec.height) == (446, 24) and spec.start[0] == pytest.approx(8, abs=3)


def test_it_is_measured_once_and_task_symbol_overrides_the_size(margins, monkeypatch):
    monkeypatch.setattr(measuring, "survey", None)
    spec = drawn((120, 36), in_margins, symbol="9x20").spec
    assert (spec.symbol, spec.start) == ((9, 20), margins.spec.start)


def test_text_that_cannot_be_found_is_called_a_guess():
    random = np.random.default_rng(0)
    labels = ["".join(random.choice(list("abcd"), 4)) for _ in range(110)]
    task = from_tensors(random.integers(0, 256, (110, 12, 32), np.uint8), labels, settings={"labels": "text"})
    assert task.spec.start is None and any("guessed" in line for line in task.describe())


@pytest.mark.parametrize(
    ("size", "place", "direction", "pitch", "rows"),
    [
        ((64, 24), leftwards, "rtl", 13, 1),
        ((24, 70), downwards, "ttb", 16, 1),
        ((36, 44), in_two_rows, "ltr", 14, 2),
    ],
)
def test_boxes_give_direction_pitch_start_and_rows(size, place, direction, pitch, rows):
    spec = drawn(size, place, count=30, boxes=True).spec
    assert (spec.direction, spec.pitch, spec.rows, spec.start) == (direction, pitch, rows, place(0))


def test_without_boxes_the_script_gives_the_direction_unless_the_user_does():
    hebrew = "\u05d0\u05d1\u05d2\u05d3\u05d4"
    assert drawn((64, 24), leftwards, hebrew, 30).spec.direction == "rtl"
    assert drawn((64, 24), leftwards, hebrew, 30, direction="ltr").spec.direction == "ltr"


@pytest.mark.parametrize(("agent", "steps"), [("soft", 150), ("ctc", 200), ("cnn", 200), ("ram", 250)])
def test_it_reads_text_between_wide_margins(agent, steps, margins, tmp_path):
    run = train(agent, margins, steps=steps, out=tmp_path, settings={"train.validations": 1})
    assert run.metrics["sequence_accuracy"] > 0.7  # chance is under 0.01


def test_soft_says_where_it_read_each_symbol(margins, tmp_path):
    run = train("soft", margins, steps=100, out=tmp_path, settings={"train.validations": 1})
    (prediction,) = run.predict(margins.load("test").take(torch.arange(1)).images)
    middles = [(x + w / 2, y + h / 2) for x, y, w, h in prediction.boxes[:3]]
    np.testing.assert_allclose(middles, list(map(in_margins, range(3))), atol=5)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["soft", "cnn"])
def test_it_reads_two_rows(agent, tmp_path):
    task = drawn((36, 44), in_two_rows)
    assert (
        task.spec.rows == 2 and train(agent, task, steps=400, out=tmp_path).metrics["sequence_accuracy"] > 0.9
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["light", "anywhere"])
def test_the_defaults_read_generated_lines(name, root, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    task = make_task(importlib.import_module("lines").write_lines(tmp_path / name, name))
    for agent, steps, least in (("soft", 400, 0.9), ("ram", 500, 0.6)):
        assert train(agent, task, steps=steps, out=tmp_path / agent).metrics["sequence_accuracy"] >= least
