"""Text with labels and no boxes: what is measured of it, and that the agents then read it."""

import importlib
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz.distance import Levenshtein
from torch.utils.flop_counter import FlopCounterMode

from glimpsegym.agents.parts import Pointer
from glimpsegym.agents.registry import AGENTS
from glimpsegym.agents.rules.bag import bag_loss
from glimpsegym.attention.lines import line_ends
from glimpsegym.envs import Draws, Scenes, TaskSpec, from_tensors, make_task
from glimpsegym.envs.line_augment import augment_lines
from glimpsegym.envs.own import measuring
from glimpsegym.envs.stream import SceneStream
from glimpsegym.envs.task import FrozenScenes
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


def test_it_is_measured_once_and_no_pilot_runs_if_the_symbol_is_given(margins, monkeypatch):
    monkeypatch.setattr(measuring, "survey", None)
    assert drawn((120, 36), in_margins).spec == margins.spec
    spec = drawn((120, 36), in_margins, symbol="9x20").spec
    assert spec.symbol == (9, 20) and spec.pitch == pytest.approx(13, abs=2)
    assert spec.start == pytest.approx((40, 12), abs=3)
    assert drawn((36, 44), in_two_rows, symbol="10x14").spec.rows == 2


@pytest.fixture(scope="module")
def words():
    """Lines of 2 to 7 glyphs, cut out round them, light and dark, at several pitches, some after a gap."""
    random, images, labels, boxes = np.random.default_rng(0), [], [], []
    for number in range(500):
        text, pitch = "".join(random.choice(list(GLYPHS), random.integers(2, 8))), random.uniform(11, 17)
        places = [8 + pitch * place + 25 * (place > 1 and number % 4 == 0) for place in range(len(text))]
        image = Image.fromarray(random.integers(220, 256, (22, int(places[-1]) + 8), np.uint8))
        for x, glyph in zip(places, text, strict=True):
            ImageDraw.Draw(image).text((x, 11), glyph, 0, FONT, anchor="mm")
        images.append(255 - np.asarray(image) if number % 3 == 0 else np.asarray(image))
        labels.append(text)
        boxes.append([(x - 5, 5, 10, 12) for x in places])
    return {
        boxed: from_tensors(images, labels, boxes=boxes if boxed else None, settings={"labels": "text"})
        for boxed in (False, True)
    }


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


def built(name, spec, **settings):
    cls = AGENTS.find(name)
    return cls.build(spec, cls.configure(spec, "small", settings)[0])


@pytest.mark.parametrize("name", ["ctc", "soft", "ram", "cram"])
def test_a_step_costs_what_its_own_lines_need(name, words):
    spec, scenes = words[False].spec, SceneStream(words[False], 0).next(8)
    longer = replace(spec, width=3 * spec.width, max_length=3 * spec.max_length)
    padded = Scenes(
        torch.cat([scenes.images, scenes.images[..., -1:].expand(-1, -1, -1, 2 * spec.width)], 3),
        torch.nn.functional.pad(scenes.labels, (0, 2 * spec.max_length), value=spec.end),
    )
    costs = []
    for one, given in ((spec, scenes), (longer, padded)):
        agent = built(name, one)
        with FlopCounterMode(display=False) as counter:
            agent.update(given, torch.optim.SGD(agent.parameters(), 0))
        costs.append(counter.get_total_flops())
    assert costs[1] < (1.25 if name in ("ctc", "soft") else 1.8) * costs[0]  # a glance spans the whole scene


@pytest.mark.parametrize("name", ["ctc", "soft"])
def test_a_line_is_read_the_same_beside_longer_ones_and_untrimmed(name, words, monkeypatch):
    agent, scenes = built(name, words[False].spec), FrozenScenes(words[False], "val").take(slice(12))
    together = agent.trace(scenes)
    alone = torch.cat([agent.trace(scenes.take(slice(row, row + 1))).confidences for row in range(12)])
    monkeypatch.setattr("glimpsegym.agents.parts.lines.may_trim", lambda _: False)
    for confidences in (alone, agent.trace(scenes).confidences):
        torch.testing.assert_close(confidences, together.confidences, atol=1e-4, rtol=0)
    assert together.values_read.min() < together.values_read.max()


