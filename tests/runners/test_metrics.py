from types import SimpleNamespace

import pytest
import torch

from glimpsegym.agents import Trace
from glimpsegym.agents.crop import Crop
from glimpsegym.envs import Scenes, TaskSpec
from glimpsegym.envs.task import FrozenScenes, batch_size
from glimpsegym.runners.scoring import cost
from glimpsegym.runners.scoring.cost import flops, parameters
from glimpsegym.runners.scoring.metrics import Scoreboard
from glimpsegym.runners.store.cells import csv_text
from glimpsegym.runners.store.records import Record
from glimpsegym.runners.store.verdicts import merit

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


def test_a_dropped_letter_is_one_error_and_confuses_nothing():
    scores = board(symbols("1234", "1234", "56"), symbols("234", "294", "567"))
    assert scores.metrics()["cer"] == pytest.approx((1 + 2 + 1) / 10)
    kept = record(scores)
    assert sum(count for *_, count in kept.confusions) <= 2 and kept.classes["4"] == (2, 2)
    assert kept.by_scene("cer").mean() == pytest.approx(0.6) == merit(kept.test)
    assert board(symbols("1234"), symbols("234")).details()["confusions"] == []


def test_whatever_follows_end_changes_no_metric():
    answers = symbols("12")
    answers[0, 3:] = 5
    assert board(symbols("12"), answers).metrics()["sequence_accuracy"] == 1


def test_a_missed_symbol_has_no_overlap():
    boxes = torch.tensor([0.0, 0, 8, 8]).repeat(1, 5, 1)
    found = boxes * torch.tensor([1, 1, 0.75, 1])
    metrics = board(symbols("12"), symbols("1"), boxes, found).metrics()
    assert (metrics["iou"], metrics["on_target"]) == (0.375, 0.5)


def classes(labels, answers, true=None, **where):
    scores, count = Scoreboard(TaskSpec(40, 10, 1, tuple("abc"), (4, 4), objects=2)), len(labels)
    images = torch.zeros(count, 1, 10, 40, dtype=torch.uint8)
    trace = Trace(torch.tensor(answers)[:, None], torch.full((count, 1), 0.5), torch.ones(count), **where)
    scores.add(Scenes(images, torch.tensor(labels)[:, None], true), trace)
    return scores


def record(scores, train_accuracy=None, **more):
    blank = {"steps": 1, "seconds": 1, "supervision": "", "rule": "", "history": []}
    metrics = scores.metrics()
    return Record(
        test=metrics, validation=metrics, train_accuracy=train_accuracy, **blank, **scores.details(), **more
    )


def test_one_answer_for_all_scores_the_majority_and_is_called_that():
    scores = classes([0] * 95 + [1] * 5, [0] * 100)
    metrics = scores.metrics()
    assert [metrics[f"{name}_accuracy"] for name in ("sequence", "majority", "balanced")] == [0.95, 0.95, 0.5]
    assert record(scores).classes == {"a": (95, 95), "b": (0, 5)} and scores.answers()[-1] == ("b", "a", 0.5)
    assert "is no better than always giving the commonest" in record(scores).cautions()[0]
    assert "could be chance" in record(classes([0, 1] * 10, [0, 1] * 6 + [1, 0] * 4)).cautions()[0]
    assert record(classes([0, 1] * 100, [0, 1] * 100)).cautions() == []


def test_auc_counts_the_pairs_in_order_and_a_tie_as_half():
    rare = torch.tensor([0.1, 0.2, 0.3, 0.3, 0.4])
    beliefs = torch.stack([1 - rare, rare, 0 * rare], 1)
    assert classes([0, 0, 0, 1, 1], [0] * 5, probabilities=beliefs).metrics()["auc"] == pytest.approx(5.5 / 6)
    assert classes([0] * 5, [0] * 5, probabilities=beliefs).metrics()["auc"] is None
    sure = torch.tensor([[1, 1e-12, 0], [1, 1e-9, 0]])
    assert classes([0, 1], [0, 0], probabilities=sure).metrics()["auc"] == 1


