import json
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from glimpsegym.agents import Agent, Trace
from glimpsegym.agents.confidence import Calibration
from glimpsegym.attention import pixels
from glimpsegym.envs import TaskSpec, UsageError, from_tensors, make_task
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import Prediction, Predictions, load, resume, train
from glimpsegym.runners.scoring import calibrating
from glimpsegym.runners.scoring.metrics import score
from glimpsegym.runners.scoring.sessions import as_input
from glimpsegym.runners.store.verdicts import per_class


def test_calibration_error_and_coverage_match_a_case_worked_by_hand():
    confidences, right = torch.tensor([0.9, 0.5, 0.9, 0.5]).double(), torch.tensor([1, 1, 1, 0]).double()
    assert calibrating.calibration_error(confidences, right) == pytest.approx(0.05)
    half, whole = calibrating.coverage(confidences, right)[1::2]
    assert half == pytest.approx({"answered": 0.5, "confidence": 0.9, "sequence_accuracy": 1})
    assert whole["sequence_accuracy"] == 0.75


def test_the_fit_finds_the_temperature_and_a_few_scenes_move_it_little():
    logits = 2 * torch.randn(4000, 5)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert calibrating.fit_classes((3 * logits).softmax(1), labels).temperature == pytest.approx(3, rel=0.1)
    assert calibrating.fit_classes(torch.tensor([[0.9, 0.1]] * 3), torch.zeros(3).long()).temperature > 0.6


@pytest.mark.parametrize("chance", [lambda p: p**4, lambda p: p**0.3, lambda p: 0 * p])
def test_a_texts_confidence_becomes_its_chance_of_being_right(chance):
    given = torch.rand(8000).double()
    right = torch.bernoulli(chance(given))
    fitted = calibrating.fit_answers(given[:4000], right[:4000]).of_texts(given[4000:], torch.tensor(True))
    assert calibrating.calibration_error(fitted, right[4000:]) < 0.03


@pytest.mark.parametrize("empty", [False, True])
def test_symbols_multiply_to_the_texts_confidence_and_an_impossible_answer_has_none(empty):
    agent = Agent(TaskSpec(8, 8, 1, ("a",), (4, 4), max_length=2, empty=empty), None)
    agent.calibration = Calibration(text=(1, 1, -np.log(3)))
    own = torch.tensor([[0.8, 0.625, 1], [0.5, 1, 1], [1, 1, 1]])
    trace = agent.calibrated(Trace(torch.tensor([[0, 1, 1], [1, 1, 1], [0, 0, 1]]), own, torch.ones(3)))
    assert trace.confidences.prod(1).tolist() == pytest.approx([0.25, 0.25 * empty, 1], abs=1e-4)
    assert trace.confidences[0, 1] < trace.confidences[0, 0] < trace.confidences[0, 2] == 1


def test_a_run_is_calibrated_by_its_validation_scenes_and_answers_as_before(captcha_run, tmp_path):
    scenes = FrozenScenes(make_task("captcha", scenes=40), "val")
    plain = load(captcha_run.path, "cpu")
    plain.agent.calibration = None
    before, after = (score(run.agent, scenes) for run in (plain, captcha_run))
    assert [one[:2] for one in before.answers()] == [one[:2] for one in after.answers()]
    assert [one[2] for one in before.answers()] != [one[2] for one in after.answers()]
    recorded = json.loads((captcha_run.path / "metrics.json").read_text())["validation"]
    assert recorded == pytest.approx(after.metrics(), abs=1e-5)
    again = shutil.copytree(captcha_run.path, tmp_path / "again")
    (again / "metrics.json").unlink()
    assert resume(again, device="cpu").agent.calibration == captcha_run.agent.calibration


