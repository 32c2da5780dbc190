import pytest
import torch

from glimpsegym.agents import Trace
from glimpsegym.agents.crop import Crop
from glimpsegym.envs import Scenes, TaskSpec
from glimpsegym.envs.task import FrozenScenes, batch_size
from glimpsegym.runners.scoring.cost import flops
from glimpsegym.runners.scoring.metrics import Scoreboard

SPEC = TaskSpec(40, 10, 1, tuple("0123456789"), (8, 8), max_length=4, boxes=True)


def symbols(*texts):
    return torch.tensor([[*map(int, text), *[10] * (5 - len(text))] for text in texts])


def board(labels, answers, boxes=None, found=None):
    scores = Scoreboard(SPEC)
    images = torch.zeros(len(labels), 1, 10, 40, dtype=torch.uint8)
    scores.add(
        Scenes(images, labels, boxes),
        Trace(answers, torch.ones(answers.shape), torch.full((len(labels),), 7), found),
    )
    return scores


def test_accuracies_match_cases_worked_by_hand():
    scores = board(symbols("345", "12", "12", "12", "7"), symbols("349", "12", "1234", "1", ""))
    metrics = scores.metrics()
    assert metrics["sequence_accuracy"] == pytest.approx(1 / 5)
    assert metrics["character_accuracy"] == pytest.approx((2 / 3 + 1 + 2 / 4 + 1 / 2 + 0) / 5)
    assert (metrics["iou"], metrics["values_read"], metrics["scenes"]) == (None, 7, 5)
    assert scores.details()["confusions"] == [("5", "9", 1)]


def test_whatever_follows_end_changes_no_metric():
    answers = symbols("12")
    answers[0, 3:] = 5
    assert board(symbols("12"), answers).metrics()["sequence_accuracy"] == 1


def test_a_missed_symbol_has_no_overlap():
    boxes = torch.tensor([0.0, 0, 8, 8]).repeat(1, 5, 1)
    found = boxes * torch.tensor([1, 1, 0.75, 1])
    metrics = board(symbols("12"), symbols("1"), boxes, found).metrics()
    assert (metrics["iou"], metrics["on_target"]) == (0.375, 0.5)


def test_flops_are_the_products_and_the_sensor(marks):
    agent = Crop.build(marks.spec, Crop.Settings(patch=5, reader=(), dense=(10,)))
    products = 2 * (25 * 10 + 2 * 10 + 10 * 4)
    assert flops(agent, FrozenScenes(marks, "test").take(slice(1))) == products + 2 * 40 * 32 + 12 * 25


def test_evaluation_batches_shrink_as_images_grow():
    assert [batch_size(TaskSpec(side, side, 3, ("a",), (1, 1))) for side in (28, 400, 2048)] == [128, 8, 1]