def test_finding_a_rare_class_beats_the_commonest_answer_despite_false_alarms():
    labels = [0] * 184 + [1] * 16
    finder, blind = classes(labels, [1] * 20 + [0] * 165 + [1] * 15), classes(labels, [0] * 200)
    assert finder.metrics()["sequence_accuracy"] < blind.metrics()["sequence_accuracy"]
    assert merit(finder.metrics()) > merit(blind.metrics())
    (caution,) = record(finder).cautions()
    assert "16 of 'b', so one is 6 points of recall" in caution and finder.cautions() == [caution]


def test_a_teacher_is_not_counted_among_the_parameters():
    agent = torch.nn.ModuleDict({"teacher": torch.nn.Sequential(shared := torch.nn.Linear(2, 3))})
    agent["teacher"].append(torch.nn.Linear(3, 50))
    agent["reader"] = shared
    assert parameters(agent) == 9


def test_text_is_held_against_the_best_constant_answer_by_characters():
    metrics = board(symbols("12", "13", "43", "53"), symbols("1", "1", "1", "1")).metrics()
    assert (metrics["majority_accuracy"], metrics["majority_characters"]) == (1 / 4, 5 / 8)  # "13"


def test_the_record_keeps_every_scene_and_every_confusion():
    labels = [f"{a}{b}" for a in range(4) for b in range(4, 9)]
    kept = record(board(symbols(*labels), symbols(*(label[0] * 2 for label in labels))))
    assert len(kept.confusions) == 20 and kept.by_scene() == pytest.approx([0.5] * 20, abs=0.01)


@pytest.mark.parametrize(
    ("trained", "balanced", "scenes", "memorised"),
    [
        (1.0, 1.0, 100, True),
        (0.7, 0.7, 100, False),  # it does not know its training images either
        (0.95, 0.5, 100, False),  # it gives their commonest answer
        (0.95, 0.95, 2, False),  # one validation scene was unlucky
    ],
)
def test_memorised_is_said_only_when_true(trained, balanced, scenes, memorised):
    half = record(classes([0, 1] * (scenes // 2), [0] * scenes), trained, train_balanced_accuracy=balanced)
    assert ("memorised" in " ".join(half.cautions())) == memorised


def test_a_class_label_may_have_no_box_one_or_several():
    left, right, none, whole = [0.0, 0, 4, 4], [30.0, 0, 4, 4], [0.0] * 4, [0.0, 0, 40, 10]
    boxes = torch.tensor([[none, none], [left, right], [left, none], [left, none]])
    windows = torch.tensor(
        [[whole, left, right], [whole, right, right], [whole, left, right], [whole, right, left]]
    )
    used = torch.tensor([3, 3, 3, 2])
    where = {"boxes": torch.tensor([[right]] * 4), "windows": windows, "used": used}
    metrics = classes([0] * 4, [0] * 4, boxes, **where).metrics()
    assert [metrics[name] for name in ("iou", "on_target", "found")] == pytest.approx([1 / 3, 1 / 3, 2 / 3])
    assert classes([0] * 4, [0] * 4, boxes * 0, **where).metrics()["on_target"] is None


def test_a_spreadsheet_gets_text_and_no_formula_or_escape():
    assert csv_text(["a", "b"], [["=1", -1.5], ["x,\x1b", None]]) == 'a,b\n\'=1,-1.5\n"x,\\x1b",\n'


def test_flops_are_the_products_and_the_sensor(marks):
    agent = Crop.build(marks.spec, Crop.Settings(patch=5, reader=(), dense=(10,)))
    products = 2 * (25 * 10 + 2 * 10 + 10 * 4)
    assert flops(agent, FrozenScenes(marks, "test").take(slice(1))) == products + 2 * 40 * 32 + 12 * 25


def test_evaluation_batches_shrink_as_images_grow():
    assert [batch_size(TaskSpec(side, side, 3, ("a",), (1, 1))) for side in (28, 400, 2048)] == [128, 8, 1]


def test_the_mean_flops_of_many_lengths_need_only_four_scenes(monkeypatch):
    values, answers = torch.randint(1, 900, (500,)).double(), torch.randint(1, 30, (500,)).double()
    each, counted = 7 + 3 * values + 50 * answers + values * answers, []
    monkeypatch.setattr(cost, "flops", lambda _, row: counted.append(row) or float(each[row]))
    board = SimpleNamespace(column={"values_read": values, "answers": answers}.get)
    mean = cost.mean_flops(None, SimpleNamespace(take=int), board)
    assert mean == pytest.approx(float(each.mean())) and len(counted) == 4