@pytest.fixture(scope="module")
def spotted(tmp_path_factory):
    """Noise, in a quarter of which lies a faint spot."""
    random = torch.Generator().manual_seed(0)
    labels = ["spot" if n % 4 == 0 else "plain" for n in range(4800)]
    images = 110 + 30 * torch.randn(4800, 1, 16, 16, generator=random)
    images[::4, :, 4:12, 4:12] += 10
    splits = ["train"] * 800 + ["val"] * 2000 + ["test"] * 2000
    task = from_tensors(images.clamp(0, 255).byte(), labels, splits=splits)
    settings = {"train.validations": 1, "agent.widths": "8-8"}
    return train("cnn", task, steps=40, out=tmp_path_factory.mktemp("run"), settings=settings), task


def test_a_threshold_from_validation_scenes_gives_its_recall_on_the_test_scenes(spotted):
    run, task = spotted
    usual, eager = (
        run.metrics["per_class"]["spot"],
        run.evaluate(task, recall={"spot": 0.9})["per_class"]["spot"],
    )
    assert usual["scenes"] == 500 and usual["recall"] < 0.85 <= eager["recall"] <= 0.95
    assert eager["false_alarms"] > usual["false_alarms"] and run.agent.recall_threshold is None


def test_the_exported_file_has_the_calibration_and_the_threshold(spotted, tmp_path):
    run, task = spotted
    images, recall = pixels(task.load("test").images[:60]), {"spot": 0.9}
    session = onnxruntime.InferenceSession(run.export(tmp_path / "spots.onnx", recall=recall))
    symbols, probabilities = session.run(["symbols", "probabilities"], as_input(images))
    predicted = run.predict(images, recall=recall)
    assert [task.spec.alphabet[n] for n in symbols[:, 0]] == [one.label for one in predicted]
    assert (symbols[:, 0] != probabilities.argmax(1)).any()
    np.testing.assert_allclose(
        probabilities, [list(one.probabilities.values()) for one in predicted], atol=1e-4
    )
    assert all(one.confidence == one.probabilities[one.label] for one in predicted)


def test_the_commands_take_a_recall_without_the_data(spotted, cli, tmp_path):
    Image.new("L", (16, 16), 110).save(tmp_path / "grey.png")
    code, out, err = cli("predict", spotted[0].path, "grey.png", "--json", "--recall", "spot=1")
    assert not code and "cannot vouch" in err
    assert sum(json.loads(out)[0]["probabilities"].values()) == pytest.approx(1)
    for wrong, message in (("spot", "CLASS=SHARE"), ("spot=95", "up to 1"), ("spots=0.9", "spot")):
        code, _, err = cli("predict", spotted[0].path, "grey.png", "--recall", wrong)
        assert code == 1 and message in err.partition("error")[2]


def test_a_text_has_no_recall(captcha_run):
    with pytest.raises(UsageError, match="reads text"):
        captcha_run.evaluate(recall={"a": 0.9})


def test_export_warns_of_a_run_that_learned_nothing(noise_task, tmp_path, capsys, monkeypatch):
    run = train("cnn", noise_task(TaskSpec(16, 16, 1, ("a", "b"), (8, 8))), steps=1, out=tmp_path)
    monkeypatch.setattr(type(run), "_export", lambda *_: None)
    capsys.readouterr()
    run.export()
    assert "commonest answer" in capsys.readouterr().err


def test_misses_and_false_alarms_come_worst_first():
    rows = per_class({"a": (9, 10), "b": (1, 4)}, [("b", "a", 3), ("a", "c", 1)])
    assert list(rows) == ["b", "a", "c"] and rows["c"]["recall"] is None
    assert rows["a"] == {"scenes": 10, "misses": 1, "false_alarms": 3, "recall": 0.9, "precision": 0.75}


def test_a_box_past_the_edge_stays_numbers_in_a_spreadsheet():
    one = Prediction("a.png", "-", 0.5, [[-1.5, 2, 3, 4], [5, 6, 7, 8]])
    lines = Predictions([one, replace(one, boxes=None)], {}).csv().splitlines()
    assert lines[1:] == ["a.png,'-,0.5,-1.5 2 3 4; 5 6 7 8", "a.png,'-,0.5,"]