@pytest.mark.parametrize(
    ("agent", "steps"), [("ctc", 120), ("scout", 350), pytest.param("soft", 250, marks=pytest.mark.slow)]
)
def test_it_reads_varied_words_from_labels_alone_and_longer_ones_too(agent, steps, words, tmp_path):
    settings = {"train.validations": 1, "train.batch_size": 12}
    run = train(agent, words[False], steps=steps, out=tmp_path, settings=settings)
    assert run.metrics["sequence_accuracy"] > 0.8 and run.agent.supervision == "labels"
    random, edits = np.random.default_rng(0), 0
    for _ in range(20):  # of twelve symbols and a wide gap, where training had seven at most
        image = Image.fromarray(random.integers(220, 256, (22, 200), np.uint8))
        for number, glyph in enumerate(text := "".join(random.choice(list(GLYPHS), 12))):
            ImageDraw.Draw(image).text((8 + 14 * number + 30 * (number > 5), 11), glyph, 0, FONT, anchor="mm")
        edits += Levenshtein.distance(run.predict(image)[0].label, text)
    assert agent == "soft" or edits < 0.05 * 20 * 12


def test_scout_practises_the_margin_after_a_text_that_fills_its_image():
    spec = make_task("captcha").spec
    images = torch.full((2, 3, spec.height, spec.width), 255, dtype=torch.uint8)
    images[:, :, 30:32] = 0  # a line through the background
    labels, boxes = torch.full((2, spec.slots), spec.end), torch.zeros(2, spec.slots, 4)
    labels[:, 0], boxes[:, 0] = 0, torch.tensor([165.0, 15, 30, 35])
    agent, seen = built("scout", spec), []
    agent.reader.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    agent.imitate(Scenes(images, labels, boxes))
    after = seen[0].unflatten(0, (2, -1))[1, -3]  # its right half lies past the image's edge
    assert after[..., -1].std() > 0.05
    torch.testing.assert_close(after[..., -1], after[..., 0], atol=1e-3, rtol=0)


def test_the_bag_pays_for_reading_the_labels_symbols_in_any_order_and_not_for_a_common_letter():
    labels = torch.tensor([[0, 1, 5, 5], [0, 2, 5, 5], [0, 3, 5, 5], [0, 4, 5, 5], [5, 5, 5, 5]])

    def loss(read):
        return float(bag_loss(20.0 * torch.nn.functional.one_hot(read, 6), labels, labels < 5))

    assert loss(labels[:, [1, 0, 2, 3]]) == pytest.approx(-0.693, abs=0.01)  # gains of 4 and 1
    assert loss(labels) == pytest.approx(0, abs=1e-4)
    assert loss(torch.zeros_like(labels)) > -0.01
    assert loss(labels.roll(1, 0)) > 0


def test_the_bag_adds_to_the_readers_loss_only_for_its_share_of_training(words):
    task, losses = words[False], {}
    scenes = FrozenScenes(task, "val").take(slice(16))
    for bag, progress in itertools.product((0, 0.5), (0.2, 0.5)):
        torch.manual_seed(0)
        agent = built("cram", task.spec, bag=bag).eval()
        agent.progress.fill_(progress)
        losses[bag, progress] = agent.loss(scenes)["reading"].item()
    assert losses[0.5, 0.2] != losses[0, 0.2] and losses[0.5, 0.5] == losses[0, 0.5]


@pytest.mark.parametrize("name", ["ram", "cram"])
def test_a_pointer_moves_on_from_each_symbol_however_much_it_wants_to_stay(name, words):
    agent, scenes = built(name, words[False].spec), FrozenScenes(words[False], "val").take(slice(4))
    (pointer,) = (part for part in agent.modules() if isinstance(part, Pointer))
    pointer.steps.bias.data[0] = 30
    centres = torch.stack([move.centre[:, 0] for move in agent.eval().rollout(scenes).moves[:4]], 1)
    assert (centres.diff(dim=1) * agent.spec.width / 2 > agent.spec.spacing / 3).all()


def test_rounding_rules_no_cell_in_or_out_where_it_lies_just_on_the_least_step_or_the_edge():
    spec = TaskSpec(64, 64, 1, tuple("ab"), (20, 40), max_length=3, pitch=20)
    pointer, last = Pointer(spec, 4, steps=16), torch.zeros(2, 2)
    cells = pointer.cells(torch.zeros(2, 1, 1, 2), last, torch.ones(2, 2))
    limits = torch.tensor([0.4 * 20 / 32, 1.0]) + torch.tensor([[-1e-6], [1e-6]])
    below, above = pointer.logits(cells._replace(x=limits), torch.zeros(2, 4), last)
    torch.testing.assert_close(below, above, atol=1e-2, rtol=0)


def test_the_lines_of_a_large_set_are_warped_less(words):
    spec, scenes = (
        replace(words[True].spec, variety=(1.0, 0.0)),
        FrozenScenes(words[True], "val").take(slice(32)),
    )
    changed = (augment_lines(scenes, Draws(torch.arange(32)), spec, lines) for lines in (500, 50_000))
    few, many = ((one.boxes - scenes.boxes)[..., 2:].abs().mean() for one in changed)
    assert 0 < many < few / 10


