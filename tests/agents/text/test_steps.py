"""What one step of an agent does with a line of text: its cost, its losses and its moves."""

import itertools
from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from glimpsegym.agents.parts import Pointer
from glimpsegym.agents.registry import AGENTS
from glimpsegym.agents.rules.bag import bag_loss
from glimpsegym.envs import Scenes, TaskSpec, make_task
from glimpsegym.envs.stream import SceneStream
from glimpsegym.envs.task import FrozenScenes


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


@pytest.mark.parametrize("name", ["ram", "cram"])
def test_a_window_holds_one_symbol_however_much_the_lines_vary(name):
    for shape in (0.0, 1.0):
        spec = TaskSpec(160, 40, 1, tuple("ab"), (20, 20), max_length=5, pitch=20, variety=(shape, 0.0))
        assert built(name, spec).settings.window == pytest.approx((26, 26))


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
