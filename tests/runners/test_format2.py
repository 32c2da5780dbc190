"""Runs that commit ba28361 wrote, with the answers that it gave. Never regenerate them.

Only public names are used, and no setting's, so these tests hold whatever is renamed.
"""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from glimpsegym.envs import Scenes
from glimpsegym.runners import load, report, resume, train

HOME = Path(__file__).parent / "format2"
ANSWERS = json.loads((HOME / "answers.json").read_text())
IMAGES = runpy.run_path(HOME / "images.py")
UNFINISHED = [name for name in ANSWERS if name.endswith("unfinished")]
FINISHED = [name for name in ANSWERS if name not in UNFINISHED]
QUICK_PARENTS = ("scout-search", "cram-ppo", "ram-words-unfinished", "soft-words")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    IMAGES["write"](folder := tmp_path_factory.mktemp("images"))
    return folder


@pytest.fixture
def copied(images, tmp_path):
    """A copy of a run that names its images' present place, and the `run.json` that it had."""

    def copy(name):
        if "backbone" in name:
            pytest.importorskip("timm")
        folder = shutil.copytree(HOME / "own" / name, tmp_path / name)
        config = json.loads((folder / "run.json").read_text())
        config["task"] = Path(config["task"]).name
        (folder / "run.json").write_text(json.dumps(config | {"task": str(images / config["task"])}))
        return folder, config

    return copy


@pytest.mark.parametrize("name", ANSWERS)
def test_it_answers_and_looks_as_it_did(name, images, copied):
    (folder, config), recorded = copied(name), ANSWERS[name]["traced"]
    run = load(folder, "cpu")
    trace = run.agent.trace(Scenes(*IMAGES["traced"](images, config["task"], config["spec"])))
    assert trace.symbols.tolist() == recorded["symbols"]
    np.testing.assert_allclose(trace.confidences, recorded["confidences"], atol=2e-3)
    if recorded["boxes"] is not None:
        np.testing.assert_allclose(trace.boxes, recorded["boxes"], atol=0.05)
    if recorded["used"] is not None:
        assert trace.used.tolist() == recorded["used"]
        for windows, taken in zip(trace.windows, recorded["windows"], strict=True):
            np.testing.assert_allclose(windows[: len(taken)], taken, atol=0.05)

    if recorded := ANSWERS[name].get("predicted"):  # agents that are given the boxes read no new images
        predictions = run.predict(IMAGES["asked"](images, config["task"]))
        assert [p.label for p in predictions] == recorded["labels"]
        assert [p.confidence for p in predictions] == pytest.approx(recorded["confidences"], abs=2e-3)
        if recorded["boxes"] is not None:
            np.testing.assert_allclose(predictions[1].boxes, recorded["boxes"], atol=0.11)


@pytest.mark.parametrize("name", FINISHED)
def test_it_scores_what_it_did_on_its_own_split(name, copied, capsys):
    run = load(copied(name)[0], "cpu")
    scored, recorded = run.evaluate(), json.loads((run.path / "metrics.json").read_text())["test"]
    for key in ("scenes", "character_accuracy", "iou", "glimpses", "values_read", "flops"):
        if recorded[key] is not None:
            assert scored[key] == pytest.approx(recorded[key], rel=1e-3), key
    assert "has changed" not in capsys.readouterr().err and run.show().width > 100


@pytest.mark.parametrize("name", UNFINISHED)
def test_it_resumes_as_it_would_have(name, copied):
    folder, recorded = copied(name)[0], ANSWERS[name]["resumed"]
    before = dict(load(folder, "cpu").agent.named_parameters())
    run = resume(folder, device="cpu")
    moved = sum((after - before[key]).abs().sum().item() for key, after in run.agent.named_parameters())
    assert moved == pytest.approx(recorded["moved"], rel=0.05)  # so each moment met its own parameter
    assert run.metrics["scenes"] == recorded["scenes"]
    assert run.metrics["character_accuracy"] == pytest.approx(recorded["character_accuracy"], abs=0.26)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK_PARENTS else pytest.param(name, marks=pytest.mark.slow) for name in ANSWERS],
)
def test_a_new_run_starts_from_it(name, images, copied, tmp_path, capsys):
    folder, config = copied(name)
    options = {"steps": 1, "out": tmp_path / "child", "device": "cpu", "settings": {"train.rate": 1e-9}}
    child = train(config["agent"], images / config["task"], start_from=folder, **options)
    assert "start anew" not in capsys.readouterr().err
    inherited = dict(load(folder, "cpu").agent.named_parameters())
    for key, weights in child.agent.named_parameters():
        np.testing.assert_allclose(weights.detach(), inherited[key].detach(), atol=1e-6, err_msg=key)


def test_they_still_report(tmp_path):
    study = shutil.copytree(HOME / "own", tmp_path / "study")
    found = report(study)
    assert len(found.results) == len(FINISHED) and not found.problems
    for result in found.results:
        recorded = json.loads((study / result["run"] / "metrics.json").read_text())["test"]
        assert result["character_accuracy"] == recorded["character_accuracy"]


def test_a_run_on_a_built_in_task_scores_what_it_did():
    run = load(HOME / "built-in" / "captcha", "cpu")
    scored = run.evaluate()
    for key in ("character_accuracy", "iou", "flops"):
        assert scored[key] == pytest.approx(run.metrics[key], rel=1e-3), key