def test_the_bag_is_for_lines_that_differ_in_pitch_or_in_start():
    even = TaskSpec(160, 32, 1, tuple("ab"), (16, 24), max_length=5, pitch=16, start=(10, 16))
    specs = even, replace(even, drift=(20.0, 0.0)), replace(even, variety=(1.0, 0.0))
    assert [built("ram", spec).settings.bag > 0 for spec in specs] == [False, True, True]


def test_a_teacher_keeps_each_window_on_its_own_symbol_and_puts_end_after_the_last(words):
    task = words[True]
    agent, scenes = built("ram", task.spec, rule="boxes"), FrozenScenes(task, "val").take(slice(32))
    agent.progress.fill_(1)
    seen, rollout = [], agent.rollout
    agent.rollout = lambda *given: seen.append(rollout(*given)) or seen[0]
    agent.learner.play(scenes)
    across = (
        (torch.stack([one.centre[:, 0] for one in seen[0].observations[1:]], 1) + 1) * task.spec.width / 2
    )
    middles, spoken = scenes.boxes[..., 0] + 5, task.spec.spoken(scenes.labels)
    assert (across - middles)[spoken].abs().max() < 4
    ends = spoken.sum(1, keepdim=True)
    assert (across.gather(1, ends) - middles.gather(1, ends - 1)).min() > 5


@pytest.mark.parametrize(("rule", "reaches"), [("boxes", True), ("reinforce", False)])
@pytest.mark.parametrize("name", ["ram", "cram", "dram"])
def test_a_teachers_gradient_trains_the_reader_and_a_rewards_does_not(name, rule, reaches, words):
    agent, scenes = built(name, words[True].spec, rule=rule), SceneStream(words[True], 0).next(4)
    for weights in agent.parameters():  # a pointer starts with no say for the state
        weights.data += 0.01 * torch.randn_like(weights)
    agent.loss(scenes)["policy"].backward()
    gradient = agent.glimpse_network.what.linear.weight.grad
    assert (gradient is not None and bool(gradient.any())) == reaches


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ram", "cram"])
def test_a_survey_teaches_the_papers_agents_varied_words(agent, words, tmp_path):
    settings = {"train.validations": 1, "agent.rule": "survey"}
    assert train(agent, words[False], steps=450, out=tmp_path, settings=settings).metrics["cer"] < 0.15


@pytest.mark.slow
def test_the_walk_reads_nothing_in_a_noisy_margin_wider_than_any_it_trained_on(tmp_path):
    run = train("scout", "captcha", steps=400, out=tmp_path, settings={"task.scenes": 1000})
    narrow = run.metrics["cer"]
    wide = run.evaluate(settings={"task.max_length": 12, "task.min_length": 6, "task.scenes": 200})["cer"]
    assert wide < narrow + 0.05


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


@pytest.mark.parametrize(
    ("agent", "steps"),
    [
        ("ctc", 100),
        pytest.param("cnn", 200, marks=pytest.mark.slow),
        pytest.param("ram", 250, marks=pytest.mark.slow),
    ],
)
def test_it_reads_text_between_wide_margins(agent, steps, margins, tmp_path):
    run = train(agent, margins, steps=steps, out=tmp_path, settings={"train.validations": 1})
    assert run.metrics["sequence_accuracy"] > 0.7  # chance is under 0.01


def test_soft_reads_it_too_and_says_where_it_read_each_symbol(margins, tmp_path):
    run = train(
        "soft", margins, steps=100, out=tmp_path, settings={"train.validations": 1, "train.batch_size": 12}
    )
    assert run.metrics["sequence_accuracy"] > 0.7
    (prediction,) = run.predict(margins.load("test").take(torch.arange(1)).images)
    middles = [(x + w / 2, y + h / 2) for x, y, w, h in prediction.boxes[:3]]
    np.testing.assert_allclose(middles, list(map(in_margins, range(3))), atol=5)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["soft", "cnn", "ctc", "ram", "cram", "scout"])
def test_it_reads_two_rows(agent, tmp_path):
    task, steps = drawn((36, 44), in_two_rows), 600 if agent == "scout" else 400  # its teacher takes a share
    assert task.spec.rows == 2
    assert train(agent, task, steps=steps, out=tmp_path).metrics["sequence_accuracy"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent", "steps", "least"),
    [
        ("light", "soft", 400, 0.9),
        ("light", "ram", 500, 0.6),
        ("anywhere", "soft", 400, 0.9),
        ("anywhere", "ram", 500, 0.6),
    ],
)
def test_the_defaults_read_generated_lines(name, agent, steps, least, root, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    task = make_task(importlib.import_module("lines").write_lines(tmp_path / name, name))
    assert train(agent, task, steps=steps, out=tmp_path / agent).metrics["sequence_accuracy"] >= least
